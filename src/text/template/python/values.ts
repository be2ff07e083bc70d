// The values of a template. None leads to a JavaScript object, so a template cannot touch the host.
import { codePoints } from './strings.js';

/** An int is a `bigint`, a float a `number`, None `null`, and a list an array. */
export type Value = string | bigint | number | boolean | null | Value[] | PythonObject;

export interface Arguments {
  readonly positional: readonly Value[];
  readonly named: ReadonlyMap<string, Value>;
}

export abstract class PythonObject {
  abstract readonly type: string;
  /** Absent where the object has no attributes but its type's methods. */
  attribute?(name: string): Value | undefined;
  call?(args: Arguments): Value;
}

/** It prints as nothing, is false and empty, and fails with `reason` in any other use. */
export class Undefined extends PythonObject {
  readonly type = 'Undefined';

  constructor(private readonly reason: string) {
    super();
  }

  fail(): never {
    throw new Error(this.reason);
  }

  override call(): never {
    this.fail();
  }
}

/** A string that `safe` or `escape` has marked. Other strings are escaped as HTML when they are added to it. */
export class Markup extends PythonObject {
  readonly type = 'Markup';

  constructor(readonly text: string) {
    super();
  }
}

export class Tuple extends PythonObject {
  readonly type = 'tuple';

  /** `fields` names the items of a named tuple. */
  constructor(
    readonly items: readonly Value[],
    private readonly fields?: readonly string[],
  ) {
    super();
  }

  override attribute(name: string): Value | undefined {
    return this.items[this.fields?.indexOf(name) ?? -1];
  }
}

export class Range extends PythonObject {
  readonly type = 'range';
  readonly items: readonly Value[];

  constructor(
    readonly start: bigint,
    readonly step: bigint,
    readonly stop: bigint,
    length: number,
  ) {
    super();
    this.items = Array.from({ length }, (_, index) => start + BigInt(index) * step);
  }
}

export class DictView extends PythonObject {
  constructor(
    readonly type: 'dict_keys' | 'dict_values' | 'dict_items',
    readonly items: readonly Value[],
  ) {
    super();
  }
}

/** What `map`, `select` and their like give. It is true even if empty, has no length, and can be read once. */
export class LazySequence extends PythonObject {
  readonly type = 'generator';

  constructor(private readonly iterator: Iterator<Value>) {
    super();
  }

  /** Without `return`, so that a loop that ends early leaves the rest. */
  [Symbol.iterator](): Iterator<Value> {
    return { next: () => this.iterator.next() };
  }
}

export class Callable extends PythonObject {
  constructor(
    override readonly call: (args: Arguments) => Value,
    readonly type: string = 'function',
  ) {
    super();
  }
}

export class Dict extends PythonObject {
  readonly type = 'dict';
  private readonly pairs = new Map<unknown, readonly [Value, Value]>();

  constructor(entries: Iterable<readonly [Value, Value]> = []) {
    super();
    for (const [key, value] of entries) this.set(key, value);
  }

  get size(): number {
    return this.pairs.size;
  }

  get(key: Value): Value | undefined {
    return this.pairs.get(hashOf(key))?.[1];
  }

  set(key: Value, value: Value): void {
    const hash = hashOf(key);
    this.pairs.set(hash, [this.pairs.get(hash)?.[0] ?? key, value]);
  }

  entries(): (readonly [Value, Value])[] {
    return [...this.pairs.values()];
  }
}

export class Namespace extends PythonObject {
  readonly type = 'Namespace';

  constructor(readonly attributes: Dict) {
    super();
  }

  override attribute(name: string): Value | undefined {
    return this.attributes.get(name);
  }
}

export function typeOf(value: Value): string {
  if (value instanceof PythonObject) return value.type;
  if (typeof value === 'object') return value === null ? 'NoneType' : 'list';
  if (typeof value === 'string') return 'str';
  if (typeof value === 'boolean') return 'bool';
  return typeof value === 'bigint' ? 'int' : 'float';
}

/** Fails for a use that these values' types do not have. Of an undefined one, it says why it is undefined. */
export function misuse(message: string, ...values: Value[]): never {
  for (const value of values) if (value instanceof Undefined) value.fail();
  throw new Error(`${message}: ${values.map(typeOf).join(' and ')}`);
}

export function asText(value: Value): string | undefined {
  return typeof value === 'string' ? value : value instanceof Markup ? value.text : undefined;
}

/** A bool is an int. */
export function asNumber(value: Value): bigint | number | undefined {
  if (typeof value === 'boolean') return BigInt(value);
  return typeof value === 'bigint' || typeof value === 'number' ? value : undefined;
}

/** The items of what can be indexed, but for a string. */
export function asSequence(value: Value): readonly Value[] | undefined {
  if (Array.isArray(value)) return value;
  return value instanceof Tuple || value instanceof Range ? value.items : undefined;
}

export const requireText = (value: Value): string => asText(value) ?? misuse('a string is needed, not this', value);

export function requireInteger(value: Value): number {
  const number = asNumber(value);
  return typeof number === 'bigint' ? Number(number) : misuse('an integer is needed, not this', value);
}

/** A string that is made of `source` is marked if that is. */
export const markedAs = (source: Value, text: string): Value => (source instanceof Markup ? new Markup(text) : text);

/** Equal values give the same key of a JavaScript map. Composite ones are spelled out after a NUL. */
export function hashOf(value: Value): unknown {
  const text = asText(value);
  if (text !== undefined) return text.startsWith('\0') ? `\0${text}` : text;
  const number = asNumber(value);
  if (number !== undefined) return Number.isInteger(number) ? BigInt(number) : number;
  if (Array.isArray(value) || value instanceof Dict) misuse('this cannot be hashed', value);
  if (value instanceof Undefined) return undefined;
  if (!(value instanceof Tuple)) return value;
  return `\0${JSON.stringify(value.items.map(hashOf).map((hash) => [typeof hash, String(hash)]))}`;
}

export function sizeOf(value: Value): number | undefined {
  const text = asText(value);
  if (text !== undefined) return codePoints(text).length;
  if (value instanceof Dict) return value.size;
  if (value instanceof Undefined) return 0;
  return (value instanceof DictView ? value.items : asSequence(value))?.length;
}

export function isTrue(value: Value): boolean {
  if (typeof value === 'number') return value !== 0;
  return typeof value === 'object' && value !== null ? sizeOf(value) !== 0 : Boolean(value);
}

export function asIterable(value: Value): Iterable<Value> | undefined {
  if (value instanceof Dict) return value.entries().map(([key]) => key);
  if (value instanceof DictView) return value.items;
  if (value instanceof Undefined) return [];
  return value instanceof LazySequence ? value : (asText(value) ?? asSequence(value));
}

export const iterate = (value: Value): Iterable<Value> => asIterable(value) ?? misuse('this is not iterable', value);

export function unpack(value: Value, count: number): Value[] {
  const items = [...iterate(value)];
  if (items.length !== count) throw new Error(`${items.length} values cannot be unpacked into ${count}`);
  return items;
}
