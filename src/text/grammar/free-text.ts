import { charactersIn, complement, type Range } from './characters.js';
import {
  ANY_CHARACTER,
  ANY_TEXT,
  all,
  characters,
  EMPTY,
  either,
  type FreeText,
  freeText,
  type Grammar,
  not,
  optional,
  repeated,
  sequence,
} from './grammar.js';

export const firstCharactersOf = (stops: readonly string[]): Range[] =>
  charactersIn(stops.map(([first]) => first).join(''));

export const holdingNone = (stops: readonly string[]): Grammar => not(sequence(ANY_TEXT, either(stops), ANY_TEXT));

const TICK = '`';
const outside = (text: string): Grammar => characters(complement(charactersIn(text)));
const [IN_LINE, NO_TICK] = [outside('`\n'), outside(TICK)];

/** Code between one, two or three backticks, up to its end and then that. Only the last kind goes past its line. */
const CODE: readonly (readonly [start: Grammar, end: Grammar])[] = [
  [sequence(TICK, repeated(IN_LINE, 1)), either([TICK, '\n'])],
  [sequence('``', IN_LINE, repeated(sequence(optional(TICK), IN_LINE))), either(['``', '`\n', '\n'])],
  [sequence('```', repeated(TICK), NO_TICK, repeated(sequence(repeated(TICK, 0, 2), NO_TICK))), sequence('```')],
  [sequence(repeated(TICK, 1, 2)), sequence('\n')],
];
const CLOSED_CODE = either(CODE.map(([start, end]) => sequence(start, end)));
const OPEN_CODE = sequence(either(CODE.map(([start]) => start)), repeated(TICK, 0, 2));

/**
 * Free text as a regular expression. Only the runs of characters that could spell a stop are searched for one. The rest
 * is a plain loop, which llguidance can see holds most of the vocabulary, without a walk over each token.
 */
export function expandText({ stops, end, hasCode }: FreeText): Grammar {
  if (stops.length === 0) return ANY_TEXT;
  const [firsts, letters] = [firstCharactersOf(stops), charactersIn(stops.join(''))];
  const run = sequence(characters(firsts), repeated(characters(letters)));
  const harmless = all([run, holdingNone(stops)]);
  const other = (taken: readonly Range[]): Grammar =>
    hasCode
      ? either([characters(complement([...taken, ...charactersIn(TICK)])), CLOSED_CODE])
      : characters(complement(taken));
  // This allows nothing more. It shows that after the start of a stop, too, most tokens may come.
  const ends = stops.map((stop) => [...stop]).flatMap((stop) => [stop[0], stop.at(-1)]);
  const unfinished = sequence(characters(firsts), repeated(outside(ends.join('') + TICK)));
  const runs = stops.every((stop) => [...stop].length > 1) ? either([harmless, unfinished]) : harmless;
  const body = repeated(either([other(firsts), sequence(runs, other(letters))]));
  if (end === undefined) return sequence(body, optional(harmless), hasCode ? optional(OPEN_CODE) : '');
  const stopsEarlier = sequence(ANY_TEXT, either(stops), ANY_CHARACTER, ANY_TEXT);
  return sequence(body, all([run, sequence(ANY_TEXT, end), not(stopsEarlier)]));
}

export interface Dispatch {
  /** Each trigger, and what must follow it. */
  readonly triggers: readonly (readonly [trigger: string, rest: Grammar])[];
  /** Free text goes on after the first dispatch. */
  readonly loops: boolean;
  /** The text runs through one of these. `undefined` among them lets it end anywhere. */
  readonly ends: readonly (string | undefined)[];
  readonly excludes?: readonly string[];
  readonly hasCode?: boolean;
}

/** Free text in which a trigger starts a part with a grammar of its own. */
export function dispatched({ triggers, loops, ends, excludes = [], hasCode }: Dispatch): Grammar {
  const stops = [...triggers.map(([trigger]) => trigger), ...ends.filter((end) => end !== undefined), ...excludes];
  const textTo = (end: string | undefined): Grammar => ({ ...freeText(stops, end), hasCode });
  const part = either(triggers.map(([trigger, rest]) => sequence(textTo(trigger), rest)));
  const last = either(ends.map(textTo));
  if (triggers.length === 0) return last;
  return loops
    ? sequence(repeated(part), last)
    : either([sequence(part, either(ends.map((end) => end ?? EMPTY))), last]);
}
