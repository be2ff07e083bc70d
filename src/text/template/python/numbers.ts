// Python's numbers as text, and from it.
import { ExactNumber } from '../../json/spelling.js';
import { writeExact } from '../../json/write.js';
import { requireAtMost, TEMPLATE_LIMITS } from '../limits.js';
import { repeat, strip } from './strings.js';

export const isNegative = (value: bigint | number): boolean => value < 0 || Object.is(value, -0);

export function floatText(value: number): string {
  if (Number.isNaN(value)) return 'nan';
  const size = Math.abs(value);
  return (
    (isNegative(value) ? '-' : '') + (size === Infinity ? 'inf' : writeExact(new ExactNumber(size.toExponential())))
  );
}

export function divideHalfEven(numerator: bigint, denominator: bigint): bigint {
  const [quotient, twiceRest] = [numerator / denominator, 2n * (numerator % denominator)];
  return quotient + BigInt(twiceRest > denominator || (twiceRest === denominator && quotient % 2n === 1n));
}

export const powerOfTen = (exponent: number): bigint =>
  10n ** BigInt(requireAtMost(Math.max(0, exponent), TEMPLATE_LIMITS.digits, 'digits'));

/** size x 10^places, rounded exactly and with ties to even. JavaScript's `toFixed` rounds ties up. */
function scaled(size: number, places: number): bigint {
  let [whole, denominator] = [size, 1n];
  for (; !Number.isInteger(whole); whole *= 2) denominator *= 2n;
  return divideHalfEven(BigInt(whole) * powerOfTen(places), denominator * powerOfTen(-places));
}

export function roundFloat(value: number, places: number): number {
  if (!Number.isFinite(value)) return value;
  return (isNegative(value) ? -1 : 1) * Number(`${scaled(Math.abs(value), places)}e${-places}`);
}

/** `size` is finite and not negative, here and below. */
export function fixed(size: number, places: number): string {
  const digits = String(scaled(size, places)).padStart(places + 1, '0');
  return places === 0 ? digits : `${digits.slice(0, -places)}.${digits.slice(-places)}`;
}

export function scientific(size: number, places: number): { mantissa: string; exponent: number } {
  let exponent = Number(size.toExponential(100).split('e')[1]);
  let digits = size === 0 ? repeat('0', places + 1) : String(scaled(size, places - exponent));
  // Rounding has carried, as from 9.99 to 10.0.
  if (digits.length > places + 1) [digits, exponent] = [digits.slice(0, -1), exponent + 1];
  return { mantissa: places === 0 ? digits : `${digits[0]}.${digits.slice(1)}`, exponent };
}

export function truncate(value: bigint | number): bigint {
  if (typeof value === 'bigint') return value;
  if (!Number.isFinite(value)) throw new Error(`${floatText(value)} cannot be an integer`);
  return BigInt(Math.trunc(value));
}

const DIGITS = String.raw`\d+(?:_\d+)*`;
const FLOAT = new RegExp(String.raw`^[-+]?(?:${DIGITS}(?:\.(?:${DIGITS})?)?|\.${DIGITS})(?:e[-+]?${DIGITS})?$`);

export function parseFloatText(text: string): number | undefined {
  const bare = strip(text).toLowerCase();
  if (/^[-+]?inf(inity)?$/.test(bare)) return bare.startsWith('-') ? -Infinity : Infinity;
  if (/^[-+]?nan$/.test(bare)) return Number.NaN;
  return FLOAT.test(bare) ? Number(bare.replaceAll('_', '')) : undefined;
}

const BASES: Readonly<Record<string, number>> = { '0b': 2, '0o': 8, '0x': 16 };

/** A `base` of 0 is that of the text's prefix. */
export function parseInteger(text: string, base: number): bigint | undefined {
  const [, sign, body = ''] = /^([-+]?)([\da-z]+(?:_[\da-z]+)*)$/.exec(strip(text).toLowerCase()) ?? [];
  const prefixBase = BASES[body.slice(0, 2)];
  const radix = base || prefixBase || 10;
  const digits = body.slice(radix === prefixBase ? 2 : 0).replaceAll('_', '');
  if (digits === '' || digits.length > TEMPLATE_LIMITS.digits) return undefined;
  const values = [...digits].map((digit) => Number.parseInt(digit, radix));
  if (values.some(Number.isNaN)) return undefined;
  return (sign === '-' ? -1n : 1n) * values.reduce((sum, digit) => sum * BigInt(radix) + BigInt(digit), 0n);
}
