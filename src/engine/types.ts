// What the engine offers to the layers above it. It knows tokens, never text.
import type { RankMemory } from '../worker/rank-types.js';
import type { Counters } from './counters.js';

export interface ProfileSettings {
  readonly folder: string;
  /** A profile skips this many steps, and ends by itself after `maxSteps` more. */
  readonly delaySteps: number;
  readonly maxSteps: number;
  readonly gzip: boolean;
}

export interface ProfilePlan extends ProfileSettings {
  /** This server's own, within `folder`. It exists only while a profile is recorded. */
  readonly partsFolder: string;
}

/** Records a trace of the scheduler's steps and each rank's operations. */
export interface EngineProfiler {
  start(): void;
  /** Gives the trace's path. */
  stop(): Promise<string>;
}

export interface EngineInfo {
  readonly device: 'cpu' | 'cuda';
  readonly ranks: number;
  readonly vocabularySize: number;
  readonly maxModelLen: number;
  readonly maxNumSeqs: number;
  readonly pageSize: number;
  readonly cachePages: number;
  /** The most drafts that a step verifies for a sequence. */
  readonly maxDrafts?: number | undefined;
  /** Device memory that each rank holds. */
  readonly rankMemory: readonly RankMemory[];
}

/** Values are already checked against their ranges, and ids against the vocabulary. */
export interface SamplingSettings {
  /** 0 is greedy. */
  readonly temperature: number;
  readonly topP: number;
  /** 0 is off. */
  readonly topK: number;
  readonly minP: number;
  readonly presencePenalty: number;
  readonly frequencyPenalty: number;
  readonly repetitionPenalty: number;
  readonly seed?: bigint | undefined;
  readonly logitBias?: ReadonlyMap<number, number> | undefined;
  readonly allowedTokens?: readonly number[] | undefined;
  /** The last token of each is banned whenever the output ends with the others. */
  readonly bannedSequences?: readonly (readonly number[])[] | undefined;
}

/** One prompt, continued `n` times. */
export interface GenerationRequest {
  readonly prompt: readonly number[];
  readonly n: number;
  /** May be 0, for the prompt's logprobs alone. The prompt plus this is at most the model length. */
  readonly maxTokens: number;
  /** Stop tokens are banned until this many are out. */
  readonly minTokens: number;
  /** Sampling one ends the sample; it is the last token reported. */
  readonly stopTokens: readonly number[];
  readonly sampling: SamplingSettings;
  /** How many alternatives to report with each generated token; absent reports no logprobs. */
  readonly logprobs?: number | undefined;
  /** Tokens to report at each generated position, whatever their rank. */
  readonly logprobTokenIds?: readonly number[] | undefined;
  /** As `logprobs`, for each prompt token after the first. */
  readonly promptLogprobs?: number | undefined;
  /** Lower runs sooner. */
  readonly priority?: number | undefined;
  readonly cacheSalt?: string | undefined;
  /** Given to the constraint factory, once for each sample. It must survive `structuredClone`. */
  readonly constraint?: unknown;
}

export interface Logprob {
  readonly token: number;
  /** May be -Infinity. */
  readonly logprob: number;
}

export interface TokenLogprobs extends Logprob {
  /** 1 for the best token. It is 0 for a generated token with no alternatives or `logprobTokenIds` to report. */
  readonly rank: number;
  /** Best first. */
  readonly top: readonly Logprob[];
  readonly logprobTokens: readonly Logprob[];
}

export type FinishReason = 'stop' | 'length' | 'abort';

/** Comes once for a prompt, when its prefill has ended, before any `TokensEvent` of its samples. */
export interface PromptEvent {
  readonly type: 'prompt';
  /** Among the generation's requests. */
  readonly index: number;
  readonly cachedTokens: number;
  /** For prompt tokens 1 and on, if asked for. */
  readonly logprobs?: Iterable<TokenLogprobs> | undefined;
}

/** What one sample gained: a step's tokens, or those of several steps if the reader lags. */
export interface TokensEvent {
  readonly type: 'tokens';
  /** Counted through all of the generation's requests. */
  readonly sample: number;
  readonly tokens: readonly number[];
  readonly logprobs?: readonly TokenLogprobs[] | undefined;
  /** Set on a sample's last event. */
  readonly finish?: 'stop' | 'length' | undefined;
}

