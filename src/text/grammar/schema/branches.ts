// Multiplies out a schema's references and combinators, so that each way to satisfy it is a list of plain conditions.
import {
  conjunctsOf,
  dependenciesOf,
  SCHEMA_TYPES,
  type Schema,
  type SchemaNode,
  TARGET,
} from '../../json/dialects.js';
import { copyMember } from '../../json/spelling.js';

/** With two keywords that only negation makes. */
export interface Condition extends SchemaNode {
  /** A property that must not be there. */
  absent?: string;
  /** Values that are not allowed. */
  excluded?: unknown[];
}

/** A value meets all of these. Their combinators have been applied. */
export type Branch = readonly Condition[];

/** What a branch's conditions still show of those, or of the keywords that depend on them. */
export const APPLIED_KEYWORDS: readonly string[] = [
  ...['$ref', '$defs', 'allOf', 'anyOf', 'oneOf', 'not', 'if', 'then', 'else'],
  ...['unevaluatedProperties', 'unevaluatedItems'],
];

/** A combinator that would multiply the branches past this is left to the check at the end. */
const MAX_BRANCHES = 64;
const MAX_NEGATION_DEPTH = 8;
/** Stands for such a combinator, which may have declared properties and items. */
const OPEN: Condition = { additionalProperties: true, items: true };

const OPPOSITE_BOUNDS: Readonly<Record<string, string>> = {
  minimum: 'exclusiveMaximum',
  maximum: 'exclusiveMinimum',
  exclusiveMinimum: 'maximum',
  exclusiveMaximum: 'minimum',
};

/** The ways to fail one keyword. `true` stands for ways that cannot be said. */
function failuresOf(node: SchemaNode, keyword: string, negate: (schema: Schema) => Schema): (Condition | boolean)[] {
  const opposite = OPPOSITE_BOUNDS[keyword];
  if (opposite) return [copyMember<Condition>(node, keyword, { type: ['number'] }, opposite)];
  const { type = [], required = [], properties = {}, anyOf = [], allOf = [], not = true } = node;
  switch (keyword) {
    case 'type': {
      const others = SCHEMA_TYPES.filter((name) => !type.includes(name));
      return [{ type: others.filter((name) => name !== 'integer' || others.includes('number')) }];
    }
    case 'enum':
      return [{ excluded: node.enum }];
    case 'required':
      return required.map((name) => ({ type: ['object'], absent: name }));
    case 'properties':
      return Object.entries(properties).map(([name, schema]) => ({
        type: ['object'],
        required: [name],
        properties: { [name]: negate(schema) },
      }));
    case 'not':
      return [not];
    case 'anyOf':
      return [{ allOf: anyOf.map(negate) }];
    case 'allOf':
      return allOf.map(negate);
    case '$ref':
      return [negate(node[TARGET]?.() ?? false)];
    default:
      return [true];
  }
}

/** Allows every value that fails `schema`, and for the simple keywords no other. */
function negation(schema: Schema, depth = 0): Schema {
  if (typeof schema === 'boolean') return !schema;
  if (depth === MAX_NEGATION_DEPTH) return true;
  const negate = (inner: Schema): Schema => negation(inner, depth + 1);
  const ways = Object.keys(schema).flatMap((keyword) => failuresOf(schema, keyword, negate));
  return ways.includes(true) || { anyOf: ways };
}

/** Most alternatives exclude each other as they are. Those that only list names or set bounds need negating. */
function exclusive(choices: readonly Schema[]): Schema[] {
  const isLoose = (schema: Schema): boolean =>
    typeof schema === 'object' &&
    Object.keys(schema).every((key) => key === 'type' || key === 'required' || key in OPPOSITE_BOUNDS);
  const loose = choices.length > MAX_BRANCHES ? [] : choices.filter(isLoose);
  return choices.map((choice) => ({
    allOf: [choice, ...loose.filter((other) => other !== choice).map((other) => negation(other))],
  }));
}

/** Lists of schemas, of each of which a value must meet one. */
function disjunctionsOf(node: SchemaNode): (Condition | boolean)[][] {
  const { anyOf, oneOf, if: test, then = true, else: otherwise = true } = node;
  return [
    anyOf,
    oneOf && exclusive(oneOf),
    test === undefined ? undefined : [{ allOf: [test, then] }, { allOf: [negation(test), otherwise] }],
    ...dependenciesOf(node).map(([name, needed]) => [{ absent: name }, { allOf: [{ required: [name] }, needed] }]),
  ].filter((choices) => choices !== undefined);
}

export class Branches {
  /** Made once for each node, so that a recursive schema meets the same conditions again. */
  private readonly derived = new Map<SchemaNode, { conjuncts: Schema[]; disjunctions: Schema[][] }>();

  /** The ways to meet all of `schemas`. */
  of(schemas: readonly Schema[], start: readonly Branch[] = [[]]): readonly Branch[] {
    return schemas.reduce((branches, schema) => this.add(branches, schema), start);
  }

  private add(given: readonly Branch[], schema: Schema): readonly Branch[] {
    if (schema === false) return [];
    if (schema === true) return given;
    // A schema may be met twice, or within itself.
    const met = given.filter((branch) => branch.includes(schema));
    if (met.length === given.length) return given;
    const { conjuncts, disjunctions } = this.derived.get(schema) ?? {
      conjuncts: [...conjunctsOf(schema), schema.not === undefined || negation(schema.not)],
      disjunctions: disjunctionsOf(schema),
    };
    this.derived.set(schema, { conjuncts, disjunctions });
    const others = given.filter((branch) => !met.includes(branch)).map((branch) => [...branch, schema]);
    let branches = this.of(conjuncts, others);
    for (const choices of disjunctions) {
      const before = branches;
      const isTooMany = before.length > 1 && before.length * choices.length > MAX_BRANCHES;
      branches = isTooMany ? this.add(before, OPEN) : choices.flatMap((choice) => this.add(before, choice));
    }
    return [...met, ...branches];
  }
}

/** The values that the conditions give to a keyword. */
export function valuesOf<Keyword extends keyof Condition>(
  branch: Branch,
  keyword: Keyword,
): NonNullable<Condition[Keyword]>[] {
  return branch.map((condition) => condition[keyword]).filter((value) => value !== undefined && value !== null);
}

export const hasKeyword = (branch: Branch, ...keywords: readonly (keyof Condition)[]): boolean =>
  keywords.some((keyword) => valuesOf(branch, keyword).length > 0);

/** A larger count is left to the check at the end: no reply is that long. */
const MAX_COUNT = 1 << 24;

export function countsOf(branch: Branch, counted: 'Length' | 'Items' | 'Properties'): [min: number, max: number] {
  const min = Math.max(0, ...valuesOf(branch, `min${counted}`));
  const max = Math.min(...valuesOf(branch, `max${counted}`));
  return [Math.min(min, MAX_COUNT), max > MAX_COUNT ? Number.POSITIVE_INFINITY : max];
}
