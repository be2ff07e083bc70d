import { StepHeader, StepRun, StepSnapshot } from '../addon/schema/step.js';

export * from '../addon/schema/step.js';

/** How long the lookup's best match was, where it gave this in place of a draft: `no_match` in kernels/step.h. */
export function shortMatchOf(drafted: number): number {
  return -1 - drafted;
}

export function maskWords(vocabularySize: number): number {
  return Math.ceil(vocabularySize / 32);
}

/** The most that a step's runs take of it. No two write the same snapshot. */
export function runWords({
  sequences,
  recurrent,
}: {
  sequences: number;
  recurrent?: { snapshots: number } | undefined;
}): number {
  return recurrent ? sequences * StepRun.size + recurrent.snapshots * StepSnapshot.size : 0;
}

/** The same words, seen as float32. */
export function asFloats(words: Int32Array): Float32Array {
  return new Float32Array(words.buffer, words.byteOffset, words.length);
}

/** The size of a step's results. */
export function resultWordsOf(step: Int32Array): number {
  return step[StepHeader.resultWords] as number;
}
