// What a decoding step asks of the driver, on one of eight ranks.
import { sumOf } from '../../src/bench/sum.js';
import { DEFAULT_TUNING } from '../../src/engine/planning/tuning.js';
import { countWork, type KernelWork, trafficOf, type Work } from '../../test/support/emulator/counters.js';
import { openCuda } from '../../test/support/kernels.js';
import type { RankContext } from '../../test/support/ranks.js';
import { resultWordsOf } from '../../test/support/steps.js';
import { CONTEXT, EXPERT_LAYER, RankShare, stepOf } from './rank-share.js';

const isCollective = ({ allocations }: KernelWork): boolean =>
  allocations.some(({ place, bytesWritten }) => place !== 'device' && bytesWritten > 0);

export interface Counts extends Omit<Work, 'kernels'> {
  readonly kernels: number;
  readonly collectives: number;
  readonly bytesPrefetched: number;
  /** The part of them that neither its own launch nor a later one reads. */
  readonly bytesPrefetchedInVain: number;
}

/** Of a step of two layers, and of its layer with experts alone. */
export type StepCounts = Readonly<Record<'step' | 'layer', Counts>>;

function prefetchedInVain(launches: readonly KernelWork[]): number {
  return sumOf(launches[0]?.allocations ?? [], ({ address, bytesPrefetched }) => {
    const { distinctBytesRead } = trafficOf(launches, (allocation) => allocation.address === address);
    return Math.max(0, bytesPrefetched - distinctBytesRead);
  });
}

function countsOf(work: Work): Counts {
  const { kernels } = work;
  const collectives = kernels.filter(isCollective);
  return {
    ...work,
    kernels: kernels.length,
    collectives: collectives.length,
    bytesPrefetched: trafficOf(kernels).bytesPrefetched,
    bytesPrefetchedInVain: sumOf(kernels, (each) => prefetchedInVain(kernels.slice(kernels.indexOf(each)))),
  };
}

export async function countStep(
  { tpGroup, rank }: RankContext,
  { path, rows }: { path: string; rows: number },
): Promise<StepCounts> {
  const device = openCuda({
    ordinal: rank,
    tpGroup,
    prefetchBytes: DEFAULT_TUNING.prefetchBytes,
  });
  try {
    const { operations } = new RankShare(device, path, [rows], rank);
    const whole = device.compile(operations);
    const layer = device.compile(operations.filter(({ name }) => name.startsWith(EXPERT_LAYER)));
    const step = stepOf(rows);
    const submit = (): void => {
      device.submit(whole, step);
      device.collect(new Int32Array(resultWordsOf(step)));
    };
    device.captureGraphs([whole]);
    const ofStep = await countWork(submit);
    const ofLayer = await countWork(() => device.run(layer, { rows, outputs: rows, longest: CONTEXT }));
    return { step: countsOf(ofStep), layer: countsOf(ofLayer) };
  } finally {
    tpGroup.exchange(0);
    device.close();
  }
}
