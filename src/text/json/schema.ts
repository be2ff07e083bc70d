import { isObject, type JsonObject } from './spelling.js';

export type JsonType = 'string' | 'number' | 'boolean' | 'null' | 'array' | 'object';

const MAX_STEPS = 256;

export function typeOf(value: unknown): JsonType {
  if (value === null) return 'null';
  return Array.isArray(value) ? 'array' : (typeof value as JsonType);
}

function follow(reference: string, root: unknown): unknown {
  const [start, ...path] = reference.split('/').map((step) => step.replaceAll('~1', '/').replaceAll('~0', '~'));
  if (start !== '#') return undefined;
  return path.reduce((node, step) => (isObject(node) && Object.hasOwn(node, step) ? node[step] : undefined), root);
}

/** The schema and all that it stands for through `$ref` and the combinators in `keywords`. */
export function expand(schema: unknown, root: unknown, keywords: readonly string[]): JsonObject[] {
  const found = new Set<JsonObject>(isObject(schema) ? [schema] : []);
  for (const node of found) {
    const target = typeof node.$ref === 'string' ? follow(node.$ref, root) : undefined;
    for (const next of [target, ...keywords.flatMap((keyword) => node[keyword])]) {
      if (isObject(next) && found.size < MAX_STEPS) found.add(next);
    }
  }
  return [...found];
}

export const COMBINATORS: readonly string[] = ['anyOf', 'oneOf', 'allOf'];

/** The values that a schema lists as the only ones allowed. */
export function listedValues(node: JsonObject): unknown[] | undefined {
  if (Object.hasOwn(node, 'const')) return [node.const];
  return Array.isArray(node.enum) ? node.enum : undefined;
}

/** The types that a schema allows; none if it does not say. */
export function typesOf(schema: unknown, root: unknown): JsonType[] {
  const names = expand(schema, root, COMBINATORS).flatMap((node) => node.type ?? listedValues(node)?.map(typeOf) ?? []);
  return [...new Set(names.map((name) => (name === 'integer' ? 'number' : name) as JsonType))];
}

/** The types of each property of an object's schema. */
export function propertyTypes(schema: unknown): Map<string, JsonType[]> {
  const types = new Map<string, JsonType[]>();
  for (const { properties } of expand(schema, schema, COMBINATORS)) {
    for (const [name, property] of Object.entries(isObject(properties) ? properties : {})) {
      types.set(name, [...new Set([...(types.get(name) ?? []), ...typesOf(property, schema)])]);
    }
  }
  return types;
}
