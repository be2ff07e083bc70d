// The library's values, read as Python's. None leads to a JavaScript object, so a template cannot touch the host.
import { Environment } from '@huggingface/jinja';
import { refuse, requireAtMost, TEMPLATE_LIMITS } from '../limits.js';

export interface Value {
  readonly type: string;
  readonly value: unknown;
  readonly builtins: ReadonlyMap<string, Value>;
  __bool__(): { value: boolean };
  /** Ours, as are those below: the Python type of a list or a string that is not quite one, such as a range. */
  readonly kind?: string;
  /** An integer that a float cannot hold. */
  readonly exact?: bigint;
  /** How a range prints, or why a value is undefined. */
  readonly label?: string;
  /** The names of a named tuple's items. */
  readonly fields?: readonly unknown[];
}
export type Key = string | number | bigint | null;
/** What `wrap` makes a value of. A number is an integer. */
export type Plain = Value | Key | boolean | readonly Plain[];

/** The library does not export its classes. */
function maker<Held>(sample: unknown): (value: Held, notes?: Partial<Value>) => Value {
  const Class = new Environment().set('sample', sample).constructor as new (value: Held) => Value;
  return (value, notes) => (notes ? Object.assign(new Class(value), notes) : new Class(value));
}
const [string, boolean, integer, opaque] = [maker('a'), maker(true), maker(0), maker(undefined)];
export const float = maker<number>(0.5);
export const list = maker<readonly Value[]>([]);
export const dict = maker<ReadonlyMap<Key, Value>>({});
export const callable = maker<(args: Value[]) => Value>(() => null);
export const NONE = maker(null)(undefined);
export const missing = (label: string): Value => opaque(undefined, { label });
export const tuple = (items: readonly Plain[]): Value => list(items.map(wrap), { kind: 'tuple' });
/** What `safe` and `escape` give. Other strings are escaped as HTML when they are added to it. */
export const markup = (text: string): Value => string(text, { kind: 'Markup' });
/** What `map`, `select` and their like give. It is true even if empty, has no length, and can be read once. */
export const generator = (items: Iterator<Value>): Value =>
  // With no `return`, so that `first` leaves the rest.
  opaque({ [Symbol.iterator]: () => ({ next: () => items.next() }) }, { type: 'generator' });

export function lazy<Args extends unknown[]>(body: (...args: Args) => Iterator<Value>): (...args: Args) => Value {
  return (...args) => generator(body(...args));
}

export function wrap(given: Plain): Value {
  if (typeof given === 'string') return string(given);
  if (typeof given === 'boolean') return boolean(given);
  if (typeof given === 'number') return integer(given);
  if (typeof given === 'bigint')
    return integer(Number(given), Number.isSafeInteger(Number(given)) ? {} : { exact: given });
  return Array.isArray(given) ? list(given.map(wrap)) : ((given as Value | null) ?? NONE);
}

const TYPES: Readonly<Record<string, string>> = {
  ...{ StringValue: 'str', IntegerValue: 'int', FloatValue: 'float', BooleanValue: 'bool', NullValue: 'NoneType' },
  ...{ ArrayValue: 'list', TupleValue: 'tuple', ObjectValue: 'dict', NamespaceValue: 'Namespace' },
  ...{ FunctionValue: 'function', UndefinedValue: 'Undefined' },
};
export const typeOf = (value: Value): string => value.kind ?? TYPES[value.type] ?? value.type;
export const isUndefined = (value: Value): boolean => value.type === 'UndefinedValue';
export const isTrue = (value?: Value): boolean => value?.__bool__().value ?? false;

/** Fails for a use that these values' types do not have. Of an undefined one, it says why it is undefined. */
export function misuse(message: string, ...values: Value[]): never {
  throw new Error(values.find(isUndefined)?.label ?? `${message}: ${values.map(typeOf).join(' and ')}`);
}

export const asText = ({ value }: Value): string | undefined => (typeof value === 'string' ? value : undefined);
export const asItems = ({ value }: Value): Value[] | undefined => (Array.isArray(value) ? value : undefined);
/** What has an order and an index, as a dictionary's views do not. */
export const asSequence = (value: Value): Value[] | undefined =>
  value.kind?.startsWith('dict') ? undefined : asItems(value);
export const asDict = ({ type, value }: Value): Map<Key, Value> | undefined =>
  type === 'ObjectValue' ? (value as Map<Key, Value>) : undefined;

