// Python's three ways of formatting: `%`, `str.format` and `strftime`.
import { refuse } from '../limits.js';
import { repr, str } from './print.js';
import * as py from './values.js';

/** `align` is `<`, `>` or `^`. */
export function pad(text: string, width: number, fill: string, align: string): string {
  const spare = Math.max(0, width - py.codePoints(text).length);
  const before = align === '<' ? 0 : align === '^' ? spare >> 1 : spare;
  return py.repeat(fill, before) + text + py.repeat(fill, spare - before);
}

/** Rounded exactly and with ties to even, whereas `toFixed` rounds them up. */
export function decimal(size: number, places: number, notation: 'standard' | 'scientific' = 'standard'): string {
  const digits = { minimumFractionDigits: places, maximumFractionDigits: places, useGrouping: false };
  const format = new Intl.NumberFormat('en-US', { ...digits, notation, roundingMode: 'halfEven' });
  const text = format.format(size.toExponential(100) as Intl.StringNumericLiteral);
  return text.replace(/E(-?)(\d+)/, (_, sign, power) => `e${sign || '+'}${power.padStart(2, '0')}`);
}

function digitsOf(value: py.Value, type: string, precision: number | undefined): string {
  const number = py.asNumber(value) ?? py.misuse(`the format ${type} does not take this`, value);
  const radix = { d: 10, x: 16, o: 8, b: 2 }[type];
  if (radix && value.type === 'FloatValue') py.misuse(`the format ${type} does not take this`, value);
  if (radix) return number.toString(radix).replace('-', '');
  const size = Math.abs(Number(number)) * (type === '%' ? 100 : 1);
  if (type === '') return repr(value.type === 'FloatValue' ? py.float(size) : py.wrap(number)).replace(/^-/, '');
  const digits = Number.isFinite(size) ? decimal(size, precision ?? 6, type === 'e' ? 'scientific' : 'standard') : '';
  return (digits || repr(py.float(size))) + (type === '%' ? type : '');
}

const SPECIFICATION = /^(?:(.)?([<>^]))?([-+ ])?(0)?(\d*)([,_])?(?:\.(\d+))?([sdxXobfFeE%]?)$/su;

/** `shown` is the format as the template wrote it. */
function formatValue(value: py.Value, specification: string, shown: string): string {
  if (specification === '') return str(value);
  const unknown = (): never => refuse(`the format ${shown}`);
  const [, fill, align, sign, zero, width, grouping, places, type = ''] =
    SPECIFICATION.exec(specification) ?? unknown();
  const [text, precision] = [py.asText(value), places === undefined ? undefined : Number(places)];
  if (text !== undefined && 's'.includes(type) && !sign && !grouping) {
    return pad([...text].slice(0, precision).join(''), Number(width), fill ?? zero ?? ' ', align ?? '<');
  }
  if ((grouping && (zero || /[xXob]/.test(type))) || (places && !/[fFeE%]/.test(type)) || Number(places) > 20)
    unknown();
  if (type === 's') py.misuse('the format s does not take this', value);
  const lower = digitsOf(value, type.toLowerCase(), precision);
  const cased = /[XFE]/.test(type) ? lower.toUpperCase() : lower;
  const digits = grouping ? cased.replace(/^\d+/, (whole) => whole.replace(/\B(?=(\d{3})+$)/g, grouping)) : cased;
  const isNegative = Number(value.value) < 0 || Object.is(py.asNumber(value), -0);
  const lead = isNegative ? '-' : (sign?.replace('-', '') ?? '');
  if (zero && !align) return lead + pad(digits, Number(width) - lead.length, '0', '>');
  return pad(lead + digits, Number(width), fill ?? zero ?? ' ', align ?? '>');
}

const formatText = (format: py.Value): string => (format.kind ? refuse('formatting a safe string') : str(format));
const converted = (value: py.Value, conversion: string): py.Value => py.wrap((conversion === 's' ? str : repr)(value));

const PERCENT = /%(?:\(([^)]*)\))?([-+ 0]*)(\d*)(?:\.(\d+))?(.?)/gs;

export function percentFormat(format: py.Value, operand: py.Value): string {
  const queue = py.typeOf(operand) === 'tuple' ? [...py.iterate(operand)] : [operand];
  const text = formatText(format).replace(PERCENT, (whole, key, flags, width, places, type) => {
    if (whole === '%%') return '%';
    if (!/[srdixXofFeE]/.test(type)) refuse(`the format ${whole}`);
    const value = key === undefined ? queue.shift() : py.dictOf(operand).get(key);
    if (!value) throw new Error(`the format has no argument for ${whole}`);
    const [left, precision] = [flags.includes('-') ? '<' : '', places ? `.${places}` : ''];
    if (/[sr]/.test(type)) return formatValue(converted(value, type), (left || '>') + width + precision, whole);
    const sign = ['+', ' '].find((flag) => flags.includes(flag)) ?? '';
    const layout = left + sign + (!left && flags.includes('0') ? '0' : '') + width + precision;
    const isCut = /[di]/.test(type) && value.type === 'FloatValue';
    return formatValue(
      isCut ? py.wrap(BigInt(Math.trunc(py.numberOf(value)))) : value,
      layout + type.replace('i', 'd'),
      whole,
    );
  });
  // Python takes whatever has items for a mapping, of which a format need use nothing.
  const isMapping = /^(dict|list|range|Undefined)$/.test(py.typeOf(operand));
  if (queue.length > 0 && !isMapping) throw new Error('the format has too many arguments');
  return text;
}

/** A doubled brace, a field, or any other braces. */
const FIELD = /\{\{|\}\}|\{(\w*)(?:!([sr]))?(?::([^{}]*))?\}|\{[^}]*\}?|\}/g;

export const formatMethod: py.Builtin = (format, positional, named) => {
  let automatic = 0;
  return formatText(format).replace(FIELD, (whole, name, conversion, specification = '') => {
    if (whole === '{{' || whole === '}}') return whole.charAt(0);
    if (name === undefined) refuse(`the format ${whole}`);
    const value = /^\d*$/.test(name) ? positional[name === '' ? automatic++ : Number(name)] : named.get(name);
    if (!value) throw new Error(`the format has no argument for ${whole}`);
    return formatValue(conversion ? converted(value, conversion) : value, specification, whole);
  });
};

/** In local time and the C locale. The library's follows the host's locale, and leaves most codes as they are. */
export function strftime(format: string, date: Date): string {
  const [year, month, day, hours] = [date.getFullYear(), date.getMonth(), date.getDate(), date.getHours()];
  const [A, B] = [date.toLocaleString('en-US', { weekday: 'long' }), date.toLocaleString('en-US', { month: 'long' })];
  const fields: Readonly<Record<string, string | number>> = {
    ...{ Y: year, y: year % 100, m: month + 1, d: day, A, a: A.slice(0, 3), B, b: B.slice(0, 3), '%': '%' },
    ...{ H: hours, I: hours % 12 || 12, M: date.getMinutes(), S: date.getSeconds(), p: hours < 12 ? 'AM' : 'PM' },
  };
  return format.replace(/%(-?)(.)/g, (whole, unpadded: string, code: string) => {
    if (code === 'F' || code === 'T') return strftime(code === 'F' ? '%Y-%m-%d' : '%H:%M:%S', date);
    const field = fields[code] ?? refuse(`the date format ${whole}`);
    return typeof field === 'string' ? field : String(field).padStart(unpadded ? 0 : 2, '0');
  });
}
