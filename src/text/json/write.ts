import { type ExactJson, ExactNumber, toExact } from './spelling.js';

/** The arguments of Python's `json.dumps`, but `ensureAscii` is off by default, as it is in chat templates. */
export interface JsonStyle {
  readonly indent?: string | undefined;
  readonly separators?: readonly [item: string, key: string] | undefined;
  readonly ensureAscii?: boolean | undefined;
}

function pythonNumber(number: ExactNumber): string {
  const value = Number(number.text);
  if (!number.isFloat || !Number.isFinite(value)) return number.text;
  const [digits = '', power = ''] = value.toExponential().split('e');
  if (Number(power) < -4 || Number(power) >= 16) return `${digits}e${power[0]}${power.slice(1).padStart(2, '0')}`;
  if (Object.is(value, -0)) return '-0.0';
  return Number.isInteger(value) ? `${value}.0` : String(value);
}

function quote(text: string, ensureAscii: boolean | undefined): string {
  const escaped = (unit: string): string => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`;
  return ensureAscii ? JSON.stringify(text).replace(/[^ -~]/g, escaped) : JSON.stringify(text);
}

/** Writes what Python would, since that is what the models were trained on. */
export function writeExact(value: ExactJson, style: JsonStyle = {}, depth = 0): string {
  if (value instanceof ExactNumber) return pythonNumber(value);
  if (typeof value === 'string') return quote(value, style.ensureAscii);
  if (value === null || typeof value === 'boolean') return String(value);
  const { indent } = style;
  const [comma, colon] = style.separators ?? [indent === undefined ? ', ' : ',', ': '];
  const lineAt = (level: number): string => (indent === undefined ? '' : `\n${indent.repeat(level)}`);
  const gap = comma + lineAt(depth + 1);
  // `join` would copy the text again at each level.
  const enclose = (open: string, items: string[], close: string): string =>
    items.length === 0
      ? open + close
      : open + lineAt(depth + 1) + items.reduce((text, item) => text + gap + item) + lineAt(depth) + close;
  const write = (item: ExactJson): string => writeExact(item, style, depth + 1);
  if (Array.isArray(value)) return enclose('[', value.map(write), ']');
  const members = [...value].map(([key, item]) => write(key) + colon + write(item));
  return enclose('{', members, '}');
}

/** Keeps the key order and the numbers of whatever `parseJson` read. */
export function writeJson(value: unknown): string {
  return writeExact(toExact(value));
}
