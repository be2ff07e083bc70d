// What grouped-query attention reads and how it uses shared memory, at GLM-4.5's shapes on one of eight ranks.
import { describe, expect, test } from 'vitest';
import { decoding } from '../../support/attention/scene.js';
import { bankConflictRatio, countWork, trafficOf } from '../../support/emulator/counters.js';
import { NO_CUDA, openCuda, using } from '../../support/kernels.js';
import { type GqaCase, GqaProblem } from './gqa-problem.js';

const PAIR_BYTES = 512;

describe.skipIf(NO_CUDA || process.env.OCTAVO_TEST_GPU === 'real')('gqa_attention', () => {
  test.each<[string, Partial<GqaCase> & Pick<GqaCase, 'ranges'>, number]>([
    ["a decoding row's keys once for all 12 heads", { ranges: decoding(999), context: 131_072 }, 1000],
    ["a prompt's keys once for every five rows", { ranges: [[0, 60]] }, (12 * (5 + 60)) / 2],
  ])('reads %s', async (_, layout, keys) => {
    const problem = new GqaProblem({ heads: 12, pageSize: 64, ...layout });
    const { kernels } = await countWork(() => using(openCuda(), (device) => problem.run(device)));
    const cache = trafficOf(kernels, ({ size }) => size === 2 * problem.cache.length);
    expect(cache).toMatchObject({ bytesRead: keys * PAIR_BYTES, wideShare: 1, sectorEfficiency: 1 });
    expect(bankConflictRatio(kernels)).toBeLessThanOrEqual(1.25);
  });
});
