// JavaScript forgets how JSON was written: `1.0` becomes 1, a 64-bit integer is rounded, and keys such as "2" move to
// the front. Prompts and seeds depend on all three, so the parser notes them here, beside ordinary values.

export interface Spelling {
  /** An object's keys as written, where JavaScript would order them otherwise. */
  keys?: string[];
  /** By key or index, the numbers that `String` would write otherwise. */
  numbers?: Map<string, string>;
}

const SPELLINGS = new WeakMap<object, Spelling>();

export function spellingOf(holder: object): Spelling {
  const spelling = SPELLINGS.get(holder) ?? {};
  SPELLINGS.set(holder, spelling);
  return spelling;
}

export type JsonObject = Record<string, unknown>;

export function isObject(value: unknown): value is JsonObject {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** The number at `holder[key]`, as it was written. */
export function numberText(holder: object, key: string): string {
  return SPELLINGS.get(holder)?.numbers?.get(key) ?? String((holder as JsonObject)[key]);
}

export function setNumberText(holder: object, key: string, text: string): void {
  const spelling = spellingOf(holder);
  spelling.numbers ??= new Map();
  spelling.numbers.set(key, text);
}

/** Sets `to[name]` to `from[key]`, with the spelling of a number. */
export function copyMember<Holder extends object>(from: object, key: string, to: Holder, name: string = key): Holder {
  const written = SPELLINGS.get(from)?.numbers?.get(key);
  if (written !== undefined) setNumberText(to, name, written);
  return Object.assign(to, { [name]: (from as JsonObject)[key] });
}

/** The keys that have a value, in the order in which they were written. */
export function keysOf(object: JsonObject): string[] {
  const keys = new Set([...(SPELLINGS.get(object)?.keys ?? []), ...Object.keys(object)]);
  return [...keys].filter((key) => Object.hasOwn(object, key) && object[key] !== undefined);
}

/** As `{ ...a, ...b }`, but a number keeps its spelling. */
export function merged(...objects: readonly JsonObject[]): JsonObject {
  const members = objects.flatMap((object) => keysOf(object).map((key) => [key, object] as const));
  const all = Object.fromEntries(members.map(([key, object]) => [key, object[key]]));
  const numbers = members.filter(([key, object]) => typeof object[key] === 'number');
  spellingOf(all).numbers = new Map(numbers.map(([key, object]) => [key, numberText(object, key)]));
  return all;
}

export class ExactNumber {
  constructor(readonly text: string) {}

  get isFloat(): boolean {
    return /[.eE]/.test(this.text);
  }
}

/** A JSON value that keeps its spelling in itself. */
export type ExactJson = null | boolean | string | ExactNumber | ExactJson[] | Map<string, ExactJson>;

export function exactAt(holder: object, key: string): ExactJson {
  const value = (holder as JsonObject)[key];
  return typeof value === 'number' ? new ExactNumber(numberText(holder, key)) : toExact(value);
}

export function toExact(value: unknown): ExactJson {
  if (Array.isArray(value)) return value.map((_, index) => exactAt(value, String(index)));
  if (isObject(value)) return new Map(keysOf(value).map((key) => [key, exactAt(value, key)]));
  if (typeof value === 'number') return new ExactNumber(String(value));
  return typeof value === 'string' || typeof value === 'boolean' ? value : null;
}
