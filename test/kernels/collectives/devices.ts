import type { Device } from '../../../src/addon/types.js';
import { addon, openCpu, openCuda } from '../../support/kernels.js';
import type { RankContext } from '../../support/ranks.js';

export interface DeviceChoice {
  readonly kind: 'cpu' | 'cuda';
}

/** A rank's device. Where there are fewer GPUs than ranks, the ranks share them. */
export function openRank({ team, rank }: RankContext, { kind }: DeviceChoice): Device {
  if (kind === 'cpu') return openCpu({ team, threads: 1 + (rank % 2) });
  return openCuda({ team, ordinal: rank % addon.listGpus().length });
}
