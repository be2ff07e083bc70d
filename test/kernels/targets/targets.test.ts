import { expect, test } from 'vitest';
import { NO_COUNTERS, worstError } from '../../support/kernels.js';
import { runRanks } from '../../support/ranks.js';
import { type Outputs, onCpu, WIDTH } from './cases.js';

/** A few roundings of float16 operands, as a share of a row's size. */
const TOLERANCE = 5e-3;

test.skipIf(NO_COUNTERS)(
  'each card has plans of its own, and ranks whose cards differ give the same bits',
  async () => {
    const env = { OCTAVO_EMULATOR_CARDS: 'rtx-pro-6000,h100,rtx-3060' };
    const ranks = await runRanks<Outputs>(3, new URL('cases.ts', import.meta.url), 'onOwnCard', undefined, { env });
    const expected = onCpu();
    for (const [rank, { alone, together }] of ranks.entries()) {
      for (const [at, values] of expected.entries())
        expect(worstError(alone[at] as Float32Array, values, WIDTH)).toBeLessThan(TOLERANCE);
      expect(alone).not.toEqual(ranks[(rank + 1) % ranks.length]?.alone);
      expect(together).toEqual(ranks[2]?.alone);
    }
  },
);
