import { isObject, type JsonObject } from '../json/spelling.js';

/** xgrammar passes over these, and would let output through that breaks them. */
const IGNORED: readonly string[] = [
  'multipleOf',
  'uniqueItems',
  'contains',
  'not',
  'if',
  'dependentRequired',
  'dependentSchemas',
];
const HOLD_SCHEMAS: readonly string[] = [
  'items',
  'prefixItems',
  'additionalProperties',
  'propertyNames',
  'anyOf',
  'oneOf',
  'allOf',
];
const HOLD_NAMED_SCHEMAS: readonly string[] = ['properties', 'patternProperties', '$defs', 'definitions'];

function childrenOf(schema: JsonObject): JsonObject[] {
  const named = HOLD_NAMED_SCHEMAS.map((key) => schema[key]).filter(isObject);
  return [...HOLD_SCHEMAS.flatMap((key) => schema[key]), ...named.flatMap(Object.values)].filter(isObject);
}

/** The first keyword in a schema that a grammar would not hold the output to. */
export function unenforceableKeyword(schema: JsonObject): string | undefined {
  const pending = [schema];
  for (const node of pending) {
    const ignored = IGNORED.find((key) => node[key] !== undefined && node[key] !== false);
    if (ignored) return ignored;
    if (Array.isArray(node.allOf) && node.allOf.length > 1) return 'allOf with several schemas';
    for (const child of childrenOf(node)) pending.push(child);
  }
  return undefined;
}
