import { escapeHtml, UNPRINTABLE } from '../python/print.js';
import * as strings from '../python/strings.js';
import {
  type Arguments,
  isTrue,
  iterate,
  Markup,
  requireInteger,
  requireText,
  Tuple,
  type Value,
} from '../python/values.js';
import { type Builtin, builtins, plain, positional, taking } from './signature.js';

type Method = Builtin<string>;

const optionalText = (value: Value): string | null => (value === null ? null : requireText(value));
const lengthOf = (text: string): number => strings.codePoints(text).length;

const stripping = (side: strings.Side): Method =>
  taking('chars?', (text, chars = null) => strings.strip(text, optionalText(chars), side));

const matching = (pattern: RegExp): Method => plain((text) => pattern.test(text));

function padding(shareBefore: (padding: number, width: number) => number): Method {
  return taking('width fillchar?', (text, width, fillchar = ' ') => {
    const [columns, fill] = [requireInteger(width), requireText(fillchar)];
    if (lengthOf(fill) !== 1) throw new Error('the fill must be one character');
    return strings.pad(text, columns, fill, (spare) => shareBefore(spare, columns));
  });
}

/** `search` is given the text from `start` up to `end`, or null if those cross, and that part's offset. */
function searching(search: (part: string | null, wanted: Value, offset: number) => Value): Method {
  return taking('sub start? end?', (text, wanted, start = null, end = null) => {
    if (start === null && end === null) return search(text, wanted, 0);
    const length = lengthOf(text);
    const place = (bound: number): number => (bound < 0 ? Math.max(0, length + bound) : bound);
    const [from, to] = [
      place(requireInteger(start ?? 0n)),
      Math.min(length, end === null ? length : place(requireInteger(end))),
    ];
    return search(from > to ? null : strings.substring(text, from, to), wanted, from);
  });
}

function finding(find: 'indexOf' | 'lastIndexOf', mustFind: boolean): Method {
  return searching((part, wanted, offset) => {
    const sub = requireText(wanted);
    const at = part?.[find](sub) ?? -1;
    if (at < 0 && mustFind) throw new Error('the substring is not found');
    return at < 0 ? -1n : BigInt(offset + lengthOf((part as string).slice(0, at)));
  });
}

function affixed(has: 'startsWith' | 'endsWith'): Method {
  return searching((part, wanted) =>
    (wanted instanceof Tuple ? wanted.items : [wanted]).some((affix) => {
      const text = requireText(affix);
      return part?.[has](text);
    }),
  );
}

function splitFromRight(text: string, separator: string | null, most: number): string[] {
  return strings
    .split(strings.reverse(text), separator && strings.reverse(separator), most)
    .map(strings.reverse)
    .reverse();
}

const splitting = (split: typeof splitFromRight): Method =>
  taking('sep? maxsplit?', (text, sep = null, most = -1n) => split(text, optionalText(sep), requireInteger(most)));

function partitioning(split: typeof splitFromRight, whole: (text: string) => string[]): Method {
  return taking('sep', (text, sep) => {
    const parts = split(text, requireText(sep), 1);
    return new Tuple(parts.length === 2 ? parts.toSpliced(1, 0, requireText(sep)) : whole(text));
  });
}

function expandTabs(text: string, size: number): string {
  let column = 0;
  const expanded = [...text].map((point) => {
    const width = point !== '\t' ? 1 : size > 0 ? size - (column % size) : 0;
    column = point === '\n' || point === '\r' ? 0 : column + width;
    return point === '\t' ? strings.repeat(' ', width) : point;
  });
  return expanded.join('');
}

