// The steps that are estimated.
export interface Case {
  readonly name: string;
  readonly sequences: number;
  /** Of each sequence, which end at `context`. */
  readonly rows: number;
  readonly context: number;
  readonly drafts: number;
  /** What the step yields. */
  readonly tokens: number;
}

const CHUNK = 4096;

export const streams = (sequences: number, name: string = `streams-${sequences}`, context: number = 8192): Case => ({
  name,
  sequences,
  rows: 1,
  context,
  drafts: 0,
  tokens: sequences,
});

/** A chunk's time grows in line with its position, so the one in the middle stands for the prompt. */
const prefill = (name: string, length: number): Case => ({
  ...streams(1, name, (length + CHUNK) / 2),
  rows: CHUNK,
  tokens: CHUNK,
});

export const CASES: readonly Case[] = [
  streams(1, 'decode-8k'),
  streams(1, 'decode-64k', 65_536),
  streams(1, 'decode-200k', 200_000),
  { ...streams(1, 'mtp-8k'), rows: 4, drafts: 3, tokens: 2.8 },
  streams(32),
  prefill('prefill-8k', 8192),
  prefill('prefill-128k', 131_072),
];

export const isPrefill = ({ rows, drafts }: Case): boolean => rows > 1 + drafts;
