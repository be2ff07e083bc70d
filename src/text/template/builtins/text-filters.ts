import { parseJson } from '../../json/parse.js';
import { toExact } from '../../json/spelling.js';
import { writeExact } from '../../json/write.js';
import { ARITHMETIC } from '../python/arithmetic.js';
import { percentFormat } from '../python/format.js';
import { fromJson, toJson } from '../python/json.js';
import { escapeHtml, str } from '../python/print.js';
import { repeat, replace, SPACE, splitLines, substring } from '../python/strings.js';
import {
  asText,
  Dict,
  isTrue,
  Markup,
  markedAs,
  requireInteger,
  requireText,
  sizeOf,
  Tuple,
  unpack,
  type Value,
} from '../python/values.js';
import { type Builtin, plain, positional, taking } from './signature.js';
import { callStringMethod } from './string-methods.js';

const asString = (value: Value): string | Markup => (value instanceof Markup ? value : str(value));
const method = (value: Value, name: string, ...args: Value[]): Value =>
  callStringMethod(asString(value), name, positional(...args));

/** Spaces, or the text itself. */
const indentOf = (width: Value): string => asText(width) ?? repeat(' ', requireInteger(width));

/** Unlike the method, the filter starts a word only after a blank, a hyphen or an opening bracket. */
const WORD = new RegExp(`([^${SPACE.slice(1, -1)}\\-({[<])([^${SPACE.slice(1, -1)}\\-({[<]*)`, 'gu');

function indent(value: Value, width: Value = 4n, first: Value = false, blank: Value = false): Value {
  const margin = indentOf(width);
  const isIndented = (line: string, at: number): boolean => (at === 0 ? isTrue(first) : line !== '' || isTrue(blank));
  const lines = splitLines(`${requireText(value)}\n`);
  return markedAs(value, lines.map((line, at) => (isIndented(line, at) ? margin + line : line)).join('\n'));
}

function truncate(
  value: Value,
  length: Value = 255n,
  killWords: Value = false,
  end: Value = '...',
  leeway: Value = null,
): Value {
  const [most, spare] = [requireInteger(length), requireInteger(leeway ?? 5n)];
  const kept = most - (sizeOf(requireText(end)) as number);
  if (kept < 0 || spare < 0) throw new Error("truncate's length is less than its end's, or its leeway is negative");
  if ((sizeOf(value) ?? Infinity) <= most + spare) return value;
  const text = substring(requireText(value), 0, kept);
  const cut = isTrue(killWords) || !text.includes(' ') ? text : text.slice(0, text.lastIndexOf(' '));
  return ARITHMETIC['+'](markedAs(value, cut), end);
}

/** As transformers defines it: `json.dumps`, with nothing escaped for HTML. */
function tojson(
  value: Value,
  ensureAscii: Value = false,
  width: Value = null,
  separators: Value = null,
  sortKeys: Value = false,
): string {
  return writeExact(toJson(value, isTrue(sortKeys)), {
    ensureAscii: isTrue(ensureAscii),
    indent: width === null ? undefined : indentOf(width),
    separators: separators === null ? undefined : (unpack(separators, 2).map(requireText) as [string, string]),
  });
}

const escaping = plain((value) => new Markup(escapeHtml(value)));

export const TEXT_FILTERS: Readonly<Record<string, Builtin>> = {
  capitalize: plain((value) => method(value, 'capitalize')),
  center: taking('width?', (value, width = 80n) => method(value, 'center', width)),
  e: escaping,
  escape: escaping,
  forceescape: plain((value) => new Markup(escapeHtml(str(value)))),
  format: (value, args) => {
    if (args.named.size > 0 && args.positional.length > 0)
      throw new Error('format takes arguments by place or by name');
    return percentFormat(asString(value), args.named.size > 0 ? new Dict(args.named) : new Tuple(args.positional));
  },
  // Not Jinja's, but DeepSeek V3.2's template needs it.
  from_json: plain((value) => fromJson(toExact(parseJson(requireText(value))))),
  indent: taking('width? first? blank?', indent),
  lower: plain((value) => method(value, 'lower')),
  replace: taking('old new count?', (value, old, fresh, count = null) =>
    replace(str(value), str(old), str(fresh), requireInteger(count ?? -1n)),
  ),
  safe: plain((value) => new Markup(str(value))),
  string: plain(asString),
  title: plain((value) =>
    str(value).replace(WORD, (_, first: string, rest: string) => first.toUpperCase() + rest.toLowerCase()),
  ),
  tojson: taking('ensure_ascii? indent? separators? sort_keys?', tojson),
  trim: taking('chars?', (value, chars = null) => method(value, 'strip', chars)),
  truncate: taking('length? killwords? end? leeway?', truncate),
  upper: plain((value) => method(value, 'upper')),
  wordcount: plain((value) => BigInt(str(value).match(/[\p{L}\p{N}_]+/gu)?.length ?? 0)),
};
