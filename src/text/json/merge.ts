import { type JsonObject, keysOf, numberText, spellingOf } from './spelling.js';

/** As `{ ...a, ...b }`, but a number keeps its spelling. */
export function merged(...objects: readonly JsonObject[]): JsonObject {
  const members = objects.flatMap((object) => keysOf(object).map((key) => [key, object] as const));
  const all = Object.fromEntries(members.map(([key, object]) => [key, object[key]]));
  const numbers = members.filter(([key, object]) => typeof object[key] === 'number');
  spellingOf(all).numbers = new Map(numbers.map(([key, object]) => [key, numberText(object, key)]));
  return all;
}
