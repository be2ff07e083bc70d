// Python's two ways of formatting: `%`, and the specifications of `str.format`.
import { fixed, floatText, isNegative, scientific, truncate } from './numbers.js';
import { ascii, escapeHtml, repr, str } from './print.js';
import { codePoints, pad, substring } from './strings.js';
import {
  asNumber,
  asText,
  Dict,
  Markup,
  markedAs,
  misuse,
  Range,
  requireInteger,
  requireText,
  Tuple,
  Undefined,
  type Value,
} from './values.js';

interface Layout {
  readonly width: number;
  readonly fill: string;
  /** `=` pads between the sign and the digits. */
  readonly align: string;
  /** For a number that is not negative. */
  readonly sign: string;
  /** `#`: with the base's prefix, or a float's point and trailing zeros. */
  readonly alternate: boolean;
  readonly grouping?: string | undefined;
  readonly precision: number | undefined;
  readonly type: string;
}

export const CONVERSIONS: Readonly<Record<string, (value: Value) => string>> = { s: str, r: repr, a: ascii };
const RADIXES: Readonly<Record<string, number>> = { b: 2, o: 8, d: 10, x: 16, X: 16 };

function aligned(text: string, { width, fill, align }: Layout): string {
  return pad(text, width, fill, (padding) => (align === '<' ? 0 : align === '^' ? padding >> 1 : padding));
}

/** With no type and a precision, as `g` but that a whole number keeps its point. */
function floatDigits(size: number, layout: Layout): string {
  const { type, precision, alternate } = layout;
  if (type === '%') return `${floatDigits(100 * size, { ...layout, type: 'f' })}%`;
  if (!Number.isFinite(size) || (type === '' && precision === undefined)) return floatText(size);
  const kind = type.toLowerCase();
  const isGeneral = kind === 'g' || kind === '';
  const finish = (digits: string): string => {
    if (alternate) return digits.includes('.') ? digits : `${digits}.`;
    return isGeneral && digits.includes('.') ? digits.replace(/\.?0*$/, '') : digits;
  };
  if (kind === 'f') return finish(fixed(size, precision ?? 6));
  const places = isGeneral ? Math.max(0, (precision ?? 6) - 1) : (precision ?? 6);
  const { mantissa, exponent } = scientific(size, places);
  if (isGeneral && exponent >= -4 && exponent <= places - Number(kind === '')) {
    const digits = finish(fixed(size, places - exponent));
    return kind === '' && !digits.includes('.') ? `${digits}.0` : digits;
  }
  return `${finish(mantissa)}e${exponent < 0 ? '-' : '+'}${String(Math.abs(exponent)).padStart(2, '0')}`;
}

function grouped(digits: string, { grouping, type }: Layout, leastLength: number): string {
  const size = 'boxX'.includes(type || 'd') ? 4 : 3;
  const [whole = ''] = (size === 4 ? /^\w+/ : /^\d*/).exec(digits) ?? [];
  if (!grouping || whole === '') return digits;
  const room = leastLength - (digits.length - whole.length);
  const padded = pad(whole, room - Math.floor((room - 1) / (size + 1)), '0', (padding) => padding);
  const separated = [...padded].map((digit, at) =>
    at > 0 && (padded.length - at) % size === 0 ? grouping + digit : digit,
  );
  return separated.join('') + digits.slice(whole.length);
}

function formatNumber(value: bigint | number, layout: Layout): string {
  const { type, width, fill, align } = layout;
  const radix = RADIXES[type];
  const lead = (isNegative(value) ? '-' : layout.sign) + (layout.alternate && radix && radix !== 10 ? `0${type}` : '');
  const lower = radix
    ? pad((value < 0 ? -value : value).toString(radix), layout.precision ?? 0, '0', (padding) => padding)
    : floatDigits(Math.abs(Number(value)), layout);
  const digits = grouped(
    /[XEFG]/.test(type) ? lower.toUpperCase() : lower,
    layout,
    align === '=' && fill === '0' ? width - lead.length : 0,
  );
  return align === '='
    ? lead + aligned(digits, { ...layout, width: width - lead.length })
    : aligned(lead + digits, layout);
}

const character = (value: Value): string => String.fromCodePoint(requireInteger(value));

