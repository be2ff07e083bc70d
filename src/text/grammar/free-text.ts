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

/**
 * Free text as a regular expression. Only the runs of characters that could spell a stop are searched for one. The rest
 * is a plain loop, which llguidance can see holds most of the vocabulary, without a walk over each token.
 */
export function expandText({ stops, end }: FreeText): Grammar {
  if (stops.length === 0) return ANY_TEXT;
  const [firsts, letters] = [firstCharactersOf(stops), charactersIn(stops.join(''))];
  const run = sequence(characters(firsts), repeated(characters(letters)));
  const harmless = all([run, holdingNone(stops)]);
  const body = repeated(either([characters(complement(firsts)), sequence(harmless, characters(complement(letters)))]));
  if (end === undefined) return sequence(body, optional(harmless));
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
}

/** Free text in which a trigger starts a part with a grammar of its own. */
export function dispatched({ triggers, loops, ends, excludes = [] }: Dispatch): Grammar {
  const stops = [...triggers.map(([trigger]) => trigger), ...ends.filter((end) => end !== undefined), ...excludes];
  const part = either(triggers.map(([trigger, rest]) => sequence(freeText(stops, trigger), rest)));
  const last = either(ends.map((end) => freeText(stops, end)));
  if (triggers.length === 0) return last;
  return loops
    ? sequence(repeated(part), last)
    : either([sequence(part, either(ends.map((end) => end ?? EMPTY))), last]);
}
