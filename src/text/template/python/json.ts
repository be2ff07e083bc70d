// Between JSON and a template's values.
import { type ExactJson, ExactNumber } from '../../json/spelling.js';
import { writeExact } from '../../json/write.js';
import { requireAtMost, TEMPLATE_LIMITS } from '../limits.js';
import { sorted } from './compare.js';
import { floatText } from './numbers.js';
import { asSequence, asText, Dict, misuse, Tuple, type Value } from './values.js';

export function fromJson(json: ExactJson): Value {
  if (Array.isArray(json)) return json.map(fromJson);
  if (json instanceof Map) return new Dict([...json].map(([key, item]) => [key, fromJson(item)]));
  if (!(json instanceof ExactNumber)) return json;
  if (json.isFloat) return Number(json.text);
  requireAtMost(json.text.length, TEMPLATE_LIMITS.digits, 'digits');
  return BigInt(json.text);
}

function keyText(key: Value): string {
  if (key instanceof Tuple) misuse('this cannot be a key in JSON', key);
  return asText(key) ?? writeExact(toJson(key, false));
}

export function toJson(value: Value, sortKeys: boolean): ExactJson {
  if (value === null || typeof value === 'boolean') return value;
  if (typeof value === 'number' && Number.isFinite(value)) return new ExactNumber(floatText(value));
  if (typeof value === 'number' || typeof value === 'bigint') return new ExactNumber(String(value));
  const convert = (item: Value): ExactJson => toJson(item, sortKeys);
  const items = asSequence(value);
  if (items) return items.map(convert);
  if (!(value instanceof Dict)) return asText(value) ?? misuse('this cannot be written as JSON', value);
  const entries = sortKeys ? sorted(value.entries(), ([key]) => key) : value.entries();
  return new Map(entries.map(([key, item]) => [keyText(key), convert(item)]));
}
