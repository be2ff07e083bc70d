// The lexer makes new states for each character that it counts, and pauses whenever their tables grow. So a text starts
// under a form of its grammar that lacks every large `maxLength`, which allows the same while the text is shorter.

export interface EarlyForm {
  readonly lark: string;
  /** How long a text it holds for. */
  readonly bytes: number;
}

export const LARGE_LENGTH = 512;
/** Room to get round what a string excludes, such as an end marker. */
const SPARE_BYTES = 64;
/** It starts a comment, so a grammar stays one text. */
const EARLY = '// early: ';

export function withEarlyForm(lark: string, early: string, dropped: readonly number[]): string {
  const bytes = dropped.reduce((least, length) => Math.min(least, length)) - SPARE_BYTES;
  return `${EARLY}${JSON.stringify({ lark: early, bytes } satisfies EarlyForm)}\n${lark}`;
}

export const earlyFormOf = (lark: string): EarlyForm | undefined =>
  lark.startsWith(EARLY) ? JSON.parse(lark.slice(EARLY.length, lark.indexOf('\n'))) : undefined;
