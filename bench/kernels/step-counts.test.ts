import { join } from 'node:path';
import { expect, test } from 'vitest';
import { FULL, NO_CUDA } from '../../test/support/kernels.js';
import { runRanks } from '../../test/support/ranks.js';
import { temporaryFolder } from '../../test/support/temporary.js';
import { RANKS, writeHeaders } from './rank-share.js';
import type { StepCounts } from './step-counts.js';

const COUNTING = new URL('./step-counts.ts', import.meta.url);

test.skipIf(NO_CUDA || process.env.OCTAVO_TEST_GPU === 'real').each(FULL ? [1, 8, 32] : [1])(
  'decoding %i rows of GLM-5 on eight ranks is one graph, with 15 kernels and 2 collectives in a layer',
  async (rows) => {
    const path = join(temporaryFolder(), 'headers.gguf');
    writeHeaders(path);
    // The kernels' own tests run these shapes under the checks.
    const env = { OCTAVO_EMULATOR_CHECKS: 'none' };
    for (const { step, layer } of await runRanks<StepCounts>(RANKS, COUNTING, 'countStep', { path, rows }, { env })) {
      // The one wait is for the results, after the step.
      expect(step).toMatchObject({ graphLaunches: 1, launches: 0, synchronizations: 1 });
      expect(layer.kernels).toBeLessThanOrEqual(15);
      expect(layer.collectives).toBe(2);
      expect(layer.bytesPrefetched).toBeGreaterThan(14 * 2 ** 20 + 4 * 256 * 6144);
      expect(step.bytesPrefetchedInVain).toBeLessThan(step.bytesPrefetched / 1000);
    }
  },
);
