import { beforeAll, describe, expect, test } from 'vitest';
import { NO_COUNTERS } from '../../support/kernels.js';
import { runRanks } from '../../support/ranks.js';
import { CHECKED, GPUS } from './devices.js';
import { HEIGHTS, type PrefetchCase, type PrefetchOutcome, WIDTH } from './prefetch-cases.js';

const AMPLE = 1 << 20;
/** A row takes one byte more than in the file. */
const bytesOf = (height: number): number => height * (2 * WIDTH + 1);
const SHORT = bytesOf(HEIGHTS.first[0]) + 4096;

const CASES = {
  push: { choice: { ...GPUS, allReduce: 'push', prefetchBytes: AMPLE }, rows: 3 },
  twoShot: { choice: { ...GPUS, allReduce: 'two-shot', prefetchBytes: AMPLE }, rows: 3 },
  short: { choice: { ...GPUS, prefetchBytes: SHORT }, rows: 3 },
  off: { choice: { ...GPUS, prefetchBytes: 0 }, rows: 3 },
  prefill: { choice: { ...GPUS, prefetchBytes: AMPLE }, rows: 257 },
  sharedGpu: { choice: { ...GPUS, gpus: 1, prefetchBytes: AMPLE }, rows: 3 },
} satisfies Record<string, PrefetchCase>;

describe.skipIf(NO_COUNTERS)('an all-reduce', () => {
  let outcomes: PrefetchOutcome[];
  beforeAll(async () => {
    const module = new URL('./prefetch-cases.ts', import.meta.url);
    const byRank = await runRanks<PrefetchOutcome[]>(3, module, 'prefetchOnRank', Object.values(CASES), {
      env: CHECKED,
    });
    outcomes = byRank[1] as PrefetchOutcome[];
  });
  const outcome = (name: keyof typeof CASES) => outcomes[Object.keys(CASES).indexOf(name)] as PrefetchOutcome;
  /** For each launch, the size of each allocation that it prefetched from, and how much. */
  const prefetched = (name: keyof typeof CASES) =>
    outcome(name).reductions.map(({ allocations }) =>
      allocations
        .flatMap(({ size, bytesPrefetched }) => (bytesPrefetched > 0 ? { size, bytesPrefetched } : []))
        .sort((a, b) => a.size - b.size),
    );
  const whole = (height: number) => ({ size: bytesOf(height), bytesPrefetched: bytesOf(height) });

  test.each(['push', 'twoShot'] as const)(
    'by %s prefetches the weights up to the next one, in its own launch',
    (name) => {
      expect(prefetched(name)).toEqual([HEIGHTS.first.map(whole), HEIGHTS.second.map(whole)]);
      expect(outcome(name).normed).toEqual(outcome('off').normed);
    },
  );

  test('spends a short budget on the weights that are read first', () => {
    const [first, second] = HEIGHTS.first;
    expect(prefetched('short')[0]).toEqual([whole(first), { size: bytesOf(second), bytesPrefetched: 4096 }]);
  });

  test.each(['off', 'prefill', 'sharedGpu'] as const)('prefetches nothing: %s', (name) => {
    expect(outcome(name).reductions.length).toBeGreaterThanOrEqual(2);
    expect(prefetched(name).flat()).toEqual([]);
  });
});
