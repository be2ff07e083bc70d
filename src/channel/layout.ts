// The structs of kernels/step.h, as offsets and sizes in 32-bit words.

export const StepHeader = {
  words: 0,
  resultWords: 1,
  longest: 2,
  rowCount: 3,
  rowsAt: 4,
  outputCount: 5,
  outputsAt: 6,
  pageCount: 7,
  pagesAt: 8,
  draftCount: 9,
  draftsAt: 10,
  draftPasses: 11,
  draftedAt: 12,
  size: 13,
} as const;

export const StepRow = { token: 0, position: 1, sequence: 2, next: 3, size: 4 } as const;

export const StepPage = { sequence: 0, index: 1, page: 2, size: 3 } as const;

export const StepOutput = {
  row: 0,
  target: 1,
  promptLength: 2,
  seedLow: 3,
  seedHigh: 4,
  temperature: 5,
  topP: 6,
  minP: 7,
  topK: 8,
  presencePenalty: 9,
  frequencyPenalty: 10,
  repetitionPenalty: 11,
  maskAt: 12,
  editCount: 13,
  editsAt: 14,
  banCount: 15,
  bansAt: 16,
  probeCount: 17,
  probesAt: 18,
  topCount: 19,
  reportAt: 20,
  size: 21,
} as const;

export const Ban = { token: 0, until: 1, phraseLength: 2, phraseAt: 3, size: 4 } as const;

export const StepDraft = { firstOutput: 0, masked: 1, size: 2 } as const;

export const MOST_DRAFTS = 16;

export const Carried = { position: 0, count: 1, tokens: 2, size: 3 + MOST_DRAFTS } as const;

/** What a `StepDraft` takes of a step's buffer, with the row and the output that the device writes for it. */
export const DRAFT_WORDS = StepDraft.size + StepRow.size + StepOutput.size;

export const TokenValue = { token: 0, value: 1, size: 2 } as const;

export const OutputResult = { token: 0, logprob: 1, rank: 2, status: 3, size: 4 } as const;

/** The results end with this many words for each output: the checksum of its hidden state. */
export const CHECKSUM_WORDS = 1;

export const OutputStatus = { ok: 0, notFinite: 1, allMasked: 2 } as const;

export const LAST_SAMPLED = -1;
export const CARRIED = -2;
export const SAMPLE = -1;
export const NO_MASK = -1;

/** How long the lookup's best match was, where it gave this in place of a draft: `no_match` in kernels/step.h. */
export function shortMatchOf(drafted: number): number {
  return -1 - drafted;
}

export function maskWords(vocabularySize: number): number {
  return Math.ceil(vocabularySize / 32);
}

/** The same words, seen as float32. */
export function asFloats(words: Int32Array): Float32Array {
  return new Float32Array(words.buffer, words.byteOffset, words.length);
}

/** The size of a step's results. */
export function resultWordsOf(step: Int32Array): number {
  return step[StepHeader.resultWords] as number;
}
