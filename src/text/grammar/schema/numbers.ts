// llguidance's own ranges let an exclusive bound through, refuse 0.2 from 0.15 to 0.25, and stop short of 64 bits.
// So a range is written here as comparisons of digits, and llguidance supplies only the test for a multiple.
import { type Decimal, decimalAt, decimalText, unitsOf } from '../../json/decimal.js';
import { BOUNDS } from '../../json/dialects.js';
import { INTEGER_FORMATS } from '../../json/formats.js';
import { all, either, type Grammar, lexeme, never, not, sequence } from '../grammar.js';
import { regexGrammar } from '../syntax/regex.js';
import { type Branch, valuesOf } from './branches.js';

const WHOLE = String.raw`(0|[1-9]\d*)`;
const FRACTION = String.raw`(\.\d+)?`;
const ANY_NUMBER = regexGrammar(String.raw`-?${WHOLE}${FRACTION}([eE][+-]?\d+)?`);
const INTEGERS = regexGrammar(WHOLE);
/** The digits that a double keeps. */
const PRECISION = 15;
/** A bounded number has at most this many places more than its bounds, so that a model cannot write digits for ever. */
const EXTRA_PLACES = 20;
/** Bounded numbers may have an exponent up to this, and keep this many places away from an exclusive 0. */
const MAX_EXPONENT = 30;
/** llguidance keeps a remainder, times ten, in 32 bits. */
const MAX_STEP_DIGITS = 8;

/** Inclusive, and in units of `10 ** -scale`. */
interface Interval {
  readonly low: bigint | undefined;
  readonly high: bigint | undefined;
  readonly scale: number;
}

/** The numbers without a sign that are at least `bound`, which is above 0. */
function atLeast(bound: string): Grammar {
  const places = bound.replace(/\..*/, '').length;
  const rest = (at: number): string => (at > places ? String.raw`\d*` : String.raw`\d{${places - at}}${FRACTION}`);
  const significant = bound.replace(/0+$/, '');
  const start = (at: number): string => significant.slice(0, at).replace('.', String.raw`\.`);
  const larger = [...significant].flatMap((digit, at) =>
    digit === '.' || digit === '9' ? [] : `${start(at)}[${Number(digit) + 1}-9]${rest(at + 1)}`,
  );
  const longer = String.raw`\d{${places + 1},}${FRACTION}`;
  return regexGrammar([longer, ...larger, start(significant.length) + rest(significant.length)].join('|'));
}

function atMost(bound: string): Grammar {
  const equal = regexGrammar(
    bound.includes('.') ? `${bound.replace('.', String.raw`\.`)}0*` : String.raw`${bound}(\.0+)?`,
  );
  return bound === '0' ? equal : either([not(atLeast(bound)), equal]);
}

function range({ low = 0n, high, scale }: Interval, shape: Grammar): Grammar {
  const text = (units: bigint): string => decimalText({ units, scale });
  return all([shape, ...(low > 0n ? [atLeast(text(low))] : []), ...(high === undefined ? [] : [atMost(text(high))])]);
}

/** As 1e-7, for each power of ten that lies in the interval whole. */
function scientific({ low = 0n, high, scale }: Interval): Grammar[] {
  const power = (exponent: number): bigint => 10n ** BigInt(exponent + scale);
  const exponents = Array.from({ length: 2 * MAX_EXPONENT + 1 }, (_, at) => at - MAX_EXPONENT)
    .filter((exponent) => low <= power(exponent) && (high === undefined || power(exponent + 1) <= high))
    .map((exponent) => `${exponent < 0 ? '-' : String.raw`\+?`}${String(Math.abs(exponent)).replace(/^\d$/, '0?$&')}`);
  return exponents.length > 0
    ? [regexGrammar(String.raw`[1-9](\.\d{1,${EXTRA_PLACES}})?[eE](${exponents.join('|')})`)]
    : [];
}

/** The interval's ends are multiples already. Absent if the numbers are too long for llguidance. */
function multiples({ low = 0n, high, scale }: Interval, step: bigint): Grammar | undefined {
  const text = (units: bigint): string => decimalText({ units, scale });
  const places = text(step).split('.')[1]?.length ?? 0;
  const exact = 10n ** BigInt(PRECISION + scale - places);
  const last = high ?? exact - (exact % step);
  if (text(step).replace('.', '').length > MAX_STEP_DIGITS || low > last || low > exact) return undefined;
  const maximum = last > 1000n * exact ? 1000n * exact : last;
  const type = places === 0 ? 'integer' : 'number';
  const schema = `{"type":"${type}","multipleOf":${text(step)},"minimum":${text(low)},"maximum":${text(maximum)}`;
  // It may refuse the upper end itself.
  return either([{ kind: 'multiples', schema: `${schema},"x-guidance":{"whitespace_flexible":false}}` }, text(last)]);
}

