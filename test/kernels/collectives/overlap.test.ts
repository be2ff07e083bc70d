import { expect, test } from 'vitest';
import { NO_CUDA } from '../../support/kernels.js';
import { runRanks } from '../../support/ranks.js';
import type { HeadStart, HeadStartOutcome } from './overlap-cases.js';

const CASES = new URL('./overlap-cases.ts', import.meta.url);
const ROUTER = 'route_batch';

async function firstRank(overlapRows: number, routers: number): Promise<HeadStartOutcome> {
  const headStart: HeadStart = { choice: { kind: 'cuda', allReduce: 'two-shot', overlapRows }, routers };
  return (await runRanks<HeadStartOutcome>(2, CASES, 'runWithHeadStart', headStart))[0] as HeadStartOutcome;
}

test.skipIf(NO_CUDA || process.env.OCTAVO_TEST_GPU === 'real')(
  "a long step's second half computes while the first waits on the link, with the same results",
  async () => {
    const [overlapped, whole] = [await firstRank(150, 2), await firstRank(151, 1)];
    expect(overlapped.early).toEqual(['begin_step', ROUTER, ROUTER]);
    expect(overlapped.all.filter((name) => name === 'all_reduce_two_shot')).toHaveLength(2);
    expect(whole.all).toEqual(['begin_step', ROUTER, 'all_reduce_two_shot', ROUTER]);
    expect(overlapped.results).toEqual(whole.results);
  },
);
