// Python's `str` and `repr`, and the way between values and JSON.
import { type ExactJson, ExactNumber } from '../../json/spelling.js';
import { writeExact } from '../../json/write.js';
import { refuse, requireAtMost, TEMPLATE_LIMITS } from '../limits.js';
import * as py from './values.js';

const ESCAPES: Readonly<Record<string, string>> = { '\\': '\\\\', '\n': '\\n', '\r': '\\r', '\t': '\\t' };

function escapeCodePoint(character: string): string {
  const hex = (character.codePointAt(0) as number).toString(16);
  const [letter, width] = hex.length <= 2 ? ['x', 2] : hex.length <= 4 ? ['u', 4] : ['U', 8];
  return ESCAPES[character] ?? `\\${letter}${hex.padStart(width, '0')}`;
}

function quote(text: string): string {
  const escaped = text.replace(/\\|(?! )[\p{C}\p{Z}]/gu, escapeCodePoint);
  return text.includes("'") && !text.includes('"') ? `"${escaped}"` : `'${escaped.replaceAll("'", "\\'")}'`;
}

export function repr(value: py.Value): string {
  const [type, held, items] = [py.typeOf(value), value.value, py.asItems(value)];
  if (typeof held === 'string') return type === 'str' ? quote(held) : `${type}(${quote(held)})`;
  if (typeof held === 'number') return writeExact(toJson(value)).replace('Infinity', 'inf').replace('NaN', 'nan');
  if (typeof held === 'boolean') return held ? 'True' : 'False';
  if (held === undefined) return type === 'NoneType' ? 'None' : type;
  if (held instanceof Map && type !== 'LoopContext') {
    const members = [...held].map(([key, item]) => `${repr(py.wrap(key))}: ${repr(item)}`).join(', ');
    return type === 'dict' ? `{${members}}` : `<${type} {${members}}>`;
  }
  const listed = items?.map(repr).join(', ') ?? refuse(`printing a ${type}`);
  if (type === 'tuple') return `(${listed}${items?.length === 1 ? ',' : ''})`;
  if (type === 'range') return value.label ?? refuse('printing a slice of a range');
  return type === 'list' ? `[${listed}]` : `${type}([${listed}])`;
}

export const str = (value: py.Value): string => py.asText(value) ?? (py.isUndefined(value) ? '' : repr(value));

const ENTITIES: Readonly<Record<string, string>> = { '&': 'amp', '<': 'lt', '>': 'gt', "'": '#39', '"': '#34' };

export const escapeHtml = (value: py.Value): string =>
  value.kind === 'Markup' ? str(value) : str(value).replace(/[&<>'"]/g, (sign) => `&${ENTITIES[sign]};`);

export function fromJson(json: ExactJson): py.Value {
  if (Array.isArray(json)) return py.list(json.map(fromJson));
  if (json instanceof Map) return py.dict(new Map([...json].map(([key, item]) => [key, fromJson(item)])));
  if (!(json instanceof ExactNumber)) return py.wrap(json);
  if (json.isFloat) return py.float(Number(json.text));
  requireAtMost(json.text.length, TEMPLATE_LIMITS.digits, 'digits');
  return py.wrap(BigInt(json.text));
}

/** `order` arranges each dictionary's keys. */
export function toJson(value: py.Value, order = (keys: py.Key[]): py.Key[] => keys): ExactJson {
  const [held, members] = [value.value, py.asDict(value)];
  if (typeof held === 'string' || typeof held === 'boolean') return held;
  if (value.type === 'NullValue') return null;
  if (value.type === 'FloatValue') return new ExactNumber(Object.is(held, -0) ? '-0.0' : Number(held).toExponential());
  if (typeof held === 'number') return new ExactNumber(String(value.exact ?? held));
  const convert = (item?: py.Value): ExactJson => toJson(item as py.Value, order);
  if (members) return new Map(order([...members.keys()]).map((key) => [String(key), convert(members.get(key))]));
  return py.asSequence(value)?.map(convert) ?? py.misuse('this cannot be written as JSON', value);
}
