// Turns a request's sampling settings into the outputs of a step.
import { encodeEdits, encodeMask, type OutputSettings, plainOutput } from '../../channel/step-writer.js';
import type { Sequence } from './sequence.js';
import type { ScheduledRequest } from './types.js';

export interface Seed {
  readonly low: number;
  readonly high: number;
}

/** The `index`th value of the SplitMix64 stream that starts from `seed`. */
export function splitSeed(seed: bigint, index: number): bigint {
  let bits = BigInt.asUintN(64, seed + BigInt(index + 1) * 0x9e3779b97f4a7c15n);
  bits = BigInt.asUintN(64, (bits ^ (bits >> 30n)) * 0xbf58476d1ce4e5b9n);
  bits = BigInt.asUintN(64, (bits ^ (bits >> 27n)) * 0x94d049bb133111ebn);
  return bits ^ (bits >> 31n);
}

export function seedOfSample(requestSeed: bigint, sample: number): Seed {
  const bits = splitSeed(requestSeed, sample);
  return { low: Number(BigInt.asIntN(32, bits)), high: Number(BigInt.asIntN(32, bits >> 32n)) };
}

/** Edits, and the same as a step holds them. */
interface Edits {
  readonly values: ReadonlyMap<number, number>;
  readonly words: Int32Array | undefined;
}

function withBans(values: ReadonlyMap<number, number>, banned: Iterable<number>): Edits {
  const merged = new Map(values);
  for (const token of banned) merged.set(token, Number.NEGATIVE_INFINITY);
  return { values: merged, words: merged.size > 0 ? encodeEdits(merged) : undefined };
}

/** What is the same in all of a request's outputs is encoded once. An output that it returns holds until the next. */
export class RequestSampling {
  readonly stopTokens: ReadonlySet<number>;
  private readonly draw: OutputSettings;
  private readonly score: OutputSettings;
  private readonly allowed: Int32Array | undefined;
  private readonly edits: Edits;
  /** Until `minTokens` are out. */
  private readonly earlyEdits: Edits;
  private readonly phrases: readonly (readonly number[])[];

  constructor(
    private readonly spec: ScheduledRequest,
    vocabularySize: number,
  ) {
    const { sampling } = spec;
    const banned = sampling.bannedSequences ?? [];
    this.stopTokens = new Set(spec.stopTokens);
    this.phrases = banned.filter((phrase) => phrase.length > 1);
    this.allowed = sampling.allowedTokens && encodeMask(sampling.allowedTokens, vocabularySize);
    this.edits = withBans(sampling.logitBias ?? new Map(), banned.filter((phrase) => phrase.length === 1).flat());
    this.earlyEdits = spec.minTokens > 0 ? withBans(this.edits.values, spec.stopTokens) : this.edits;
    this.score = plainOutput();
    this.score.topCount = Math.min(spec.promptLogprobs ?? 0, vocabularySize);
    this.draw = Object.assign(plainOutput(), {
      promptLength: spec.prompt.length,
      temperature: sampling.temperature,
      topP: sampling.topP,
      minP: sampling.minP,
      topK: sampling.topK < vocabularySize ? sampling.topK : 0,
      presencePenalty: sampling.presencePenalty,
      frequencyPenalty: sampling.frequencyPenalty,
      repetitionPenalty: sampling.repetitionPenalty,
      probes: spec.probeTokens?.length ? Int32Array.from(spec.probeTokens) : undefined,
      topCount: Math.min(spec.logprobs ?? 0, vocabularySize),
    });
  }

  /** Whether a draw depends on the tokens drawn before it, in a way that only the host knows. */
  get readsOutput(): boolean {
    return this.phrases.length > 0;
  }

  scoreOf(target: number): OutputSettings {
    this.score.target = target;
    return this.score;
  }

  /** The next draw of a sequence. `scratchMask` receives its constraint's mask, and the constraint may throw. */
  drawOf(sequence: Sequence, scratchMask: Int32Array): OutputSettings {
    const { draw } = this;
    draw.seedLow = sequence.seed.low;
    draw.seedHigh = sequence.seed.high;
    draw.mask = this.maskOf(sequence, scratchMask);
    draw.edits = this.editsOf(sequence, 0).words;
    return draw;
  }

  /** The draw that follows `drafts` of the sequence's drafts. Call `drawOf` first: unless they are foreseen, its mask stays. */
  drawAfterDrafts(sequence: Sequence, drafts: number, scratchMask: Int32Array): OutputSettings {
    if (sequence.drafts.foreseen) this.draw.mask = this.maskOf(sequence, scratchMask, drafts);
    this.draw.edits = this.editsOf(sequence, drafts).words;
    return this.draw;
  }

  maskOf({ constraint }: Sequence, mask: Int32Array, drafts: number = 0): Int32Array | undefined {
    const { allowed } = this;
    if (!constraint?.fillMask(mask.fill(0), drafts)) return allowed;
    if (allowed) for (let at = 0; at < mask.length; at++) mask[at] = (mask[at] as number) & (allowed[at] as number);
    return mask;
  }

  private editsOf(sequence: Sequence, drafts: number): Edits {
    // By the time of its drafts, the step's own draw is among those pending.
    const before = sequence.generated + sequence.pending + Math.max(0, drafts - 1);
    const edits = before < this.spec.minTokens ? this.earlyEdits : this.edits;
    if (!this.readsOutput) return edits;
    const begun = this.phrases.filter((phrase) => endsWithAllButLast(sequence, drafts, phrase));
    if (begun.length === 0) return edits;
    return withBans(
      edits.values,
      begun.map((phrase) => phrase.at(-1) as number),
    );
  }
}

function endsWithAllButLast(sequence: Sequence, drafts: number, phrase: readonly number[]): boolean {
  const length = phrase.length - 1;
  if (length > sequence.generated + drafts) return false;
  for (let at = 0; at < length; at++) {
    const ahead = drafts - length + at;
    if ((ahead < 0 ? sequence.tokens[sequence.known + ahead] : sequence.drafts.tokens[ahead]) !== phrase[at])
      return false;
  }
  return true;
}
