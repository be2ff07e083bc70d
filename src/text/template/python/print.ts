// Python's `str` and `repr`.
import { floatText } from './numbers.js';
import { asText, Dict, DictView, Markup, Namespace, Range, Tuple, Undefined, type Value } from './values.js';

const ESCAPES: Readonly<Record<string, string>> = { '\\': '\\\\', '\n': '\\n', '\r': '\\r', '\t': '\\t' };

function escapeCodePoint(character: string): string {
  const hex = (character.codePointAt(0) as number).toString(16);
  const [letter, width] = hex.length <= 2 ? ['x', 2] : hex.length <= 4 ? ['u', 4] : ['U', 8];
  return `\\${letter}${hex.padStart(width, '0')}`;
}

export const UNPRINTABLE = /(?! )[\p{C}\p{Z}]/u;
const NEEDS_ESCAPE = new RegExp(String.raw`\\|${UNPRINTABLE.source}`, 'gu');

function quote(text: string): string {
  const escaped = text.replace(NEEDS_ESCAPE, (character) => ESCAPES[character] ?? escapeCodePoint(character));
  return text.includes("'") && !text.includes('"') ? `"${escaped}"` : `'${escaped.replaceAll("'", "\\'")}'`;
}

const listed = (items: readonly Value[]): string => items.map(repr).join(', ');

export function repr(value: Value): string {
  if (typeof value === 'string') return quote(value);
  if (typeof value === 'bigint') return String(value);
  if (typeof value === 'number') return floatText(value);
  if (typeof value === 'boolean') return value ? 'True' : 'False';
  if (value === null) return 'None';
  if (Array.isArray(value)) return `[${listed(value)}]`;
  if (value instanceof Tuple) return `(${listed(value.items)}${value.items.length === 1 ? ',' : ''})`;
  if (value instanceof Dict)
    return `{${value
      .entries()
      .map((pair) => pair.map(repr).join(': '))
      .join(', ')}}`;
  if (value instanceof DictView) return `${value.type}([${listed(value.items)}])`;
  if (value instanceof Range)
    return `range(${value.start}, ${value.stop}${value.step === 1n ? '' : `, ${value.step}`})`;
  if (value instanceof Markup) return `Markup(${quote(value.text)})`;
  if (value instanceof Namespace) return `<Namespace ${repr(value.attributes)}>`;
  return value instanceof Undefined ? value.type : `<${value.type}>`;
}

export const str = (value: Value): string => asText(value) ?? (value instanceof Undefined ? '' : repr(value));

export const ascii = (value: Value): string => repr(value).replace(/\P{ASCII}/gu, escapeCodePoint);

const ENTITIES: Readonly<Record<string, string>> = {
  '&': '&amp;',
  '<': '&lt;',
  '>': '&gt;',
  "'": '&#39;',
  '"': '&#34;',
};

/** What is already marked is left as it is. */
export function escapeHtml(value: Value): string {
  return value instanceof Markup ? value.text : str(value).replace(/[&<>'"]/g, (sign) => ENTITIES[sign] as string);
}
