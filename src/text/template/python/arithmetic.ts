// Python's arithmetic, which also joins, repeats and formats.
import { requireAtMost, TEMPLATE_LIMITS } from '../limits.js';
import { percentFormat } from './format.js';
import { isNegative } from './numbers.js';
import { escapeHtml } from './print.js';
import { repeat } from './strings.js';
import { asNumber, asText, Markup, markedAs, misuse, requireInteger, Tuple, type Value } from './values.js';

type Operator = (a: Value, b: Value) => Value;

function numeric(
  symbol: string,
  onIntegers: (a: bigint, b: bigint) => Value,
  onFloats: (a: number, b: number) => Value,
): Operator {
  return (a, b) => {
    const [x, y] = [asNumber(a), asNumber(b)];
    if (x === undefined || y === undefined) return misuse(`${symbol} does not take these`, a, b);
    return typeof x === 'bigint' && typeof y === 'bigint' ? onIntegers(x, y) : onFloats(Number(x), Number(y));
  };
}

function nonZero<Divisor extends bigint | number>(divisor: Divisor): Divisor {
  if (Number(divisor) === 0) throw new Error('division by zero');
  return divisor;
}

/** Rounded once, although the integers may have more bits than a float. */
function integerRatio(a: bigint, b: bigint): number {
  if (Number.isSafeInteger(Number(a)) && Number.isSafeInteger(Number(b))) return Number(a) / Number(nonZero(b));
  const shift = 64 + b.toString(2).length;
  const [size, divisor] = [(a < 0 ? -a : a) << BigInt(shift), b < 0 ? -b : b];
  // The last bit marks a remainder, so that what is just above a tie is not taken for one.
  const quotient = Number((size / nonZero(divisor)) | BigInt(size % divisor !== 0n)) / 2 ** shift;
  return a < 0 === b < 0 ? quotient : -quotient;
}

/** A remainder has the sign of the divisor. */
const integerRemainder = (a: bigint, b: bigint): bigint => ((a % nonZero(b)) + b) % b;

function floatRemainder(a: number, b: number): number {
  const rest = a % nonZero(b);
  if (rest === 0) return b < 0 ? -0 : 0;
  return rest < 0 === b < 0 ? rest : rest + b;
}

function floatQuotient(a: number, b: number): number {
  return Math.round((a - floatRemainder(a, b)) / b) || (isNegative(a / b) ? -0 : 0);
}

function floatPower(a: number, b: number): number {
  const power = a === 1 ? 1 : a ** b;
  if (Number.isFinite(a + b) && !Number.isFinite(power)) throw new Error(`${a} ** ${b} is no finite real number`);
  return power;
}

const magnitude = (value: bigint): number => String(value < 0 ? -value : value).length - 1;

function integerProduct(a: bigint, b: bigint): bigint {
  requireAtMost(magnitude(a) + magnitude(b), TEMPLATE_LIMITS.digits, 'digits');
  return a * b;
}

function integerPower(a: bigint, b: bigint): Value {
  if (b < 0) return floatPower(Number(a), Number(b));
  requireAtMost(Math.log10(Math.abs(Number(a))) * Number(b), TEMPLATE_LIMITS.digits, 'digits');
  return a ** b;
}

const addNumbers = numeric(
  '+',
  (a, b) => a + b,
  (a, b) => a + b,
);
const multiplyNumbers = numeric('*', integerProduct, (a, b) => a * b);
const remainder = numeric('%', integerRemainder, floatRemainder);

function add(a: Value, b: Value): Value {
  if (typeof a === 'string' && typeof b === 'string') return a + b;
  if (asText(a) !== undefined && asText(b) !== undefined) return new Markup(escapeHtml(a) + escapeHtml(b));
  if (Array.isArray(a) && Array.isArray(b)) return a.concat(b);
  if (a instanceof Tuple && b instanceof Tuple) return new Tuple(a.items.concat(b.items));
  return addNumbers(a, b);
}

/** Undefined for what cannot be repeated. */
function repeated(value: Value, times: Value): Value | undefined {
  const text = asText(value);
  if (text !== undefined) return markedAs(value, repeat(text, requireInteger(times)));
  const items = value instanceof Tuple ? value.items : value;
  if (!Array.isArray(items)) return undefined;
  const length = requireAtMost(items.length * requireInteger(times), TEMPLATE_LIMITS.repeated, 'repeated items');
  const all = Array.from({ length }, (_, index): Value => items[index % items.length]);
  return value instanceof Tuple ? new Tuple(all) : all;
}

export const ARITHMETIC = {
  '+': add,
  '-': numeric(
    '-',
    (a, b) => a - b,
    (a, b) => a - b,
  ),
  '*': (a, b) => repeated(a, b) ?? repeated(b, a) ?? multiplyNumbers(a, b),
  '/': numeric('/', integerRatio, (a, b) => a / nonZero(b)),
  '//': numeric('//', (a, b) => (a - integerRemainder(a, b)) / b, floatQuotient),
  '%': (a, b) => (asText(a) === undefined ? remainder(a, b) : percentFormat(a, b)),
  '**': numeric('**', integerPower, floatPower),
} as const satisfies Record<string, Operator>;

export const requireNumber = (value: Value): bigint | number =>
  asNumber(value) ?? misuse('a number is needed, not this', value);