/** Joins the numbers from 0 up to those below it, which are the others' mirror image behind a sign. */
function signed({ low, high, scale }: Interval, unsigned: (interval: Interval) => Grammar): Grammar {
  const ways: Grammar[] = [];
  const clip = (end: bigint | undefined): bigint => (end !== undefined && end > 0n ? end : 0n);
  const minus = (end: bigint | undefined): bigint | undefined => (end === undefined ? undefined : -end);
  if (high === undefined || high >= 0n) ways.push(unsigned({ low: clip(low), high, scale }));
  if (low === undefined || low < 0n)
    ways.push(sequence('-', unsigned({ low: clip(minus(high)), high: minus(low), scale })));
  return either(ways);
}

const gcd = (a: bigint, b: bigint): bigint => (b === 0n ? a : gcd(b, a % b));
const roundUp = (units: bigint, step: bigint): bigint => units + (((-units % step) + step) % step);

export function numberGrammar(branch: Branch, wantsInteger: boolean): Grammar {
  const numbersAt = (keyword: (typeof BOUNDS)[number] | 'multipleOf'): Decimal[] =>
    branch.filter((condition) => condition[keyword] !== undefined).map((condition) => decimalAt(condition, keyword));
  const halves = valuesOf(branch, 'format')
    .flatMap((name) => INTEGER_FORMATS.get(name) ?? [])
    .map((bits) => 1n << (bits - 1n));
  const isInteger = wantsInteger || halves.length > 0;
  const [steps, bounds] = [numbersAt('multipleOf'), BOUNDS.flatMap(numbersAt)];
  if (!isInteger && steps.length + bounds.length === 0) return lexeme(ANY_NUMBER);

  const places = Math.max(0, ...[...steps, ...bounds].map((value) => value.scale));
  const scale = places + MAX_EXPONENT;
  const one = 10n ** BigInt(scale);
  const grid = [...steps.map((value) => unitsOf(value, scale)), ...(isInteger ? [one] : [])];
  const step = grid.length > 0 ? grid.reduce((a, b) => (a * b) / gcd(a, b)) : undefined;
  /** The lower end. The upper one is the lower end of the mirror image. */
  const endOf = (sign: bigint, closed: Decimal[], open: Decimal[]): bigint | undefined => {
    // A reply must pass an exclusive bound by enough that its double does too.
    const past = (units: bigint): bigint =>
      units + (step ? 1n : 10n ** BigInt(Math.max(0, String(units).replace('-', '').length - PRECISION)));
    const ends = [
      ...closed.map((value) => sign * unitsOf(value, scale)),
      ...open.map((value) => past(sign * unitsOf(value, scale))),
      ...halves.map((half) => (sign > 0n ? -half : 1n - half) * one),
    ];
    const [tightest] = ends.sort((a, b) => Number(b - a));
    return tightest === undefined ? undefined : sign * roundUp(tightest, step ?? 1n);
  };
  const low = endOf(1n, numbersAt('minimum'), numbersAt('exclusiveMinimum'));
  const high = endOf(-1n, numbersAt('maximum'), numbersAt('exclusiveMaximum'));
  if (low !== undefined && high !== undefined && low > high) {
    const keywords = [...BOUNDS, 'multipleOf' as const].filter((keyword) => numbersAt(keyword).length > 0);
    return never(`no number fits ${keywords.join(' and ')}`);
  }

  const interval = { low, high, scale };
  const isWhole = step !== undefined && step % one === 0n;
  const shape = isWhole ? INTEGERS : regexGrammar(String.raw`${WHOLE}(\.\d{1,${places + EXTRA_PLACES}})?`);
  if (step !== undefined && step !== one) {
    return signed(interval, (part) => multiples(part, step) ?? lexeme(range(part, shape)));
  }
  return lexeme(signed(interval, (part) => either([range(part, shape), ...(step ? [] : scientific(part))])));
}
