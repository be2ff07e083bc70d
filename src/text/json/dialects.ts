// Reads a schema of any draft, or of OpenAPI, into one form: draft 2020-12, with no annotations and flat references.
import { readPattern } from './pattern.js';
import { References } from './references.js';
import { copyMember, isObject, type JsonObject, keysOf, spellingOf } from './spelling.js';

export const SCHEMA_TYPES = ['string', 'number', 'integer', 'boolean', 'null', 'array', 'object'] as const;
export type SchemaType = (typeof SCHEMA_TYPES)[number];

export const BOUNDS = ['minimum', 'exclusiveMinimum', 'maximum', 'exclusiveMaximum'] as const;
const COUNTS = [
  'minLength',
  'maxLength',
  'minItems',
  'maxItems',
  'minContains',
  'maxContains',
  'minProperties',
  'maxProperties',
] as const;
const HOLD_ONE = [
  'items',
  'contains',
  'unevaluatedItems',
  'additionalProperties',
  'unevaluatedProperties',
  'propertyNames',
  'not',
  'if',
  'then',
  'else',
] as const;
const HOLD_LIST = ['prefixItems', 'allOf', 'anyOf', 'oneOf'] as const;
const HOLD_NAMED = ['properties', 'patternProperties'] as const;
const DEPENDENCIES = ['dependencies', 'dependentRequired', 'dependentSchemas'] as const;
const REFERENCES = ['$ref', '$dynamicRef', '$recursiveRef'] as const;

/** Gives what `$ref` points at. It is a symbol so that a validator passes over it. */
export const TARGET: unique symbol = Symbol('target');

type Keywords<Names extends readonly string[], Value> = { [Name in Names[number]]?: Value };

export interface SchemaNode
  extends Keywords<typeof BOUNDS | typeof COUNTS, number>,
    Keywords<typeof HOLD_ONE, Schema>,
    Keywords<typeof HOLD_LIST, Schema[]>,
    Keywords<typeof HOLD_NAMED, Record<string, Schema>>,
    Keywords<typeof DEPENDENCIES, Record<string, Schema | string[]>> {
  type?: SchemaType[];
  enum?: unknown[];
  required?: string[];
  multipleOf?: number;
  pattern?: string;
  format?: string;
  uniqueItems?: boolean;
  $ref?: string;
  $defs?: Record<string, Schema>;
  [TARGET]?: () => Schema;
}

export type Schema = boolean | SchemaNode;

const isAmong = (names: readonly string[], name: unknown): boolean => names.includes(name as string);
const isNames = (value: unknown): value is string[] =>
  Array.isArray(value) && value.every((name) => typeof name === 'string');

function isPattern(value: unknown): boolean {
  try {
    return typeof value === 'string' && Boolean(readPattern(value));
  } catch {
    return false;
  }
}

/** What the keywords that hold no schema must be. */
function expectationOf(keyword: string, value: unknown): readonly [holds: boolean, wanted: string] | undefined {
  const isNumber = typeof value === 'number' && Number.isFinite(value);
  if (isAmong(BOUNDS, keyword)) return [isNumber, 'a number'];
  if (isAmong(COUNTS, keyword)) return [isNumber && Number.isInteger(value) && value >= 0, 'a count'];
  if (keyword === 'multipleOf') return [isNumber && value > 0, 'a number above 0'];
  if (keyword === 'pattern') return [isPattern(value), 'a regular expression'];
  if (keyword === 'format') return [typeof value === 'string', 'a string'];
  if (keyword === 'uniqueItems') return [typeof value === 'boolean', 'true or false'];
  if (keyword === 'enum') return [Array.isArray(value) && value.length > 0, 'a list of one value or more'];
  return keyword === 'required' ? [isNames(value), 'a list of names'] : undefined;
}

/** The members of `given` under the names that they have now. Null means absent, as many serializers write it. */
function renamed(given: JsonObject): JsonObject {
  const node: JsonObject = {};
  const names = new Map<string, string>();
  if (Array.isArray(given.items)) names.set('items', 'prefixItems').set('additionalItems', 'items');
  if (given.exclusiveMinimum === true) names.set('minimum', 'exclusiveMinimum');
  if (given.exclusiveMaximum === true) names.set('maximum', 'exclusiveMaximum');
  for (const [keyword, value] of Object.entries(given)) {
    const isFlag = typeof value === 'boolean' && (keyword === 'required' || isAmong(BOUNDS, keyword));
    if (value !== null && !isFlag && keyword !== '__proto__') copyMember(given, keyword, node, names.get(keyword));
  }
  return node;
}

class SchemaReader {
  readonly definitions: Schema[] = [];
  problem: string | undefined;
  /** What references point at, in the order of `definitions`. */
  private readonly targets = new Map<unknown, number>();
  private references: References | undefined;

  constructor(private readonly root: unknown) {}

  document(): SchemaNode {
    const start = this.pointerTo(this.root);
    for (const target of this.targets.keys()) this.definitions.push(this.read(target, '$ref'));
    return { ...start, $defs: Object.fromEntries(this.definitions.entries()) };
  }

