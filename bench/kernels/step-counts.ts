// What a decoding step asks of the driver, on one of eight ranks.

import type { Line } from '../../src/bench/table.js';
import { countWork, type KernelWork, type Work } from '../../test/emulator/counters.js';
import { openCuda } from '../../test/support/kernels.js';
import type { RankContext } from '../../test/support/ranks.js';
import { resultWordsOf } from '../../test/support/steps.js';
import { CONTEXT, EXPERT_LAYER, RankShare, stepOf } from './rank-share.js';

const isCollective = ({ allocations }: KernelWork): boolean =>
  allocations.some(({ place, bytesWritten }) => place !== 'device' && bytesWritten > 0);

export async function countStep({ team, rank }: RankContext, path: string): Promise<Line[]> {
  const device = openCuda({ ordinal: rank, team });
  try {
    const { operations } = new RankShare(device, path, [1], rank);
    const whole = device.compile(operations);
    const layer = device.compile(operations.filter(({ name }) => name.startsWith(EXPERT_LAYER)));
    const step = stepOf(1);
    const submit = (): void => {
      device.submit(whole, step);
      device.collect(new Int32Array(resultWordsOf(step)));
    };
    // The first step captures the graph.
    submit();
    const kernelsOf = ({ kernels }: Work): Line => ({
      Kernels: kernels.length,
      Collectives: kernels.filter(isCollective).length,
    });
    const ofStep = await countWork(submit);
    const ofLayer = await countWork(() => device.run(layer, { rows: 1, outputs: 1, longest: CONTEXT }));
    return [
      {
        Part: 'a step of two layers',
        ...kernelsOf(ofStep),
        'Graph launches': ofStep.graphLaunches,
        'Other launches': ofStep.launches,
        'Host waits, with the one for the results': ofStep.synchronizations,
      },
      { Part: 'its layer with experts', ...kernelsOf(ofLayer) },
    ];
  } finally {
    team.exchange(0);
    device.close();
  }
}
