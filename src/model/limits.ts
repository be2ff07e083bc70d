/** What a step may hold. The scheduler keeps within these, and the buffers are sized by them. */
export interface StepLimits {
  readonly rows: number;
  readonly outputs: number;
  readonly sequences: number;
  readonly stepWords: number;
  readonly resultWords: number;
  /** Under a sharded cache, each of its `dcp` ranks holds an equal part of every page. */
  readonly pageSize: number;
  readonly dcp: number;
  /** How many of those pages a step may gather; 0 without such a cache. */
  readonly gatheredPages: number;
  /** The longest sequence, in tokens. */
  readonly length: number;
  /** Present for a model with recurrent state. */
  readonly recurrent?: RecurrentLimits | undefined;
}

export interface RecurrentLimits {
  /** Slots for snapshots, beside the running sequences' own states. */
  readonly snapshots: number;
  /** The most that a sequence verifies in a step. */
  readonly drafts: number;
}
