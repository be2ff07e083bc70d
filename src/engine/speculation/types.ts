import type { StepBytes } from '../../model/memory.js';

export interface SpeculationSettings {
  readonly method: 'mtp' | 'ngram';
  readonly mostDrafts: number;
  /** False drafts `mostDrafts` wherever the step has room. */
  readonly adaptive: boolean;
  readonly mostSequences: number;
  readonly leastMatch: number;
  readonly mostMatch: number;
  readonly bytes: StepBytes;
  readonly device: 'cpu' | 'cuda';
}

/** What is settled before the device is. */
export type SpeculationChoice = Omit<SpeculationSettings, 'device'>;
