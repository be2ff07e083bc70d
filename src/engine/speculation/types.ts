import type { StepBytes } from '../../model/memory.js';
import type { StepTimes } from '../../worker/rank-types.js';

export interface SpeculationSettings {
  readonly method: 'mtp' | 'ngram';
  readonly maxDrafts: number;
  /** False drafts `maxDrafts` wherever the step has room. */
  readonly adaptive: boolean;
  readonly maxSequences: number;
  readonly minNgram: number;
  readonly maxNgram: number;
  readonly bytes: StepBytes;
  /** Where they were measured, they take the place of an estimate from `bytes`. */
  readonly stepTimes?: readonly StepTimes[] | undefined;
  /** Of the routed experts, in host memory. */
  readonly offloadedShare?: number | undefined;
  readonly device: 'cpu' | 'cuda';
}

/** What is settled before the device is. */
export type SpeculationChoice = Omit<SpeculationSettings, 'device'>;