export const STRING_METHODS = builtins<string>({
  capitalize: plain(strings.capitalize),
  casefold: plain((text) => text.toUpperCase().toLowerCase().replaceAll('ς', 'σ')),
  // Which side gets an odd space depends on the width.
  center: padding((spare, width) => (spare >> 1) + (spare & width & 1)),
  count: searching((part, wanted) => {
    const sub = requireText(wanted);
    return part === null ? 0n : BigInt(sub === '' ? lengthOf(part) + 1 : part.split(sub).length - 1);
  }),
  endswith: affixed('endsWith'),
  expandtabs: taking('tabsize?', (text, size = 8n) => expandTabs(text, requireInteger(size))),
  find: finding('indexOf', false),
  index: finding('indexOf', true),
  isalnum: matching(/^[\p{L}\p{N}]+$/u),
  isalpha: matching(/^\p{L}+$/u),
  isascii: matching(/^\p{ASCII}*$/u),
  isdecimal: matching(/^\p{Nd}+$/u),
  isdigit: matching(/^[\p{Nd}²³¹⁰⁴-⁹₀-₉①-⑨]+$/u),
  isidentifier: matching(/^[\p{XID_Start}_]\p{XID_Continue}*$/u),
  islower: plain(strings.isLower),
  isnumeric: matching(/^[\p{N}零一二三四五六七八九十百千万億]+$/u),
  isprintable: plain((text) => !UNPRINTABLE.test(text)),
  isspace: plain((text) => text !== '' && strings.strip(text) === ''),
  istitle: plain((text) => /\p{Cased}/u.test(text) && strings.title(text) === text),
  isupper: plain(strings.isUpper),
  join: taking('iterable', (text, items) => Array.from(iterate(items), requireText).join(text)),
  ljust: padding(() => 0),
  lower: plain((text) => text.toLowerCase()),
  lstrip: stripping('left'),
  partition: partitioning(strings.split, (text) => [text, '', '']),
  removeprefix: taking('prefix', (text, prefix) =>
    text.startsWith(requireText(prefix)) ? text.slice(requireText(prefix).length) : text,
  ),
  removesuffix: taking('suffix', (text, suffix) =>
    text.endsWith(requireText(suffix)) ? text.slice(0, text.length - requireText(suffix).length) : text,
  ),
  replace: taking('old new count?', (text, old, fresh, count = -1n) =>
    strings.replace(text, requireText(old), requireText(fresh), requireInteger(count)),
  ),
  rfind: finding('lastIndexOf', false),
  rindex: finding('lastIndexOf', true),
  rjust: padding((spare) => spare),
  rpartition: partitioning(splitFromRight, (text) => ['', '', text]),
  rsplit: splitting(splitFromRight),
  rstrip: stripping('right'),
  split: splitting(strings.split),
  splitlines: taking('keepends?', (text, keepEnds = false) => strings.splitLines(text, isTrue(keepEnds))),
  startswith: affixed('startsWith'),
  strip: stripping('both'),
  swapcase: plain((text) =>
    text.replace(/\p{Uppercase}+|\p{Lowercase}+/gu, (run) =>
      strings.isLower(run) ? run.toUpperCase() : run.toLowerCase(),
    ),
  ),
  title: plain(strings.title),
  upper: plain((text) => text.toUpperCase()),
  zfill: taking('width', (text, width) => {
    const sign = /^[-+]?/.exec(text)?.[0] ?? '';
    return sign + strings.pad(text.slice(sign.length), requireInteger(width) - sign.length, '0', (spare) => spare);
  }),
});

function marked(value: Value): Value {
  if (Array.isArray(value)) return value.map(marked);
  if (value instanceof Tuple) return new Tuple(value.items.map(marked));
  return typeof value === 'string' ? new Markup(value) : value;
}

/** What a method puts into marked text is escaped first. */
function escapedArguments(name: string, args: Arguments): Arguments {
  const [first = null, second] = args.positional;
  if (name === 'join' && second === undefined) return positional(Array.from(iterate(first), escapeHtml));
  const insertsSecond = ['replace', 'center', 'ljust', 'rjust'].includes(name) && second !== undefined;
  return insertsSecond ? positional(...args.positional.with(1, escapeHtml(second))) : args;
}

/** `name` is among `STRING_METHODS`. */
export function callStringMethod(text: string | Markup, name: string, args: Arguments): Value {
  const method = STRING_METHODS.get(name) as Method;
  return typeof text === 'string' ? method(text, args) : marked(method(text.text, escapedArguments(name, args)));
}
