// Turns a request's sampling settings into the outputs of a step.
import {
  type BanRule,
  type Bans,
  defaultOutput,
  encodeBans,
  encodeLogitBias,
  encodeMask,
  type OutputSettings,
  type Seed,
} from '../../channel/step-writer.js';
import type { ScheduledRequest } from './types.js';

/** The `index`th value of the SplitMix64 stream that starts from `seed`. The constants are that generator's own. */
export function splitSeed(seed: bigint, index: number): bigint {
  let bits = BigInt.asUintN(64, seed + BigInt(index + 1) * 0x9e3779b97f4a7c15n);
  bits = BigInt.asUintN(64, (bits ^ (bits >> 30n)) * 0xbf58476d1ce4e5b9n);
  bits = BigInt.asUintN(64, (bits ^ (bits >> 27n)) * 0x94d049bb133111ebn);
  return bits ^ (bits >> 31n);
}

export function seedOfSample(requestSeed: bigint, sample: number): Seed {
  const bits = splitSeed(requestSeed, sample);
  return { seedLow: Number(BigInt.asIntN(32, bits)), seedHigh: Number(BigInt.asIntN(32, bits >> 32n)) };
}

/** The prompts of a batch share their lists, and so share what is made of them. */
function memoized<List extends object, Made>(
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

const setOf = memoized((tokens: TokenList) => new Set(tokens));
const allowedMaskOf = memoized<TokenList, Int32Array>(encodeMask);
const logitBiasOf = memoized(encodeLogitBias);
const bansOf = memoized((sequences: readonly TokenList[]) => encodeBans(banRules(sequences)));

/** What is the same in all of a request's outputs is encoded once. */
export class RequestSampling {
  readonly stopTokens: ReadonlySet<number>;
  readonly settings: Readonly<OutputSettings>;
  /** Of each prompt logprob. */
  readonly promptSettings: Readonly<OutputSettings>;
  /** With the stop tokens banned, until `minTokens` have been generated. Made lazily, since it is each prompt's own. */
  private earlySettings: Readonly<OutputSettings> | undefined;

  constructor(
    private readonly spec: ScheduledRequest,
    vocabularySize: number,
  ) {
    const { sampling } = spec;
    this.stopTokens = setOf(spec.stopTokens, vocabularySize);
    this.promptSettings = { ...defaultOutput(), topCount: Math.min(spec.promptLogprobs ?? 0, vocabularySize) };
    this.settings = Object.assign(defaultOutput(), {
      promptLength: spec.prompt.length,
      temperature: sampling.temperature,
      topP: sampling.topP,
      minP: sampling.minP,
      topK: sampling.topK < vocabularySize ? sampling.topK : 0,
      presencePenalty: sampling.presencePenalty,
      frequencyPenalty: sampling.frequencyPenalty,
      repetitionPenalty: sampling.repetitionPenalty,
      mask: sampling.allowedTokens && allowedMaskOf(sampling.allowedTokens, vocabularySize),
      bans: sampling.bannedSequences && bansOf(sampling.bannedSequences, vocabularySize),
      logitBias: sampling.logitBias?.size ? logitBiasOf(sampling.logitBias, vocabularySize) : undefined,
      logprobTokens: spec.logprobTokenIds?.length ? Int32Array.from(spec.logprobTokenIds) : undefined,
      topCount: Math.min(spec.logprobs ?? 0, vocabularySize),
    });
  }

  /** For the sample that follows so many generated tokens. */
  settingsAfter(generated: number): Readonly<OutputSettings> {
    if (generated >= this.spec.minTokens) return this.settings;
    this.earlySettings ??= { ...this.settings, bans: this.bansWithStops() };
    return this.earlySettings;
  }

  private bansWithStops(): Bans | undefined {
    const { prompt, minTokens, maxTokens, stopTokens, sampling } = this.spec;
    const until = prompt.length + Math.min(minTokens, maxTokens);
    return encodeBans([
      ...banRules(sampling.bannedSequences),
      ...stopTokens.map((token) => ({ token, phrase: [], until })),
    ]);
  }
}
