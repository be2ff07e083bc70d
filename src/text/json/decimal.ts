import { numberText } from './spelling.js';

/** Exactly `units / 10 ** scale`. */
export interface Decimal {
  readonly units: bigint;
  readonly scale: number;
}

/** The finite number at `holder[key]`. Plain digits are read as written, since a double rounds the bounds of int64. */
export function decimalAt(holder: object, key: string): Decimal {
  const written = numberText(holder, key);
  const text = /^[-\d.]{1,64}$/.test(written) ? written : String(Number(written));
  const [digits = '', power = '0'] = text.split('e');
  const [whole = '', fraction = ''] = digits.split('.');
  const scale = fraction.length - Number(power);
  return { units: BigInt(whole + fraction) * 10n ** BigInt(Math.max(0, -scale)), scale: Math.max(0, scale) };
}

/** In units of a scale that is at least its own. */
export const unitsOf = (value: Decimal, scale: number): bigint => value.units * 10n ** BigInt(scale - value.scale);

export function isMultiple(value: Decimal, step: Decimal): boolean {
  const scale = Math.max(value.scale, step.scale);
  return unitsOf(value, scale) % unitsOf(step, scale) === 0n;
}

/** Of a value that is not negative: no exponent, and no zero at the end of a fraction. */
export function decimalText({ units, scale }: Decimal): string {
  const digits = String(units).padStart(scale + 1, '0');
  const point = digits.length - scale;
  return `${digits.slice(0, point)}.${digits.slice(point)}`.replace(/\.?0*$/, '');
}
