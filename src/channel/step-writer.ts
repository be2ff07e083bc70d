import {
  asFloats,
  Ban,
  CHECKSUM_WORDS,
  DRAFT_WORDS,
  maskWords,
  NO_MASK,
  OutputResult,
  OWN_STATE,
  SAMPLE,
  StepDraft,
  StepHeader,
  StepOutput,
  StepPage,
  StepRow,
  StepRun,
  StepSnapshot,
  TokenValue,
} from './layout.js';

export interface StepCapacity {
  readonly rows: number;
  readonly outputs: number;
  readonly stepWords: number;
  readonly resultWords: number;
  readonly gatheredPages?: number;
  /** With this, each sequence's rows make a `StepRun`. */
  readonly recurrent?: object | undefined;
}

/** What a `StepRun` does with its sequence's state. */
export interface RunState {
  readonly source: number;
  readonly committedRows: number;
  readonly snapshots: readonly { readonly position: number; readonly slot: number }[];
}

/** A `Ban`. Without `until` it holds at every position. */
export interface BanRule {
  readonly token: number;
  readonly phrase: readonly number[];
  readonly until?: number | undefined;
}

export interface Bans {
  readonly count: number;
  readonly words: Int32Array;
}

/** What is wanted of a row's distribution: a `StepOutput`, with its lists in place of their offsets. */
export interface OutputSettings {
  target: number;
  promptLength: number;
  seedLow: number;
  seedHigh: number;
  temperature: number;
  topP: number;
  minP: number;
  topK: number;
  presencePenalty: number;
  frequencyPenalty: number;
  repetitionPenalty: number;
  /** From `encodeMask`. */
  mask: Int32Array | undefined;
  /** From `encodeLogitBias`. */
  logitBias: Int32Array | undefined;
  /** From `encodeBans`. */
  bans: Bans | undefined;
  logprobTokens: Int32Array | undefined;
  topCount: number;
}

export type Seed = Pick<OutputSettings, 'seedLow' | 'seedHigh'>;

/** A greedy sample with nothing to report. */
export function defaultOutput(): OutputSettings {
  return {
    target: SAMPLE,
    promptLength: 0,
    seedLow: 0,
    seedHigh: 0,
    temperature: 0,
    topP: 1,
    minP: 0,
    topK: 0,
    presencePenalty: 0,
    frequencyPenalty: 0,
    repetitionPenalty: 1,
    mask: undefined,
    logitBias: undefined,
    bans: undefined,
    logprobTokens: undefined,
    topCount: 0,
  };
}

export function encodeMask(allowed: Iterable<number>, vocabularySize: number): Int32Array {
  const mask = new Int32Array(maskWords(vocabularySize));
  for (const token of allowed) mask[token >> 5] = (mask[token >> 5] as number) | (1 << (token & 31));
  return mask;
}

export function encodeLogitBias(logitBias: ReadonlyMap<number, number>): Int32Array {
  const words = new Int32Array(logitBias.size * TokenValue.size);
  const floats = asFloats(words);
  let at = 0;
  for (const [token, value] of logitBias) {
    words[at + TokenValue.token] = token;
    floats[at + TokenValue.value] = value;
    at += TokenValue.size;
  }
  return words;
}

export function encodeBans(rules: readonly BanRule[]): Bans | undefined {
  if (rules.length === 0) return undefined;
  let phraseAt = rules.length * Ban.size;
  const words = new Int32Array(rules.reduce((length, { phrase }) => length + phrase.length, phraseAt));
  for (const [index, { token, phrase, until = 2 ** 31 - 1 }] of rules.entries()) {
    const at = index * Ban.size;
    words[at + Ban.token] = token;
    words[at + Ban.until] = until;
    words[at + Ban.phraseLength] = phrase.length;
    words[at + Ban.phraseAt] = phraseAt;
    words.set(phrase, phraseAt);
    phraseAt += phrase.length;
  }
  return { count: rules.length, words };
}

/** `laterMaskWords` is the size of a mask that `encodeMasks` may put in place of the output's own. */
export function stepWordsFor(
  { mask, logitBias, bans, logprobTokens }: OutputSettings,
  laterMaskWords: number = 0,
): number {
  const lists = (logitBias?.length ?? 0) + (bans?.words.length ?? 0) + (logprobTokens?.length ?? 0);
  return StepOutput.size + (laterMaskWords || (mask?.length ?? 0)) + lists;
}

export function resultWordsFor(output: OutputSettings): number {
  return OutputResult.size + CHECKSUM_WORDS + (output.topCount + (output.logprobTokens?.length ?? 0)) * TokenValue.size;
}

const NOT_GATHERED = { count: 0, at: 0, from: 0 };

/** Gathers one step after another, in any order of rows, pages and outputs, without allocating. */
export class StepWriter {
  rowCount = 0;
  outputCount = 0;
  /** What the step and its results may still grow by. */
  private freeStepWords = 0;
  private freeResultWords = 0;