  private note(keyword: string, wanted: string, value: unknown): undefined {
    this.problem ??= `${keyword} must be ${wanted}, and is ${JSON.stringify(value).slice(0, 100)}`;
  }

  private pointerTo(target: unknown): SchemaNode {
    const index = this.targets.get(target) ?? this.targets.size;
    this.targets.set(target, index);
    return { $ref: `#/$defs/${index}`, [TARGET]: () => this.definitions[index] as Schema };
  }

  private read(given: unknown, under: string): Schema {
    if (typeof given === 'boolean') return given;
    if (!isObject(given)) return this.note(under, 'a schema', given) ?? true;
    const source = renamed(given);
    const node: SchemaNode & JsonObject = {};
    for (const [keyword, value] of Object.entries(source)) {
      const [holds, wanted] = expectationOf(keyword, value) ?? [];
      if (holds) copyMember(source, keyword, node);
      else {
        const read = wanted ? this.note(keyword, wanted, value) : this.readHolder(keyword, value);
        if (read !== undefined) node[keyword] = read;
      }
    }
    const parts = this.partsOf(given);
    if (parts.length > 0) node.allOf = [...parts, ...(node.allOf ?? [])];
    if (given.nullable !== true) return node;
    if (!node.type) return { anyOf: [node, { type: ['null'] }] };
    node.type = [...new Set([...node.type, 'null' as const])];
    return node;
  }

  /** The keywords that become schemas of their own beside the others. */
  private partsOf(given: JsonObject): Schema[] {
    const parts: Schema[] = REFERENCES.flatMap((keyword) => this.readReference(keyword, given) ?? []);
    if (Object.hasOwn(given, 'const')) parts.push({ enum: copyMember(given, 'const', [], '0') });
    // Draft 3 marks a property itself as required.
    const properties = isObject(given.properties) ? Object.entries(given.properties) : [];
    const required = properties.filter(([, held]) => isObject(held) && held.required === true).map(([name]) => name);
    return required.length > 0 ? [...parts, { required }] : parts;
  }

  private readReference(keyword: string, holder: JsonObject): SchemaNode | undefined {
    const reference = holder[keyword];
    if (reference === undefined || reference === null) return undefined;
    this.references ??= new References(this.root);
    const target = typeof reference === 'string' ? this.references.resolve(reference, holder) : undefined;
    const isCertain = target !== undefined && (keyword === '$ref' || !this.references.isDynamic);
    return isCertain ? this.pointerTo(target) : this.note(keyword, 'the place of one part of the schema', reference);
  }

  private readHolder(keyword: string, value: unknown): unknown {
    if (keyword === 'type') {
      const names = [value].flat().map((name) => name ?? 'null');
      const isKnown = names.length > 0 && names.every((name) => isAmong(SCHEMA_TYPES, name));
      return isKnown ? names : this.note(keyword, `among ${SCHEMA_TYPES.join(', ')}`, value);
    }
    if (isAmong(HOLD_ONE, keyword)) return this.read(value, keyword);
    if (isAmong(HOLD_LIST, keyword)) {
      if (!Array.isArray(value)) return this.note(keyword, 'a list of schemas', value);
      return value.map((item) => this.read(item, `an item of ${keyword}`));
    }
    const takesNames = isAmong(DEPENDENCIES, keyword);
    if (!takesNames && !isAmong(HOLD_NAMED, keyword)) return undefined;
    // PHP writes an empty object as a list.
    if (Array.isArray(value) && value.length === 0) return {};
    if (!isObject(value)) return this.note(keyword, 'an object', value);
    const keys = keysOf(value).filter(
      (key) =>
        keyword !== 'patternProperties' ||
        isPattern(key) ||
        this.note(`a key of ${keyword}`, 'a regular expression', key),
    );
    const readMember = (held: unknown): unknown =>
      takesNames && isNames(held) ? held : this.read(held, `a member of ${keyword}`);
    const named = Object.fromEntries(keys.map((key) => [key, readMember(value[key])]));
    spellingOf(named).keys = keys;
    return named;
  }
}

/** `problem` is about the first keyword that makes no sense. Such keywords are left out of `schema`. */
export function readSchema(given: unknown): { readonly schema: SchemaNode; readonly problem: string | undefined } {
  const reader = new SchemaReader(given);
  return { schema: reader.document(), problem: reader.problem };
}

/** The schemas that apply to the same value whenever `node` does. */
export function conjunctsOf(node: SchemaNode): Schema[] {
  const target = node[TARGET]?.();
  return [...(target === undefined ? [] : [target]), ...(node.allOf ?? [])];
}

/** By the name of a property, what its presence asks of the object. */
export function dependenciesOf(node: SchemaNode): [name: string, needed: Schema][] {
  const entries = DEPENDENCIES.flatMap((keyword) => Object.entries(node[keyword] ?? {}));
  return entries.map(([name, needed]) => [name, Array.isArray(needed) ? { required: needed } : needed]);
}
