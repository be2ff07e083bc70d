// Sets of characters, as sorted ranges of code points that do not touch. Surrogates are no characters.

export type Range = readonly [first: number, last: number];

const LAST_CHARACTER = 0x10ffff;
const SURROGATES: Range = [0xd800, 0xdfff];

export function complement(ranges: readonly Range[]): Range[] {
  const gaps: Range[] = [];
  let next = 0;
  for (const [first, last] of [...ranges, SURROGATES].sort(([a], [b]) => a - b)) {
    if (first > next) gaps.push([next, first - 1]);
    next = Math.max(next, last + 1);
  }
  return next > LAST_CHARACTER ? gaps : [...gaps, [next, LAST_CHARACTER]];
}

/** Takes ranges in any order, which may overlap. */
export const union = (ranges: readonly Range[]): Range[] => complement(complement(ranges));

export const without = (ranges: readonly Range[], taken: readonly Range[]): Range[] =>
  complement([...complement(ranges), ...taken]);

export const codeOf = (character: string): number => character.codePointAt(0) as number;

export const charactersIn = (text: string): Range[] =>
  union([...new Set(text)].map((character) => [codeOf(character), codeOf(character)]));

export const includes = (ranges: readonly Range[], code: number): boolean =>
  ranges.some(([first, last]) => first <= code && code <= last);

export const ALL_CHARACTERS: readonly Range[] = complement([]);
