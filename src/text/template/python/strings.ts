// Python's strings: counted in code points, and with its own idea of blanks, line ends and case.
import { requireAtMost, TEMPLATE_LIMITS } from '../limits.js';

/** A character class. Unlike JavaScript's `\s`, it has U+001C to U+001F and U+0085, and lacks U+FEFF. */
export const SPACE: string = String.raw`[\t-\r\x1c- \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]`;

const IS_SPACE = new RegExp(SPACE);
const NOT_SPACES = new RegExp(`[^${SPACE.slice(1)}+`, 'g');
const LINE_END = new RegExp(`(\r\n|[\n-\r${String.fromCharCode(28, 29, 30)}\x85\u2028\u2029])`);
const SURROGATE = /[\ud800-\udfff]/;

export type Side = 'left' | 'right' | 'both';

/** Indexed by code point. Most text already is. */
export const codePoints = (text: string): string | string[] => (SURROGATE.test(text) ? [...text] : text);

export function substring(text: string, start: number, end?: number): string {
  const part = codePoints(text).slice(start, end);
  return typeof part === 'string' ? part : part.join('');
}

export function compareText(a: string, b: string): number {
  if (SURROGATE.test(a) || SURROGATE.test(b)) return Buffer.compare(Buffer.from(a), Buffer.from(b));
  return a < b ? -1 : Number(a > b);
}

export function repeat(text: string, times: number): string {
  if (times <= 0) return '';
  requireAtMost(text.length * times, TEMPLATE_LIMITS.repeated, 'repeated characters');
  return text.repeat(times);
}

/** `shareBefore` is how much of the padding goes before the text. */
export function pad(text: string, width: number, fill: string, shareBefore: (padding: number) => number): string {
  const padding = width - codePoints(text).length;
  if (padding <= 0) return text;
  const before = shareBefore(padding);
  return repeat(fill, before) + text + repeat(fill, padding - before);
}

/** With no `characters`, of blanks. */
export function strip(text: string, characters: string | null = null, side: Side = 'both'): string {
  const points = characters === null ? text : codePoints(text);
  const dropped = new Set(characters);
  const drops = (at: number): boolean =>
    characters === null ? IS_SPACE.test(points[at] as string) : dropped.has(points[at] as string);
  let [start, end] = [0, points.length];
  while (side !== 'right' && start < end && drops(start)) start++;
  while (side !== 'left' && start < end && drops(end - 1)) end--;
  return typeof points === 'string' ? points.slice(start, end) : points.slice(start, end).join('');
}

/** At most `most` times, if that is not negative. With no `separator`, at runs of blanks. */
export function split(text: string, separator: string | null, most: number): string[] {
  if (separator === '') throw new Error('the separator is empty');
  if (separator === null) {
    const words = [...text.matchAll(NOT_SPACES)];
    return words
      .slice(0, most < 0 ? undefined : most + 1)
      .map((word, n) => (n === most ? text.slice(word.index) : word[0]));
  }
  const parts = text.split(separator);
  return most < 0 || most >= parts.length ? parts : [...parts.slice(0, most), parts.slice(most).join(separator)];
}

export const reverse = (text: string): string => [...text].reverse().join('');

export function splitLines(text: string, keepEnds = false): string[] {
  const pieces = text.split(LINE_END);
  const lines: string[] = [];
  for (let at = 0; at + 1 < pieces.length; at += 2) lines.push(`${pieces[at]}${keepEnds ? pieces[at + 1] : ''}`);
  return pieces.at(-1) ? [...lines, pieces.at(-1) as string] : lines;
}

export function replace(text: string, old: string, replacement: string, most: number): string {
  if (old !== '') return split(text, old, most).join(replacement);
  return [...text, ''].map((point, at) => (most < 0 || at < most ? replacement : '') + point).join('');
}

/** A first letter that becomes several, as ß does, keeps only the first of them a capital. */
export function capitalize(text: string): string {
  const [first = ''] = text;
  const [capital = '', ...others] = first.toUpperCase();
  return capital + others.join('').toLowerCase() + text.toLowerCase().slice(first.toLowerCase().length);
}

export const title = (text: string): string => text.replace(/\p{Cased}+/gu, capitalize);
export const isLower = (text: string): boolean => /\p{Lowercase}/u.test(text) && !/[\p{Uppercase}\p{Lt}]/u.test(text);
export const isUpper = (text: string): boolean => /\p{Uppercase}/u.test(text) && !/[\p{Lowercase}\p{Lt}]/u.test(text);
