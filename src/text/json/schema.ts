// The types that a schema gives to a tool's parameters, for the formats that write values without their types.
import { conjunctsOf, dependenciesOf, type Schema, type SchemaNode } from './dialects.js';
import { tryParseJson } from './parse.js';

export type JsonType = 'string' | 'number' | 'boolean' | 'null' | 'array' | 'object';

export interface PropertyTypes {
  readonly named: ReadonlyMap<string, readonly JsonType[]>;
  /** Of the properties that the schema does not name. */
  readonly others: readonly JsonType[];
}

const MAX_STEPS = 256;

export function typeOf(value: unknown): JsonType {
  if (value === null) return 'null';
  return Array.isArray(value) ? 'array' : (typeof value as JsonType);
}

/** The schemas, and all those that may apply to the same value through them. */
function expand(schemas: readonly (Schema | undefined)[]): SchemaNode[] {
  const found = new Set(schemas.filter((schema) => typeof schema === 'object'));
  for (const node of found) {
    const needed = dependenciesOf(node).map(([, schema]) => schema);
    for (const next of [conjunctsOf(node), node.anyOf, node.oneOf, node.then, node.else, needed].flat()) {
      if (typeof next === 'object' && found.size < MAX_STEPS) found.add(next);
    }
  }
  return [...found];
}

/** The types that any of the schemas allows; none if they do not say. */
function typesOf(schemas: readonly (Schema | undefined)[]): JsonType[] {
  const names = expand(schemas).flatMap((node) => node.enum?.map(typeOf) ?? node.type ?? []);
  return [...new Set(names.map((name) => (name === 'integer' ? 'number' : name)))];
}

export function propertyTypes(schema: Schema): PropertyTypes {
  const nodes = expand([schema]);
  const named = new Map<string, JsonType[]>();
  for (const [name, property] of nodes.flatMap(({ properties = {} }) => Object.entries(properties))) {
    named.set(name, [...new Set([...(named.get(name) ?? []), ...typesOf([property])])]);
  }
  const others = nodes.flatMap((node) => [
    node.additionalProperties,
    node.unevaluatedProperties,
    ...Object.values(node.patternProperties ?? {}),
  ]);
  return { named, others: typesOf(others) };
}

export const typesOfProperty = ({ named, others }: PropertyTypes, name: string): readonly JsonType[] =>
  named.get(name) ?? others;

const PYTHON_WORDS: ReadonlyMap<string, string> = new Map([
  ['True', 'true'],
  ['False', 'false'],
  ['None', 'null'],
]);

/** JSON stays as it was written, unless it may as well be a string that only looks like JSON. */
export function toJson(text: string, types: readonly JsonType[]): string {
  const mayBeString = types.includes('string');
  const trimmed = text.trim();
  const json = (types.length > 0 && !mayBeString && PYTHON_WORDS.get(trimmed)) || trimmed;
  const value = tryParseJson(json);
  const isString =
    value === undefined ||
    (typeof value === 'string' ? mayBeString || types.length === 0 : mayBeString && !types.includes(typeOf(value)));
  return isString ? JSON.stringify(text) : json;
}
