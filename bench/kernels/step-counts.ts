// What a decoding step asks of the driver, on one of eight ranks.
import { countWork, type KernelWork, type Work } from '../../test/emulator/counters.js';
import { openCuda } from '../../test/support/kernels.js';
import type { RankContext } from '../../test/support/ranks.js';
import { resultWordsOf } from '../../test/support/steps.js';
import { CONTEXT, EXPERT_LAYER, RankShare, stepOf } from './rank-share.js';

const isCollective = ({ allocations }: KernelWork): boolean =>
  allocations.some(({ place, bytesWritten }) => place !== 'device' && bytesWritten > 0);

export interface Counts extends Omit<Work, 'kernels'> {
  readonly kernels: number;
  readonly collectives: number;
}

/** Of a step of two layers, and of its layer with experts alone. */
export type StepCounts = Readonly<Record<'step' | 'layer', Counts>>;

function countsOf(work: Work): Counts {
  return { ...work, kernels: work.kernels.length, collectives: work.kernels.filter(isCollective).length };
}

export async function countStep(
  { team, rank }: RankContext,
  { path, rows }: { path: string; rows: number },
): Promise<StepCounts> {
  const device = openCuda({ ordinal: rank, team });
  try {
    const { operations } = new RankShare(device, path, [rows], rank);
    const whole = device.compile(operations);
    const layer = device.compile(operations.filter(({ name }) => name.startsWith(EXPERT_LAYER)));
    const step = stepOf(rows);
    const submit = (): void => {
      device.submit(whole, step);
      device.collect(new Int32Array(resultWordsOf(step)));
    };
    // The first step captures the graph.
    submit();
    const ofStep = await countWork(submit);
    const ofLayer = await countWork(() => device.run(layer, { rows, outputs: rows, longest: CONTEXT }));
    return { step: countsOf(ofStep), layer: countsOf(ofLayer) };
  } finally {
    team.exchange(0);
    device.close();
  }
}
