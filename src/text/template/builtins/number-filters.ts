import { ARITHMETIC, requireNumber } from '../python/arithmetic.js';
import {
  divideHalfEven,
  isNegative,
  parseFloatText,
  parseInteger,
  powerOfTen,
  roundFloat,
  truncate,
} from '../python/numbers.js';
import { asNumber, asText, requireInteger, Undefined, type Value } from '../python/values.js';
import { type Builtin, plain, taking } from './signature.js';

const abs = (value: bigint | number): bigint | number => (isNegative(value) ? -value : value);

/** Undefined where Python's `float` would refuse the value. */
function toFloat(value: Value): number | undefined {
  if (value instanceof Undefined) value.fail();
  const [text, number] = [asText(value), asNumber(value)];
  if (text !== undefined) return parseFloatText(text);
  return number === undefined ? undefined : Number(number);
}

function toInteger(value: Value, fallback: Value = 0n, base: Value = 10n): Value {
  const text = asText(value);
  const number = (text === undefined ? asNumber(value) : parseInteger(text, requireInteger(base))) ?? toFloat(value);
  const isUnusable = number === undefined || Number.isNaN(number) || (text !== undefined && abs(number) === Infinity);
  return isUnusable ? fallback : truncate(number);
}

function round(value: Value, precision: Value = 0n, method: Value = 'common'): Value {
  const number = requireNumber(value);
  if (method === 'ceil' || method === 'floor') {
    const scale = ARITHMETIC['**'](10n, precision);
    const scaled = requireNumber(ARITHMETIC['*'](number, scale));
    return ARITHMETIC['/'](typeof scaled === 'bigint' ? scaled : truncate(Math[method](scaled)), scale);
  }
  if (method !== 'common') throw new Error("round's method must be common, ceil or floor");
  const places = requireInteger(precision ?? 0n);
  if (typeof number === 'number')
    return precision === null ? truncate(roundFloat(number, 0)) : roundFloat(number, places);
  const unit = powerOfTen(-places);
  return divideHalfEven(abs(number) as bigint, unit) * (number < 0 ? -unit : unit);
}

export const NUMBER_FILTERS: Readonly<Record<string, Builtin>> = {
  abs: plain((value) => abs(requireNumber(value))),
  float: taking('default?', (value, fallback = 0) => toFloat(value) ?? fallback),
  int: taking('default? base?', toInteger),
  round: taking('precision? method?', round),
};
