// A step as the scheduler writes it and the kernels read it, and the results that come back. Both are arrays of 32-bit
// words, and every `...At` is an offset in words. The build declares these structs and constants in C++ too.
import { wordEnum, wordStruct } from './words.js';

/** The step starts with this header. */
export const StepHeader = wordStruct({
  /** The size of the whole step. */
  words: 'i32',
  resultWords: 'i32',
  /** No row's position reaches this, nor any draft's. */
  longest: 'i32',
  rowCount: 'i32',
  /** StepRow[rowCount]. A sequence's rows are adjacent, with consecutive positions. */
  rowsAt: 'i32',
  /** There may be none, as in the middle of a long prompt. */
  outputCount: 'i32',
  outputsAt: 'i32',
  pageCount: 'i32',
  pagesAt: 'i32',
  draftCount: 'i32',
  draftsAt: 'i32',
  /** How many tokens each `StepDraft` gets; 0 if there are none. */
  draftPasses: 'i32',
  /** In the results: i32[draftPasses][draftCount]. */
  draftedAt: 'i32',
  /** i32[gatherCount], rising: the pages of a sharded cache that hold the keys of the rows from `gatheredFrom` on. */
  gatherCount: 'i32',
  gatherAt: 'i32',
  gatheredFrom: 'i32',
  /** StepRun[runCount], in the order of their rows. Only a model with recurrent state has any. */
  runCount: 'i32',
  runsAt: 'i32',
});

/** Stands for the token that an earlier step last sampled for the row's sequence, which the host may not have seen yet. */
export const LAST_SAMPLED = -1;
/**
 * `CARRIED - i` stands for token i of the sequence's `Carried`. The row's position is then only the most that it can be.
 * Where there is no such token, the row becomes padding, and its output is to be ignored.
 */
export const CARRIED = -2;

export const StepRow = wordStruct({
  token: 'i32',
  position: 'i32',
  /** A row of the page table. */
  sequence: 'i32',
  /** The token that follows, for the draft block; unused where the step samples it. */
  next: 'i32',
});

/** pageTable[sequence][index] = page. The table stays on the device, so a step carries only its changes. */
export const StepPage = wordStruct({ sequence: 'i32', index: 'i32', page: 'i32' });

/** The sequence's own state, as of the run's first position. At position 0 that is zeros. */
export const OWN_STATE = -1;
/** The same, as far as the sequence's last run committed it. The inputs from there on are replayed. */
export const PENDING_STATE = -2;

/** One sequence's rows, for the layers that have recurrent state. */
export const StepRun = wordStruct({
  firstRow: 'i32',
  rowCount: 'i32',
  /** Where it starts from: one of the two above, or a snapshot's slot. */
  source: 'i32',
  /**
   * The state cannot be rewound, so it takes in only the positions before this many rows past the first. Later ones may
   * yet be run again, as after a rejected draft, and their inputs are kept instead. It may be negative.
   */
  committedRows: 'i32',
  snapshotCount: 'i32',
  snapshotsAt: 'i32',
});

/** Asks for a copy of the state before `position`, a multiple of 16, if the run commits as far as that. */
export const StepSnapshot = wordStruct({ position: 'i32', slot: 'i32' });

/** A `StepRun` as `map_runs` lays it out, without padding. The state is at `from` before it, and at `commit` after. */
export const Run = wordStruct({
  firstRow: 'i32',
  rowCount: 'i32',
  sequence: 'i32',
  position: 'i32',
  from: 'i32',
  commit: 'i32',
  source: 'i32',
  snapshotCount: 'i32',
  snapshotsAt: 'i32',
});

export const SAMPLE = -1;
export const NO_MASK = -1;

