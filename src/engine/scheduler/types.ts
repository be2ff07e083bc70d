import type { ResultReader } from '../../channel/result-reader.js';
import type { StepLimits } from '../../model/limits.js';
import type { SpeculationSettings } from '../speculation/types.js';
import type { GenerationRequest } from '../types.js';
import type { OffloadSettings } from './offload/types.js';

export interface SchedulerSettings {
  readonly limits: StepLimits;
  readonly vocabularySize: number;
  readonly cachePages: number;
  readonly enablePrefixCaching: boolean;
  readonly schedulingPolicy: 'fcfs' | 'priority';
  /** The most prompt rows in a step that also has decodes. */
  readonly prefillShare: number;
  /** After waiting this many steps, a sequence goes ahead of every priority. */
  readonly patienceSteps: number;
  /** How many later arrivals may pass a sequence that waits for room in the cache. */
  readonly maxOvertakes: number;
  /** Seeds the requests that bring no seed. */
  readonly seed: bigint;
  readonly offload?: OffloadSettings | undefined;
  readonly publishesEvents?: boolean | undefined;
  readonly speculation?: SpeculationSettings | undefined;
}

/** A request with its prompt in the form that crosses threads cheaply. */
export interface ScheduledRequest extends Omit<GenerationRequest, 'prompt'> {
  readonly prompt: Int32Array;
}

export type Finish = 'stop' | 'length' | undefined;

/** Where the scheduler reports its events. A `ResultReader` is valid only during the call. */
export interface SchedulerSink {
  /** The request has been given its first rows. */
  started(request: number): void;
  /** The logprobs of the next prompt token. */
  promptLogprob(request: number, results: ResultReader, output: number): void;
  promptRead(request: number, cachedTokens: number): void;
  token(request: number, sample: number, finish: Finish, results: ResultReader, output: number): void;
  /** The sample ended without a token, as none was asked for. */
  empty(request: number, sample: number): void;
  /** One of its sequences has lost its pages to others. */
  preempted(request: number): void;
  /** A step verified this many drafts of one sequence, and the first `accepted` were right. */
  drafts(request: number, checked: number, accepted: number): void;
  failed(request: number, error: unknown): void;
}