/** A bool is an int, and an int has no negative zero. */
export function asNumber({ type, value, exact }: Value): number | bigint | undefined {
  if (type === 'FloatValue') return value as number;
  return type === 'IntegerValue' || type === 'BooleanValue' ? (exact ?? Number(value) + 0) : undefined;
}

export const textOf = (value: Value): string => asText(value) ?? misuse('a string is needed, not this', value);
export const dictOf = (value: Value): Map<Key, Value> =>
  asDict(value) ?? misuse('a mapping is needed, not this', value);
export const pairsOf = (value: Value): Value[] => [...dictOf(value)].map(tuple);
export const refuseKey = (key: Value): never => refuse(`a key of type ${typeOf(key)}`);
export const refuseLargeInteger = (): never => refuse('arithmetic on integers past 2^53');

export function numberOf(value: Value): number {
  const number = asNumber(value) ?? misuse('a number is needed, not this', value);
  return typeof number === 'number' ? number : refuseLargeInteger();
}

export function integerOf(value: Value | undefined, absent = 0): number {
  if (value?.type === 'FloatValue') misuse('an integer is needed, not this', value);
  return value ? numberOf(value) : absent;
}

/** Equal values give the same key of a JavaScript map. */
export function hashOf(value: Value): Key {
  if (typeof value.value === 'string') return value.value;
  if (value.type === 'NullValue') return null;
  if (isUndefined(value)) return '\0';
  const parts = /tuple|range/.test(typeOf(value)) && asItems(value)?.map(hashOf);
  if (parts) return `\0${JSON.stringify(parts.map((part) => [typeof part, String(part)]))}`;
  return asNumber(value) ?? refuseKey(value);
}

export function asIterable(value: Value): Iterable<Value> | undefined {
  if (value.type === 'generator') return value.value as Iterable<Value>;
  const keys = isUndefined(value) ? [] : (asText(value) ?? asDict(value)?.keys());
  return keys === undefined ? asItems(value) : Array.from<Key, Value>(keys, wrap);
}
export const iterate = (value: Value): Iterable<Value> => asIterable(value) ?? misuse('this is not iterable', value);

/** Indexed by code point, as most text already is. */
export const codePoints = (text: string): string | string[] => (/[\ud800-\udfff]/.test(text) ? [...text] : text);

export function repeat(text: string, times: number): string {
  requireAtMost(text.length * times, TEMPLATE_LIMITS.repeated, 'repeated characters');
  return text.repeat(Math.max(0, times));
}

/** A string that is made of `source` is marked if that is. */
export function markedAs(source: Value, made: Plain): Value {
  const value = wrap(made);
  if (source.kind !== 'Markup') return value;
  const items = asItems(value)?.map((item) => markedAs(source, item));
  return items ? list(items, { kind: typeOf(value) }) : typeof value.value === 'string' ? markup(value.value) : value;
}

export type Named = ReadonlyMap<string, Value>;
/** `self` is a filter's or a test's operand, or a method's object. */
export type Builtin = (self: Value, positional: readonly Value[], named: Named) => Plain;

/**
 * Binds arguments to the parameters that `signature` names, as in "old new count?". One with `?` may be left out or be
 * None, and one with `=` may be left out.
 */
export function taking(signature: string, body: (self: Value, ...values: Value[]) => Plain): Builtin {
  const parameters = signature.match(/\S+/g) ?? [];
  const names = parameters.map((parameter) => parameter.replace(/[?=]/, ''));
  return (self, positional, named) => {
    if (positional.length > names.length) throw new Error(`too many arguments for (${names.join(', ')})`);
    for (const name of named.keys()) {
      if (names.indexOf(name) < positional.length) throw new Error(`the argument ${name} is unknown, or given twice`);
    }
    const values = names.map((name, at) => {
      const value = positional[at] ?? named.get(name);
      if (!value && parameters[at] === name) throw new Error(`the argument ${name} is missing`);
      return value?.type === 'NullValue' && parameters[at]?.endsWith('?') ? undefined : value;
    });
    return body(self, ...(values as Value[]));
  };
}

export const plain = (body: (self: Value) => Plain): Builtin => taking('', body);

/** The library passes named arguments as one last value. */
export const bound = (builtin: Builtin, self: Value = NONE): Value =>
  callable((args) => {
    const named = args.at(-1)?.type === 'KeywordArgumentsValue' ? (args.at(-1)?.value as Named) : undefined;
    return wrap(builtin(self, named ? args.slice(0, -1) : args, named ?? new Map()));
  });

/** An object would answer to names such as `constructor`. */
export const table = <Entry>(entries: Record<string, Entry>): ReadonlyMap<string, Entry> =>
  new Map(Object.entries(entries));
