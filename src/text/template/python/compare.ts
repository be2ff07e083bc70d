// Python's equality, order and membership.
import { compareText } from './strings.js';
import {
  asNumber,
  asSequence,
  asText,
  Dict,
  DictView,
  iterate,
  misuse,
  Range,
  requireText,
  typeOf,
  Undefined,
  type Value,
} from './values.js';

/** NaN where there is no order. JavaScript compares a bigint with a number exactly. */
const compareNumbers = (a: bigint | number, b: bigint | number): number =>
  a < b ? -1 : a > b ? 1 : a >= b ? 0 : Number.NaN;

const isSetLike = (value: Value): value is DictView => value instanceof DictView && value.type !== 'dict_values';

export function equals(a: Value, b: Value): boolean {
  if (a === b) return true;
  if (typeof a === 'string' && typeof b === 'string') return false;
  const text = asText(a);
  if (text !== undefined) return text === asText(b);
  const [x, y] = [asNumber(a), asNumber(b)];
  if (x !== undefined) return y !== undefined && compareNumbers(x, y) === 0;
  if (isSetLike(a) && isSetLike(b))
    return a.items.length === b.items.length && a.items.every((item) => contains(b, item));
  if (typeOf(a) !== typeOf(b)) return false;
  if (a instanceof Dict && b instanceof Dict) {
    const matches = ([key, value]: readonly [Value, Value]): boolean => {
      const other = b.get(key);
      return other !== undefined && equals(value, other);
    };
    return a.size === b.size && a.entries().every(matches);
  }
  const [left, right] = [asSequence(a), asSequence(b)];
  if (!left || !right) return a instanceof Undefined;
  return left.length === right.length && left.every((item, at) => equals(item, right[at] as Value));
}

/** Below 0 if `a` comes first. */
export function compare(a: Value, b: Value): number {
  const [x, y] = [asNumber(a), asNumber(b)];
  if (x !== undefined && y !== undefined) return compareNumbers(x, y);
  const [first, second] = [asText(a), asText(b)];
  if (first !== undefined && second !== undefined) return compareText(first, second);
  const [left, right] = [asSequence(a), asSequence(b)];
  if (!left || !right || typeOf(a) !== typeOf(b) || a instanceof Range) return misuse('these have no order', a, b);
  const at = left.findIndex((item, index) => index < right.length && !equals(item, right[index] as Value));
  return at < 0 ? left.length - right.length : compare(left[at] as Value, right[at] as Value);
}

export function contains(container: Value, wanted: Value): boolean {
  const text = asText(container);
  if (text !== undefined) return text.includes(requireText(wanted));
  if (container instanceof Dict) return container.get(wanted) !== undefined;
  for (const item of iterate(container)) if (equals(item, wanted)) return true;
  return false;
}

export type Comparison = (a: Value, b: Value) => boolean;

export const COMPARISONS = {
  '==': equals,
  '!=': (a, b) => !equals(a, b),
  '<': (a, b) => compare(a, b) < 0,
  '<=': (a, b) => compare(a, b) <= 0,
  '>': (a, b) => compare(a, b) > 0,
  '>=': (a, b) => compare(a, b) >= 0,
  in: (a, b) => contains(b, a),
  'not in': (a, b) => !contains(b, a),
} as const satisfies Record<string, Comparison>;

/** Stable, also when it is `descending`. */
export function sorted<Item>(items: Iterable<Item>, keyOf: (item: Item) => Value, descending = false): Item[] {
  const keyed = Array.from(items, (item) => ({ item, key: keyOf(item) }));
  return keyed.sort((a, b) => (descending ? -1 : 1) * compare(a.key, b.key)).map(({ item }) => item);
}
