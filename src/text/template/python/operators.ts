// Python's equality, order, membership and arithmetic, where the library has JavaScript's.
import { requireAtMost, TEMPLATE_LIMITS } from '../limits.js';
import { percentFormat } from './format.js';
import { escapeHtml, str } from './print.js';
import * as py from './values.js';

type Operator = (a: py.Value, b: py.Value) => py.Plain;

export function equals(a: py.Value, b: py.Value | undefined): boolean {
  if (!b) return false;
  if (typeof a.value === 'string') return a.value === b.value;
  if (py.asNumber(a) !== undefined && py.asNumber(b) !== undefined) return compare(a, b) === 0;
  if (py.typeOf(a) !== py.typeOf(b)) return false;
  const [ours, theirs, left, right] = [py.asDict(a), py.asDict(b), py.asItems(a), py.asItems(b)];
  if (ours && theirs)
    return ours.size === theirs.size && [...ours].every(([key, item]) => equals(item, theirs.get(key)));
  if (!left || !right || a.kind === 'dict_values') return a.value === b.value;
  const isSet = !py.asSequence(a);
  return (
    left.length === right.length && left.every((item, at) => (isSet ? contains(b, item) : equals(item, right[at])))
  );
}

/** Below 0 if `a` comes first, and NaN where there is no order. */
export function compare(a: py.Value, b: py.Value): number {
  const [x, y, first, second] = [py.asNumber(a), py.asNumber(b), py.asText(a), py.asText(b)];
  if (x !== undefined && y !== undefined) return x < y ? -1 : x > y ? 1 : x >= y ? 0 : Number.NaN;
  // UTF-8 sorts by code point, and UTF-16 does not.
  if (first !== undefined && second !== undefined) return Buffer.compare(Buffer.from(first), Buffer.from(second));
  const [left, right] = [py.asSequence(a), py.asSequence(b)];
  if (!left || !right || py.typeOf(a) !== py.typeOf(b) || a.kind === 'range') py.misuse('these have no order', a, b);
  const at = left.findIndex((item, index) => index < right.length && !equals(item, right[index]));
  return at < 0 ? left.length - right.length : compare(left[at] as py.Value, right[at] as py.Value);
}

function contains(container: py.Value, wanted: py.Value): boolean {
  const found = py.asText(container)?.includes(py.textOf(wanted)) ?? py.asDict(container)?.has(py.hashOf(wanted));
  if (found !== undefined) return found;
  if (container.kind === 'dict_keys') return [...py.iterate(container)].map(py.hashOf).includes(py.hashOf(wanted));
  for (const item of py.iterate(container)) if (equals(item, wanted)) return true;
  return false;
}

export const COMPARISONS = py.table<Operator>({
  '==': equals,
  '!=': (a, b) => !equals(a, b),
  '<': (a, b) => compare(a, b) < 0,
  '<=': (a, b) => compare(a, b) <= 0,
  '>': (a, b) => compare(a, b) > 0,
  '>=': (a, b) => compare(a, b) >= 0,
  in: (a, b) => contains(b, a),
  'not in': (a, b) => !contains(b, a),
});

function calculate(symbol: string, a: py.Value, b: py.Value, formula: (x: number, y: number) => number): py.Value {
  if (py.asNumber(a) === undefined || py.asNumber(b) === undefined) py.misuse(`${symbol} does not take these`, a, b);
  if (/[/%]/.test(symbol) && py.numberOf(b) === 0) throw new Error('division by zero');
  const result = formula(py.numberOf(a), py.numberOf(b));
  return symbol === '/' || a.type === 'FloatValue' || b.type === 'FloatValue' ? py.float(result) : py.wrap(result);
}

/** It has the sign of the divisor. */
const remainder = (x: number, y: number): number =>
  x % y === 0 ? 0 * Math.sign(y) : (x % y) + (x < 0 === y < 0 ? 0 : y);
const isListOrTuple = (value: py.Value): boolean => /^(list|tuple)$/.test(py.typeOf(value));

export function add(a: py.Value, b: py.Value): py.Value {
  if (typeof a.value === 'string' && typeof b.value === 'string') {
    return a.kind || b.kind ? py.markup(escapeHtml(a) + escapeHtml(b)) : py.wrap(a.value + b.value);
  }
  if (!isListOrTuple(a) || py.typeOf(a) !== py.typeOf(b)) return calculate('+', a, b, (x, y) => x + y);
  return py.list([...py.iterate(a), ...py.iterate(b)], { kind: py.typeOf(a) });
}

/** Undefined for what cannot be repeated. */
export function repeated(value: py.Value, times: py.Value): py.Value | undefined {
  if (typeof value.value === 'string') return py.markedAs(value, py.repeat(value.value, py.integerOf(times)));
  if (!isListOrTuple(value)) return undefined;
  const items = [...py.iterate(value)];
  const length = requireAtMost(items.length * py.integerOf(times), TEMPLATE_LIMITS.repeated, 'repeated items');
  const all = Array.from({ length }, (_, at) => items[at % items.length] as py.Value);
  return py.list(all, { kind: py.typeOf(value) });
}

export const modulo = (a: py.Value, b: py.Value): py.Value =>
  typeof a.value === 'string' ? py.wrap(percentFormat(a, b)) : calculate('%', a, b, remainder);

/** `and`, `or` and `**` are the library's. */
export const OPERATORS = py.table<Operator>({
  ...Object.fromEntries(COMPARISONS),
  '~': (a, b) => str(a) + str(b),
  '+': add,
  '-': (a, b) => calculate('-', a, b, (x, y) => x - y),
  '*': (a, b) => repeated(a, b) ?? repeated(b, a) ?? calculate('*', a, b, (x, y) => x * y),
  '/': (a, b) => calculate('/', a, b, (x, y) => x / y),
  '//': (a, b) => calculate('//', a, b, (x, y) => -Math.round((remainder(x, y) - x) / y) || 0 * Math.sign(x / y)),
  '%': modulo,
});
