/** What the scheduler counts. Each name is also a field of `EngineReport`, and a Prometheus counter. */
export const ZERO_COUNTERS = {
  promptTokens: 0,
  generatedTokens: 0,
  preemptions: 0,
  /** Each failed its request. */
  nonFiniteOutputs: 0,
  prefixQueries: 0,
  prefixHits: 0,
  /** Restored from each tier. */
  hostTokens: 0,
  diskTokens: 0,
  offloadFailures: 0,
  /** Only where experts are offloaded. */
  expertChoices: 0,
  expertMisses: 0,
  expertSwaps: 0,
} as const;

export type Counters = Record<keyof typeof ZERO_COUNTERS, number>;
export const COUNTER_NAMES = Object.keys(ZERO_COUNTERS) as readonly (keyof Counters)[];
