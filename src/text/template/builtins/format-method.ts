// `str.format`.
import { CONVERSIONS, formatValue } from '../python/format.js';
import { escapeHtml } from '../python/print.js';
import { type Arguments, Markup, markedAs, requireText, type Value } from '../python/values.js';

/** A doubled brace, a field, whose specification may hold fields itself, or a stray brace. */
const FIELD = /\{\{|\}\}|\{([^{}!:.[]*)((?:\.\w+|\[[^\]]+\])*)(?:!([sra]))?(?::((?:[^{}]|\{[^{}]*\})*))?\}|[{}]/g;
const STEP = /\.(\w+)|\[([^\]]+)\]/g;

export interface Lookup {
  attribute(object: Value, name: string): Value;
  item(object: Value, key: Value): Value;
}

export function formatMethod(format: string | Markup, { positional, named }: Arguments, lookup: Lookup): Value {
  let automatic = 0;
  const argumentOf = (name: string, path: string): Value => {
    let value = /^\d*$/.test(name) ? positional[name === '' ? automatic++ : Number(name)] : named.get(name);
    if (value === undefined) throw new Error(`the format has no argument for {${name}}`);
    for (const [, attribute, key = ''] of path.matchAll(STEP)) {
      value = attribute
        ? lookup.attribute(value, attribute)
        : lookup.item(value, /^\d+$/.test(key) ? BigInt(key) : key);
    }
    return value;
  };
  const expand = (text: string): string =>
    text.replace(FIELD, (whole, name: string | undefined, path: string, conversion = '', specification = '') => {
      if (whole.length === 1) throw new Error(`the format has a stray ${whole}`);
      if (name === undefined) return whole.charAt(0);
      const argument = argumentOf(name, path);
      const value = CONVERSIONS[conversion]?.(argument) ?? argument;
      const field = formatValue(value, expand(specification));
      return format instanceof Markup ? escapeHtml(markedAs(value, field)) : field;
    });
  return markedAs(format, expand(requireText(format)));
}
