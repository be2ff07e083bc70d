import { STRING_FORMATS } from '../../json/formats.js';
import { parsePattern } from '../../json/pattern.js';
import { charactersIn, complement, includes, without } from '../characters.js';
import { LARGE_LENGTH } from '../early-form.js';
import {
  ANY_BYTES,
  ANY_CHARACTER,
  all,
  characters,
  either,
  type Grammar,
  mapChildren,
  never,
  not,
  repeated,
  sequence,
  sequenceOf,
} from '../grammar.js';
import { regexGrammar, searchGrammar } from '../syntax/regex.js';
import { type Branch, countsOf, hasKeyword, valuesOf } from './branches.js';

/** Whether some text matches a regular grammar. A model that began one with no match could never end it. */
export type HasMatch = (grammar: Grammar) => boolean;

const MUST_ESCAPE: readonly string[] = [
  ...Array.from({ length: 32 }, (_, code) => String.fromCharCode(code)),
  '"',
  '\\',
];
const ESCAPED = charactersIn(MUST_ESCAPE.join(''));
/** The lexer takes a state for each character that it counts, so a longer `maxLength` is left to the check at the end. */
const MAX_COUNTED: number = 1 << 15;
const HEX = '[0-9a-fA-F]';
/** A pair of surrogates is one character, and half of one is none. */
const ANY_JSON_CHARACTER = either([
  characters(complement(ESCAPED)),
  regexGrammar(
    String.raw`\\(["\\/bfnrt]|u([0-9a-ce-fA-CE-F]${HEX}{3}|[dD][0-7]${HEX}{2}|[dD][89abAB]${HEX}{2}\\u[dD][c-fC-F]${HEX}{2}))`,
  ),
]);

const escaped = (text: string): string => JSON.stringify(text).slice(1, -1);

function escapedGrammar(content: Grammar): Grammar {
  if (content === ANY_BYTES) return content;
  if (content.kind === 'literal') return sequence(escaped(content.text));
  if (content.kind !== 'characters') return mapChildren(content, escapedGrammar);
  const escapes = MUST_ESCAPE.filter((character) => includes(content.ranges, character.charCodeAt(0)));
  return either([characters(without(content.ranges, ESCAPED)), ...escapes.map(escaped)]);
}

/** The JSON strings whose content fits. Only where any character may stand can it be escaped in every way. */
export function quoted(content: Grammar): Grammar {
  if (content.kind === 'never') return content;
  if (content.kind === 'all') {
    return all(
      content.items.map((item) =>
        item.kind === 'not' ? not(sequence('"', escapedGrammar(item.item)), '"') : exactlyQuoted(item),
      ),
    );
  }
  const isFree = content.kind === 'repeat' && content.item === ANY_CHARACTER;
  return isFree ? sequence('"', { ...content, item: ANY_JSON_CHARACTER }, '"') : exactlyQuoted(content);
}

const exactlyQuoted = (content: Grammar): Grammar => sequence('"', escapedGrammar(content), '"');

function fixedLengthOf(grammar: Grammar): number {
  if (grammar.kind === 'literal') return [...grammar.text].length;
  if (grammar.kind === 'repeat' && grammar.min === grammar.max) return grammar.min * fixedLengthOf(grammar.item);
  return grammar.kind === 'characters' ? 1 : Number.NaN;
}

/** A pattern such as `^a[a-z]+$` takes the lengths into its one loop, which makes its masks many times quicker. */
function withLengths(pattern: Grammar, min: number, max: number): Grammar[] {
  const items = pattern.kind === 'sequence' ? pattern.items : [pattern];
  const [loop, other] = items.filter((item) => Number.isNaN(fixedLengthOf(item)));
  if (other || loop?.kind !== 'repeat' || loop.item.kind !== 'characters') {
    return [pattern, repeated(ANY_CHARACTER, min, max)];
  }
  const fixed = items.reduce((sum, item) => sum + (item === loop ? 0 : fixedLengthOf(item)), 0);
  const [loopMin, loopMax] = [Math.max(loop.min, min - fixed), Math.min(loop.max ?? max, max - fixed)];
  return loopMin > loopMax
    ? []
    : [sequenceOf(items.map((item) => (item === loop ? repeated(loop.item, loopMin, loopMax) : item)))];
}

const formatGrammars = new Map<RegExp, Grammar>();

function formatGrammar(format: RegExp): Grammar {
  if (!formatGrammars.has(format)) formatGrammars.set(format, searchGrammar(format));
  return formatGrammars.get(format) as Grammar;
}

/** The text of the strings that fit a branch, as a regular grammar. For an early form, `dropped` takes a large bound. */
export function stringContent(branch: Branch, hasMatch: HasMatch, dropped?: number[]): Grammar {
  const [min, limit] = countsOf(branch, 'Length');
  if (min > limit) return never('minLength is above maxLength');
  const [first, ...others] = [
    ...valuesOf(branch, 'pattern').map((pattern) => searchGrammar(parsePattern(pattern))),
    ...valuesOf(branch, 'format')
      .flatMap((name) => STRING_FORMATS.get(name) ?? [])
      .map(formatGrammar),
  ];
  // Beside a pattern, a bound can rule out a text's very first character.
  const isDropped = dropped && !first && limit >= LARGE_LENGTH && limit <= MAX_COUNTED;
  if (isDropped) dropped.push(limit);
  const max = isDropped || limit > MAX_COUNTED ? Number.POSITIVE_INFINITY : limit;
  const isBounded = min > 0 || Number.isFinite(max);
  const main = !first ? [repeated(ANY_CHARACTER, min, max)] : isBounded ? withLengths(first, min, max) : [first];
  const excluded = valuesOf(branch, 'excluded')
    .flat()
    .filter((value) => typeof value === 'string');
  const content = all([...main, ...others, ...(excluded.length > 0 ? [not(either(excluded))] : [])]);
  if (main.length > 0 && (content.kind !== 'all' || hasMatch(content))) return content;
  const keywords = (['pattern', 'format', 'minLength', 'maxLength'] as const).filter((key) => hasKeyword(branch, key));
  return never(`no string fits ${keywords.join(' and ')}`);
}