/** Times are seconds of `process.uptime`, and absent until that has happened to any sample. */
export interface GenerationStats {
  readonly arrivedAt: number;
  startedAt?: number;
  firstTokenAt?: number;
  lastTokenAt?: number;
  preemptions: number;
  acceptedDrafts: number;
}

/** Iteration ends once every sample has, and throws if the request fails. Leaving it early cancels the request. */
export interface Generation extends AsyncIterable<PromptEvent | TokensEvent> {
  readonly stats: Readonly<GenerationStats>;
  /** Ends one sample, as when its text meets a stop string. No further event of it is delivered. */
  stop(sample: number): void;
  /** Ends every sample, and the iteration. Harmless after the end. */
  cancel(): void;
}

/** What happened since the last report. One follows every step, and every change in the gauges. */
export interface EngineReport extends Readonly<Counters> {
  readonly running: number;
  readonly waiting: number;
  /** From 0 to 1. */
  readonly cacheUsage: number;
  readonly hostUsage: number;
  readonly diskUsage: number;
  readonly steps: readonly { readonly tokens: number; readonly rankSeconds: readonly number[] }[];
  /** For each sequence whose drafts a step verified. */
  readonly drafts?: readonly { readonly checked: number; readonly accepted: number }[];
  readonly firstTokenSeconds: readonly number[];
  readonly interTokenSeconds: readonly number[];
  readonly finished: readonly FinishedRequest[];
}

export interface FinishedRequest {
  readonly promptTokens: number;
  readonly maxTokens: number;
  readonly samples: readonly { readonly reason: FinishReason | 'error'; readonly tokens: number }[];
  readonly queueSeconds: number;
  readonly prefillSeconds: number;
  readonly decodeSeconds: number;
}

/** `stalled`: a worker is stopped, or no step has ended for too long. While it is `restarting`, requests wait. */
export type EngineHealth = 'ready' | 'stalled' | 'restarting' | 'dead';

export interface Engine {
  readonly info: EngineInfo;
  /** Present if the config asked for one. */
  readonly profiler?: EngineProfiler | undefined;
  health(): EngineHealth;
  /**
   * Queues the requests at once. They are admitted, paused and failed together, and a list that they share is held once.
   * Throws `EngineDeadError`, `QueueFullError`, or `UserError` if one is out of range.
   */
  generate(...requests: GenerationRequest[]): Generation;
  resetPrefixCache(): Promise<void>;
  /** Fails what is still open, and resolves when every worker has gone. */
  close(): Promise<void>;
}

export interface EngineObserver {
  /** A line for the log. */
  notice(level: 'info' | 'warn', message: string): void;
  /** Bytes of weights, over all ranks. */
  loading(loadedBytes: number, totalBytes: number): void;
  report(report: EngineReport): void;
  /** Workers that failed are being started again. */
  restarting?(): void;
  /** They have loaded, perhaps with a smaller cache. */
  restarted?(info: EngineInfo): void;
  /** The engine will serve no more. Open requests have been failed. */
  died(error: Error): void;
}

export type Notify = EngineObserver['notice'];

/** Limits one sample's tokens, as a grammar does. Its masks are made while a step's forward pass runs. */
export interface Constraint {
  /** The next so many tokens are unconstrained. It is asked for no mask until near their end. */
  readonly freeTokens?: number;
  /**
   * Sets bit `id & 31` of word `id >> 5` for each token that may come next, or after that many of the drafts that
   * `lookAhead` was last given. False means that any may.
   */
  fillMask(mask: Int32Array, drafts?: number): boolean;
  /**
   * Works out the masks after each of these drafts, and says how many of them may come. It does not wait for `accept`.
   * Without a promise, drafts are verified under the present mask and count only while it stays the same.
   */
  lookAhead?(drafts: readonly number[]): Promise<number> | undefined;
  /** Given a promise, `fillMask` is not called until it resolves. A rejection fails the request. */
  accept(token: number): void | Promise<void>;
  dispose(): void;
}

/** A rejection, or a throw from the constraint, fails that request alone. `signal` tells that it has been cancelled. */
export type ConstraintFactory = (description: unknown, signal: AbortSignal) => Promise<Constraint>;

export interface ConstraintModule {
  /** A module whose default export is `(settings: unknown) => ConstraintFactory`. */
  readonly url: string;
  readonly settings: unknown;
}
