import { isDeepStrictEqual } from 'node:util';
import { expect, test } from 'vitest';
import type { IndexerCase } from '../../support/attention/indexer-problem.js';
import { decoding } from '../../support/attention/scene.js';
import { FULL, NO_CUDA, openCpu, using } from '../../support/kernels.js';
import { runRanks } from '../../support/ranks.js';
import { type IndexerJob, problemOf } from './indexer-rank.js';

const batch = (rows: number): IndexerCase => ({
  ranges: decoding(...Array.from({ length: rows }, (_, row) => 300 + row)),
  heads: 4,
  topK: 16,
});
const PREFILLS: IndexerCase[] = [
  {
    ranges: [
      [300, 1],
      [2, 1],
      [100, 37],
    ],
    heads: 8,
    topK: 20,
    padding: 1,
  },
  // Most ranks find nothing to select.
  {
    ranges: [
      [200, 1],
      [0, 16],
    ],
    heads: 4,
    topK: 16,
  },
  ...(FULL ? [{ ranges: [[8200, 35]], heads: 32, topK: 2048, pageSize: 64 } as const] : []),
];

const backends = NO_CUDA ? (['cpu'] as const) : (['cpu', 'cuda'] as const);
const groups = backends.flatMap((backend) => (FULL ? [2, 3, 8] : [3]).map((size) => ({ backend, size })));

test.each(groups)(
  '$size $backend ranks share the scoring in prefill, and GPUs in a batch too',
  async ({ backend, size }) => {
    const [repeated, sharing] =
      backend === 'cuda' ? [batch(7), [...PREFILLS, batch(8), { ...batch(20), padding: 3 }]] : [batch(20), PREFILLS];
    const job: IndexerJob = { backend, shapes: [repeated, ...sharing] };
    const results = await runRanks<number[][][]>(
      size,
      new URL('./indexer-rank.ts', import.meta.url),
      'selectOnRank',
      job,
    );
    const alone = (shape: IndexerCase): number[][][] =>
      results.map((_, rank) => using(openCpu(), (device) => problemOf(shape, rank).run(device)));

    expect(results.map(([selections]) => selections)).toEqual(alone(repeated));

    for (const [index, shape] of sharing.entries()) {
      const shared = results[0]?.[index + 1] as number[][];
      for (const result of results) expect(result[index + 1]).toEqual(shared);
      const scored = alone(shape).map(
        (own) => own.filter((slots, row) => isDeepStrictEqual(slots, shared[row])).length,
      );
      expect(scored.reduce((sum, rows) => sum + rows)).toBe(shared.length);
      expect(Math.max(...scored)).toBeLessThanOrEqual(Math.ceil(shared.length / size) + 1);
    }
  },
);
