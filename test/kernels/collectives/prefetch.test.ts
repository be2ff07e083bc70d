import { beforeAll, describe, expect, test } from 'vitest';
import { sumOf } from '../../../src/bench/sum.js';
import { trafficOf } from '../../support/emulator/counters.js';
import { NO_COUNTERS } from '../../support/kernels.js';
import { runRanks } from '../../support/ranks.js';
import { CHECKED, GPUS } from './devices.js';
import { HEIGHTS, type PrefetchCase, type PrefetchOutcome, WIDTH } from './prefetch-cases.js';

const AMPLE = 1 << 20;
/** A row takes one byte more than in the file. */
const bytesOf = (height: number): number => height * (2 * WIDTH + 1);
/** The all-reduce reads its own norm's weights first. */
const SHORT = bytesOf(HEIGHTS.first[0]) + 4096 + 4 * WIDTH + 64;

const CASES = {
  push: { choice: { ...GPUS, allReduce: 'push', prefetchBytes: AMPLE }, rows: 3 },
  twoShot: { choice: { ...GPUS, allReduce: 'two-shot', prefetchBytes: AMPLE }, rows: 3 },
  short: { choice: { ...GPUS, prefetchBytes: SHORT }, rows: 1 },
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
  /** For each launch, the size of each matrix that it prefetched from, and how much. The norms' weights are smaller. */
  const prefetched = (name: keyof typeof CASES) =>
    outcome(name).launches.map(({ allocations }) =>
      allocations
        .flatMap(({ size, bytesPrefetched }) =>
          bytesPrefetched > 0 && size > 4 * WIDTH ? { size, bytesPrefetched } : [],
        )
        .sort((a, b) => a.size - b.size),
    );
  const whole = (height: number) => ({ size: bytesOf(height), bytesPrefetched: bytesOf(height) });

  test.each(['push', 'twoShot'] as const)('by %s prefetches the later weights in its own launch, once', (name) => {
    const heights = [...HEIGHTS.first, ...HEIGHTS.second].sort((a, b) => a - b);
    expect(prefetched(name)).toEqual([heights.map(whole), [], [], [], []]);
    expect(outcome(name).normed).toEqual(outcome('off').normed);
  });

  test('spends a short budget on the weights that are read first, and the next launches go on from there', () => {
    const [first, second] = HEIGHTS.first;
    const [reduction, matmul] = prefetched('short');
    expect(reduction).toEqual([whole(first), { size: bytesOf(second), bytesPrefetched: 4096 }]);
    expect(matmul).toEqual([{ size: bytesOf(second), bytesPrefetched: expect.any(Number) }]);
    const all = prefetched('short').flat();
    const ofSecond = all.filter(({ size }) => size === bytesOf(second));
    expect(sumOf(ofSecond, ({ bytesPrefetched }) => bytesPrefetched)).toBeLessThanOrEqual(bytesOf(second));
  });

  test.each(['off', 'prefill', 'sharedGpu'] as const)('prefetches nothing: %s', (name) => {
    const reductions = outcome(name).launches.filter(({ kernel }) => kernel.startsWith('all_reduce'));
    expect(reductions.length).toBeGreaterThanOrEqual(2);
    expect(trafficOf(reductions).bytesPrefetched).toBe(0);
  });
});