const PERCENT = /%(?:\(([^)]*)\))?([-+ #0]*)(\*|\d*)(?:\.(\*|\d*))?[hlL]?(.?)/gs;

function percentField(value: Value, flags: string, width: number, precision: number | undefined, type: string): string {
  const isLeft = flags.includes('-') || width < 0;
  const sign = flags.includes('+') ? '+' : flags.includes(' ') ? ' ' : '';
  const layout = {
    width: Math.abs(width),
    fill: ' ',
    align: isLeft ? '<' : '>',
    sign,
    alternate: flags.includes('#'),
    precision,
    type,
  };
  const convert = CONVERSIONS[type];
  if (convert) return aligned(substring(convert(value), 0, precision), layout);
  if (type === 'c')
    return aligned(codePoints(asText(value) ?? '').length === 1 ? requireText(value) : character(value), layout);
  if (!/[diuoxXeEfFgG]/.test(type)) throw new Error(`the format %${type} is unknown`);
  const number = asNumber(value);
  if (number === undefined || (/[oxX]/.test(type) && typeof number === 'number'))
    misuse(`%${type} does not take this`, value);
  const numeric = flags.includes('0') && !isLeft ? { ...layout, fill: '0', align: '=' } : layout;
  return /[diu]/.test(type) ? formatNumber(truncate(number), { ...numeric, type: 'd' }) : formatNumber(number, numeric);
}

export function percentFormat(format: Value, operand: Value): Value {
  const queue = operand instanceof Tuple ? [...operand.items] : [operand];
  const next = (): Value => {
    if (queue.length === 0) throw new Error('the format has too few arguments');
    return queue.shift() as Value;
  };
  const text = requireText(format).replace(
    PERCENT,
    (whole, key: string | undefined, flags: string, width: string, precision: string | undefined, type: string) => {
      if (whole === '%%') return '%';
      if (key !== undefined) {
        const named = operand instanceof Dict ? operand.get(key) : undefined;
        if (named === undefined) throw new Error(`the format's argument has no key ${repr(key)}`);
        queue.splice(0, 1, named);
      }
      const sizeIn = (given: string): number => (given === '*' ? requireInteger(next()) : Number(given));
      const sizes = [sizeIn(width), precision === undefined ? undefined : Math.max(0, sizeIn(precision))] as const;
      const [value, convert] = [next(), CONVERSIONS[type]];
      if (!(format instanceof Markup && convert)) return percentField(value, flags, ...sizes, type);
      return percentField(escapeHtml(type === 's' ? value : convert(value)), flags, ...sizes, 's');
    },
  );
  // Python takes whatever has items for a mapping, of which a format need use nothing.
  const mayBeUnused = Array.isArray(operand) || [Dict, Range, Undefined].some((type) => operand instanceof type);
  if (queue.length > 0 && !mayBeUnused) throw new Error('the format has too many arguments');
  return markedAs(format, text);
}

const SPECIFICATION = /^(?:(.)?([<>=^]))?([-+ ])?(#)?(0)?(\d*)([,_])?(?:\.(\d+))?([a-zA-Z%]?)$/su;

/** Python's `format(value, specification)`. */
export function formatValue(value: Value, specification: string): string {
  if (specification === '') return str(value);
  const refuse = (): never => misuse(`the format ${repr(specification)} does not take this`, value);
  const [, fill, align, sign, alternate, zero, width, grouping, precision, type = ''] =
    SPECIFICATION.exec(specification) ?? refuse();
  const text = asText(value);
  const layout: Layout = {
    width: Number(width),
    fill: fill ?? zero ?? ' ',
    align: align ?? (text === undefined ? (zero ? '=' : '>') : '<'),
    sign: sign === '-' ? '' : (sign ?? ''),
    alternate: alternate !== undefined,
    grouping,
    precision: precision === undefined ? undefined : Number(precision),
    type,
  };
  if (text !== undefined) {
    if (sign || alternate || grouping || align === '=' || !'s'.includes(type)) refuse();
    return aligned(substring(text, 0, layout.precision), layout);
  }
  const number = asNumber(value) ?? refuse();
  if (/[eEfFgG%]/.test(type) || (type === '' && typeof number === 'number'))
    return formatNumber(Number(number), layout);
  if (typeof number === 'number' || precision !== undefined) refuse();
  if (type === 'c' && !(sign || alternate || grouping)) return aligned(character(number), layout);
  const radix = RADIXES[type || 'd'];
  if (!radix || (grouping === ',' && radix !== 10)) refuse();
  return formatNumber(number, { ...layout, type: type || 'd' });
}