/** A row whose next-token distribution is wanted. Several outputs may name one row. */
export const StepOutput = wordStruct({
  row: 'i32',
  /** `SAMPLE`, or a token whose logprob is wanted: then only `topCount` and the logprob tokens apply. */
  target: 'i32',
  /** Presence and frequency count positions from here on, repetition all. */
  promptLength: 'i32',
  /** A sample depends on the seed, the row's position and the logits, and on nothing else. */
  seedLow: 'u32',
  seedHigh: 'u32',
  /** 0 is greedy, with ties to the lowest id. */
  temperature: 'f32',
  /** These six are off at 1, 0, 0, 0, 0 and 1. */
  topP: 'f32',
  minP: 'f32',
  topK: 'i32',
  presencePenalty: 'f32',
  frequencyPenalty: 'f32',
  repetitionPenalty: 'f32',
  /** `NO_MASK`, or one bit a token (id & 31 of word id >> 5), set where the token is allowed. */
  maskAt: 'i32',
  logitBiasCount: 'i32',
  /** TokenValue[logitBiasCount] with distinct tokens, added to the logits; -infinity bans. */
  logitBiasAt: 'i32',
  banCount: 'i32',
  /** Ban[banCount], and then their phrases. */
  bansAt: 'i32',
  logprobTokenCount: 'i32',
  /** i32[logprobTokenCount]: tokens to report whatever their rank. */
  logprobTokensAt: 'i32',
  /** How many of the best tokens to report, ties to the lowest id; at most the vocabulary. */
  topCount: 'i32',
  /** In the results: TokenValue[topCount] in any order, then TokenValue[logprobTokenCount]. */
  reportAt: 'i32',
});

/**
 * Bans a token at the positions below `until`, where the output so far ends with the phrase. The device judges this, so
 * that the host can plan a sample before it knows the position or the tokens before it. `phraseAt` is from the first Ban.
 */
export const Ban = wordStruct({ token: 'i32', until: 'i32', phraseLength: 'i32', phraseAt: 'i32' });

/**
 * Asks the draft block or the lookup what follows a sequence's last accepted token. The sequence needs pages for
 * `draftPasses` positions past its last row. `masked` is whether the accepted output's mask holds for the drafts too.
 */
export const StepDraft = wordStruct({ firstOutput: 'i32', masked: 'i32' });

export const MAX_DRAFTS = 16;

/** What a `StepDraft` takes of a step's buffer, with the row and the output that the device writes after the step. */
export const DRAFT_WORDS = StepDraft.size + StepRow.size + StepOutput.size;

/** A row as `begin_step` lays it out for the other operations. */
export const Row = wordStruct({
  token: 'i32',
  /** -1 marks padding: a row past the step's last, or one for a draft that was not found. */
  position: 'i32',
  sequence: 'i32',
  /** page * page size + offset: this token's row in every cache. */
  slot: 'i32',
});

/**
 * What a step that drafts leaves on the device for a sequence's next rows, so that the host need not wait to learn it:
 * from `position` on, the token sampled at the last accepted row, then the new drafts.
 */
export const Carried = wordStruct({ position: 'i32', count: 'i32', tokens: { length: 1 + MAX_DRAFTS } });

export const TokenValue = wordStruct({ token: 'i32', value: 'f32' });

export const OutputStatus = wordEnum({ ok: 0, notFinite: 1, allMasked: 2 });

/** The results start with one of these for each output. */
export const OutputResult = wordStruct({
  /** A valid id whatever the status, since the next step may already be queued. */
  token: 'i32',
  logprob: 'f32',
  /** 1 + the number of tokens with a larger value; 0 for a sample with no top or logprob tokens. */
  rank: 'i32',
  status: { enum: 'OutputStatus' },
});

/** The results end with this many words for each output: the checksum of its hidden state. */
export const CHECKSUM_WORDS = 1;

export const NO_PIECE = -1;

/**
 * Copies a rank's page into a block of the host tier or, if it `loads`, out of one. With a `piece`, `page` is a snapshot's
 * slot, and the block is that piece of it. Any rank may mark it `failed`.
 */
export const PageCopy = wordStruct({ loads: 'i32', page: 'i32', piece: 'i32', block: 'i32', failed: 'i32' });
export const COPY_QUEUE_LENGTH = 1024;
