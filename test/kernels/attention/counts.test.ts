// What the attention kernels read and how they use shared memory, at GLM-5's shapes on one of eight ranks.
import { describe, expect, test } from 'vitest';
import type { Device } from '../../../src/addon/types.js';
import { IndexerProblem } from '../../support/attention/indexer-problem.js';
import { MlaProblem } from '../../support/attention/mla-problem.js';
import { decoding } from '../../support/attention/scene.js';
import { bankConflictRatio, countWork, trafficOf } from '../../support/emulator/counters.js';
import { NO_COUNTERS, openCuda, using } from '../../support/kernels.js';

const TOP_K = 2048;
const [KEY_BYTES, INDEX_KEY_BYTES] = [1152, 256];
const [FP8_KEY_BYTES, FP8_INDEX_KEY_BYTES] = [656, 132];
const SPARSE = { topK: TOP_K, pageSize: 64 };
const GRAPH = { ...SPARSE, context: 202_752 };

async function count(problem: { readonly cache: Float32Array; run(device: Device): unknown }, valueBytes = 2) {
  const { kernels } = await countWork(() => using(openCuda(), (device) => problem.run(device)));
  return { kernels, cache: trafficOf(kernels, ({ size }) => size === Math.round(valueBytes * problem.cache.length)) };
}

describe.skipIf(NO_COUNTERS)('mla_attention', () => {
  test('reads the same bytes at 4K and 40K of context, in one launch and its merge', async () => {
    const at = (length: number) => count(new MlaProblem({ ...GRAPH, ranges: decoding(length - 1), heads: 8 }));
    const [short, long] = [await at(4096), await at(40_960)];
    expect(trafficOf(long.kernels).bytesRead).toBe(trafficOf(short.kernels).bytesRead);
    for (const { kernels, cache } of [short, long]) {
      expect(kernels).toHaveLength(2);
      expect(cache).toMatchObject({ distinctBytesRead: TOP_K * KEY_BYTES, wideShare: 1, sectorEfficiency: 1 });
      expect(bankConflictRatio(kernels)).toBeLessThanOrEqual(1.1);
    }
  });

  test.each([
    { step: 'decode', shape: { ...GRAPH, ranges: decoding(2999) } },
    { step: 'prefill', shape: { ...SPARSE, ranges: [[1000, 16] as const] } },
  ])('reads at most 0.6 of the bytes from an FP8 cache in $step', async ({ shape }) => {
    const halves = await count(new MlaProblem({ ...shape, heads: 8 }));
    const { kernels, cache } = await count(new MlaProblem({ ...shape, heads: 8, format: 'fp8' }), FP8_KEY_BYTES / 576);
    expect(kernels).toHaveLength(halves.kernels.length);
    expect(cache.bytesRead * KEY_BYTES).toBe(halves.cache.bytesRead * FP8_KEY_BYTES);
    expect(cache.bytesRead).toBeLessThanOrEqual(0.6 * halves.cache.bytesRead);
    expect(bankConflictRatio(kernels)).toBeLessThanOrEqual(1.1);
  });

  test('reads each selected key once for all heads and both matmuls', async () => {
    const { kernels, cache } = await count(new MlaProblem({ ...SPARSE, ranges: [[3000, 16]], heads: 8 }));
    expect(cache.bytesRead).toBe(16 * TOP_K * KEY_BYTES);
    expect(bankConflictRatio(kernels)).toBeLessThanOrEqual(1.1);
  });

  test('reads a dense prompt once for every three rows', async () => {
    const { kernels, cache } = await count(new MlaProblem({ ...SPARSE, ranges: [[0, 96]], heads: 8 }));
    const keysOfEveryThirdRow = (32 * (3 + 96)) / 2;
    expect(cache.bytesRead).toBe(keysOfEveryThirdRow * KEY_BYTES);
    expect(bankConflictRatio(kernels)).toBeLessThanOrEqual(1.1);
  });

  test("has no bank conflicts at DeepSeek's 16 heads either", async () => {
    const { kernels } = await count(
      new MlaProblem({ ranges: decoding(...new Array<number>(40).fill(300)), heads: 16 }),
    );
    expect(bankConflictRatio(kernels)).toBeLessThanOrEqual(1.1);
  });
});

describe.skipIf(NO_COUNTERS)('indexer_top_k', () => {
  test('reads each index key once, in two launches', async () => {
    const keys = 40_960;
    const { kernels, cache } = await count(
      new IndexerProblem({ ...GRAPH, ranges: decoding(keys - 1), heads: 32, values: 'reals' }),
    );
    expect(kernels).toHaveLength(2);
    expect(cache).toMatchObject({ bytesRead: keys * INDEX_KEY_BYTES, wideShare: 1, sectorEfficiency: 1 });
    for (const kernel of kernels) expect(bankConflictRatio([kernel]), kernel.kernel).toBeLessThanOrEqual(1.1);
  });

  test("takes two launches for 256 decoding rows, though planned for GLM-5's whole context", async () => {
    const ranges = decoding(...Array(256).fill(20));
    const { kernels } = await count(new IndexerProblem({ ranges, heads: 4, topK: 16, context: 202_752 }));
    expect(kernels.map(({ kernel }) => kernel)).toEqual(['indexer_scores_1', 'top_k_per_row']);
  });

  test('reads 132 bytes of each FP8 index key', async () => {
    const keys = 4096;
    const problem = new IndexerProblem({ ...GRAPH, ranges: decoding(keys - 1), heads: 32, format: 'fp8' });
    const { cache } = await count(problem, FP8_INDEX_KEY_BYTES / 128);
    expect(cache.distinctBytesRead).toBe(keys * FP8_INDEX_KEY_BYTES);
  });

  test('reads no key while the context is within top-k', async () => {
    const { cache } = await count(new IndexerProblem({ ...GRAPH, ranges: decoding(TOP_K - 1), heads: 32 }));
    expect(cache.bytesRead).toBe(0);
  });
});
