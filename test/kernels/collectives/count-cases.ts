// Counts one rank's work on the virtual GPU, leaving out the probe's.
import { countWork, type Work } from '../../support/emulator/counters.js';
import type { RankContext } from '../../support/ranks.js';
import { runAllReduce } from './all-reduce-cases.js';
import { type DeviceChoice, openRank } from './devices.js';
import type { Request } from './reference-sampler.js';
import { runSample, unevenShares } from './sample-cases.js';

export type Counted = { readonly choice: DeviceChoice } & (
  | { readonly rows: number; readonly width: number }
  | { readonly request: Request }
);

export async function countOnRank(context: RankContext, cases: readonly Counted[]): Promise<Work[]> {
  const works: Work[] = [];
  for (const each of cases) {
    const device = openRank(context, each.choice);
    const run = () => {
      if ('rows' in each) return runAllReduce(device, context.rank, { ...each, accumulate: true });
      const firstToken = unevenShares(each.request.logits.length, context.size);
      return runSample(device, context.rank, { requests: [each.request], firstToken, mode: 'raw_logprobs' });
    };
    works.push(await countWork(run).finally(() => device.close()));
  }
  return works;
}
