// Turns a request's sampling settings into the outputs of a step.
import {
  type BanRule,
  type Bans,
  encodeBans,
  encodeEdits,
  encodeMask,
  type OutputSettings,
  plainOutput,
} from '../../channel/step-writer.js';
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

/** The prompts of a batch share their lists, and so share what is made of them. */
function onceForEach<List extends object, Made>(
  make: (list: List, vocabularySize: number) => Made,
): (list: List, vocabularySize: number) => Made {
  const made = new WeakMap<List, Made>();
  return (list, vocabularySize) => {
    if (!made.has(list)) made.set(list, make(list, vocabularySize));
    return made.get(list) as Made;
  };
}

type TokenList = readonly number[];

const banRules = (sequences: readonly TokenList[] = []): BanRule[] =>
  sequences
    .filter((tokens) => tokens.length > 0)
    .map((tokens) => ({ token: tokens.at(-1) as number, phrase: tokens.slice(0, -1) }));

const setOf = onceForEach((tokens: TokenList) => new Set(tokens));
const allowedMaskOf = onceForEach<TokenList, Int32Array>(encodeMask);
const editsOf = onceForEach(encodeEdits);
const bansOf = onceForEach((sequences: readonly TokenList[]) => encodeBans(banRules(sequences)));

/** What is the same in all of a request's outputs is encoded once. An output that it returns holds until the next. */
export class RequestSampling {
  readonly stopTokens: ReadonlySet<number>;
  private readonly draw: OutputSettings;
  private readonly score: OutputSettings;
  private readonly allowed: Int32Array | undefined;
  private readonly bans: Bans | undefined;
  /** With the stop tokens, for as long as `minTokens` may not be out. Made late, since it is each prompt's own. */
  private earlyBans: Bans | undefined;

  constructor(
    private readonly spec: ScheduledRequest,
    vocabularySize: number,
  ) {
    const { sampling } = spec;
    this.stopTokens = setOf(spec.stopTokens, vocabularySize);
    this.allowed = sampling.allowedTokens && allowedMaskOf(sampling.allowedTokens, vocabularySize);
    this.bans = sampling.bannedSequences && bansOf(sampling.bannedSequences, vocabularySize);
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
      edits: sampling.logitBias?.size ? editsOf(sampling.logitBias, vocabularySize) : undefined,
      probes: spec.probeTokens?.length ? Int32Array.from(spec.probeTokens) : undefined,
      topCount: Math.min(spec.logprobs ?? 0, vocabularySize),
    });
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
    draw.bans = sequence.generated + sequence.pending < this.spec.minTokens ? this.bansWithStops() : this.bans;
    return draw;
  }

  private bansWithStops(): Bans | undefined {
    const { prompt, minTokens, maxTokens, stopTokens, sampling } = this.spec;
    const until = prompt.length + Math.min(minTokens, maxTokens);
    this.earlyBans ??= encodeBans([
      ...banRules(sampling.bannedSequences),
      ...stopTokens.map((token) => ({ token, phrase: [], until })),
    ]);
    return this.earlyBans;
  }

  /** The draw that follows `drafts` of the sequence's drafts. Call `drawOf` first: unless they are foreseen, its mask stays. */
  drawAfterDrafts(sequence: Sequence, drafts: number, scratchMask: Int32Array): OutputSettings {
    if (sequence.drafts.foreseen) this.draw.mask = this.maskOf(sequence, scratchMask, drafts);
    return this.draw;
  }

  maskOf({ constraint }: Sequence, mask: Int32Array, drafts: number = 0): Int32Array | undefined {
    const { allowed } = this;
    if (!constraint?.fillMask(mask.fill(0), drafts)) return allowed;
    if (allowed) for (let at = 0; at < mask.length; at++) mask[at] = (mask[at] as number) & (allowed[at] as number);
    return mask;
  }
}