  private readonly rows: Int32Array;
  private readonly pages: Int32Array;
  private readonly outputs: Int32Array;
  private readonly outputFloats: Float32Array;
  /** Masks, logit biases, bans and logprob token ids. They follow the header, so their offsets are known as they are added. */
  private readonly lists: Int32Array;
  private readonly drafts: Int32Array;
  private readonly runs: Int32Array;
  private runCount = 0;
  private draftCount = 0;
  private draftPasses = 0;
  private pageCount = 0;
  private listWords = 0;
  private reportWords = 0;
  private laterMaskWords = 0;
  private longest = 0;
  private gathered = NOT_GATHERED;

  constructor(private readonly capacity: StepCapacity) {
    this.rows = new Int32Array(capacity.rows * StepRow.size);
    this.pages = new Int32Array(capacity.stepWords);
    this.outputs = new Int32Array(capacity.outputs * StepOutput.size);
    this.outputFloats = asFloats(this.outputs);
    this.lists = new Int32Array(capacity.stepWords);
    this.drafts = new Int32Array(capacity.outputs * StepDraft.size);
    this.runs = new Int32Array(capacity.recurrent ? capacity.rows * StepRun.size : 0);
    this.clear();
  }

  /** Returns the row's index. `next` is the token that follows, where that is known. */
  addRow(token: number, position: number, sequence: number, next: number = 0): number {
    this.spend(StepRow.size, 0, this.rowCount < this.capacity.rows);
    const at = this.rowCount * StepRow.size;
    this.rows[at + StepRow.token] = token;
    this.rows[at + StepRow.position] = position;
    this.rows[at + StepRow.sequence] = sequence;
    this.rows[at + StepRow.next] = next;
    if (this.capacity.recurrent) this.extendRun(at > 0 && this.rows[at - StepRow.size + StepRow.sequence] === sequence);
    if (position >= this.longest) this.longest = position + 1;
    return this.rowCount++;
  }

  /** For the last row's run, once it is whole. By default it goes on from the sequence's own state, and commits all. */
  setRunState({ source, committedRows, snapshots }: RunState): void {
    this.spend(snapshots.length * StepSnapshot.size, 0, true);
    const at = (this.runCount - 1) * StepRun.size;
    this.runs[at + StepRun.source] = source;
    this.runs[at + StepRun.committedRows] = committedRows;
    this.runs[at + StepRun.snapshotCount] = snapshots.length;
    if (snapshots.length > 0)
      this.runs[at + StepRun.snapshotsAt] = this.addList(
        Int32Array.from(snapshots.flatMap(({ position, slot }) => [position, slot])),
      );
  }

  addPage(sequence: number, index: number, page: number): void {
    this.spend(StepPage.size, 0, true);
    const at = this.pageCount++ * StepPage.size;
    this.pages[at + StepPage.sequence] = sequence;
    this.pages[at + StepPage.index] = index;
    this.pages[at + StepPage.page] = page;
  }

  /** The rows from `from` on read these pages of a sharded cache from a workspace. Call it at most once a step. */
  gather(pages: Iterable<number>, from: number): void {
    const list = Int32Array.from(pages).sort();
    this.spend(list.length, 0, true);
    this.gathered = { count: list.length, at: this.addList(list), from };
  }

  /** Returns the output's index. */
  addOutput(row: number, output: OutputSettings, seed: Seed = output, laterMaskWords: number = 0): number {
    const resultWords = resultWordsFor(output);
    this.spend(stepWordsFor(output, laterMaskWords), resultWords, this.outputCount < this.capacity.outputs);
    const { outputs: words, outputFloats: floats } = this;
    const at = this.outputCount * StepOutput.size;
    words[at + StepOutput.row] = row;
    words[at + StepOutput.target] = output.target;
    words[at + StepOutput.promptLength] = output.promptLength;
    words[at + StepOutput.seedLow] = seed.seedLow;
    words[at + StepOutput.seedHigh] = seed.seedHigh;
    floats[at + StepOutput.temperature] = output.temperature;
    floats[at + StepOutput.topP] = output.topP;
    floats[at + StepOutput.minP] = output.minP;
    words[at + StepOutput.topK] = output.topK;
    floats[at + StepOutput.presencePenalty] = output.presencePenalty;
    floats[at + StepOutput.frequencyPenalty] = output.frequencyPenalty;
    floats[at + StepOutput.repetitionPenalty] = output.repetitionPenalty;
    words[at + StepOutput.maskAt] = output.mask && laterMaskWords === 0 ? this.addList(output.mask) : NO_MASK;
    words[at + StepOutput.logitBiasCount] = output.logitBias ? output.logitBias.length / TokenValue.size : 0;
    words[at + StepOutput.logitBiasAt] = output.logitBias ? this.addList(output.logitBias) : 0;
    words[at + StepOutput.banCount] = output.bans ? output.bans.count : 0;
    words[at + StepOutput.bansAt] = output.bans ? this.addList(output.bans.words) : 0;
    words[at + StepOutput.logprobTokenCount] = output.logprobTokens ? output.logprobTokens.length : 0;
    words[at + StepOutput.logprobTokensAt] = output.logprobTokens ? this.addList(output.logprobTokens) : 0;
    words[at + StepOutput.topCount] = output.topCount;
    words[at + StepOutput.reportAt] = this.reportWords;
    this.reportWords += resultWords - OutputResult.size - CHECKSUM_WORDS;
    this.laterMaskWords += laterMaskWords;
    return this.outputCount++;
  }

