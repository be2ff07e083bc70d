import type { StepBytes } from '../../model/memory.js';

/** `--speculative-config`. Without it the model's MTP block drafts, if it has one. */
export interface SpeculationOptions {
  readonly method: 'mtp' | 'ngram' | 'none';
  /** A fixed number of drafts. Absent: as many as pay. */
  readonly drafts?: number | undefined;
  /** With more running sequences than this, nothing is drafted. */
  readonly mostSequences?: number | undefined;
  /** For `ngram`: how many of the last tokens must recur, and how many are compared. */
  readonly leastMatch?: number | undefined;
  readonly mostMatch?: number | undefined;
}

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