  /**
   * Asks for `passes` drafts after the sequence whose row and output were added last, where the last `checked` of those
   * hold earlier drafts. `passes` is the same throughout a step. Returns the draft's index.
   */
  addDraft(checked: number, passes: number, masked: boolean): number {
    this.spend(DRAFT_WORDS, passes, true);
    const at = this.draftCount * StepDraft.size;
    const position = this.rows[(this.rowCount - 1) * StepRow.size + StepRow.position] as number;
    this.drafts[at + StepDraft.firstOutput] = this.outputCount - 1 - checked;
    this.drafts[at + StepDraft.masked] = Number(masked);
    this.draftPasses = passes;
    this.longest = Math.max(this.longest, position + passes);
    return this.draftCount++;
  }

  /** Lays the step out at the start of `step`, returns its size in words, and starts on the next. */
  finish(step: Int32Array): number {
    const rowsAt = copyWords(this.lists, this.listWords, step, StepHeader.size);
    const pagesAt = copyWords(this.rows, this.rowCount * StepRow.size, step, rowsAt);
    const runsAt = copyWords(this.pages, this.pageCount * StepPage.size, step, pagesAt);
    const draftsAt = copyWords(this.runs, this.runCount * StepRun.size, step, runsAt);
    const outputsAt = copyWords(this.drafts, this.draftCount * StepDraft.size, step, draftsAt);
    const masksAt = copyWords(this.outputs, this.outputCount * StepOutput.size, step, outputsAt);
    const words = masksAt + this.laterMaskWords;
    const reportsAt = this.outputCount * OutputResult.size;
    for (let at = outputsAt + StepOutput.reportAt; at < masksAt; at += StepOutput.size)
      step[at] = (step[at] as number) + reportsAt;
    step[StepHeader.words] = words;
    const draftedWords = this.draftCount * this.draftPasses;
    step[StepHeader.resultWords] = reportsAt + this.reportWords + draftedWords + this.outputCount * CHECKSUM_WORDS;
    step[StepHeader.longest] = this.longest;
    step[StepHeader.rowCount] = this.rowCount;
    step[StepHeader.rowsAt] = rowsAt;
    step[StepHeader.outputCount] = this.outputCount;
    step[StepHeader.outputsAt] = outputsAt;
    step[StepHeader.pageCount] = this.pageCount;
    step[StepHeader.pagesAt] = pagesAt;
    step[StepHeader.draftCount] = this.draftCount;
    step[StepHeader.draftsAt] = draftsAt;
    step[StepHeader.draftPasses] = this.draftPasses;
    step[StepHeader.draftedAt] = reportsAt + this.reportWords;
    step[StepHeader.gatherCount] = this.gathered.count;
    step[StepHeader.gatherAt] = this.gathered.at;
    step[StepHeader.gatheredFrom] = this.gathered.from;
    step[StepHeader.runCount] = this.runCount;
    step[StepHeader.runsAt] = runsAt;
    this.clear();
    return words;
  }

  private extendRun(continues: boolean): void {
    const { runs } = this;
    if (!continues) this.spend(StepRun.size, 0, true);
    const at = (continues ? this.runCount - 1 : this.runCount++) * StepRun.size;
    if (!continues) {
      runs.fill(0, at, at + StepRun.size);
      runs[at + StepRun.firstRow] = this.rowCount;
      runs[at + StepRun.source] = OWN_STATE;
    }
    runs[at + StepRun.committedRows] = ++(runs[at + StepRun.rowCount] as number);
  }

  private clear(): void {
    this.runCount = 0;
    this.rowCount = 0;
    this.outputCount = 0;
    this.pageCount = 0;
    this.draftCount = 0;
    this.draftPasses = 0;
    this.listWords = 0;
    this.reportWords = 0;
    this.laterMaskWords = 0;
    this.longest = 0;
    this.gathered = NOT_GATHERED;
    this.freeStepWords = this.capacity.stepWords - StepHeader.size;
    this.freeResultWords = this.capacity.resultWords;
  }

  private spend(stepWords: number, resultWords: number, withinCount: boolean): void {
    if (!withinCount || stepWords > this.freeStepWords || resultWords > this.freeResultWords)
      throw new RangeError('a step outgrew its limits');
    this.freeStepWords -= stepWords;
    this.freeResultWords -= resultWords;
  }

  private addList(list: Int32Array): number {
    const at = StepHeader.size + this.listWords;
    this.lists.set(list, this.listWords);
    this.listWords += list.length;
    return at;
  }
}

/** Below this many words, a loop is quicker than making the view that `set` needs. */
const SHORT_COPY = 64;

function copyWords(source: Int32Array, count: number, target: Int32Array, at: number): number {
  if (count > SHORT_COPY) target.set(source.subarray(0, count), at);
  else for (let word = 0; word < count; word++) target[at + word] = source[word] as number;
  return at + count;
}
