// A rank that is ready to serve: checked, loaded and tuned.
import type { NamedOperation } from '../addon/ops.js';
import type { Device } from '../addon/types.js';
import { requireSoundDevice } from '../checks/self-check.js';
import { autotune } from './autotune/autotune.js';
import type { Rank, RankLoader } from './rank-types.js';
import { Residency } from './residency.js';
import { loadShard, openRankDevice, type Shard } from './shard.js';

function withResidency(device: Device, { rank, offload, tensors: { offloaded } }: Shard): Rank {
  if (!offload || !offloaded) return rank;
  const residency = new Residency(
    {
      poll: (counts) => device.pollExpertCounts(offloaded, counts),
      swap: (pairs) => device.swapExperts(offloaded, pairs),
    },
    offload.layers,
  );
  return {
    ...rank,
    submit(...step) {
      residency.beforeStep();
      rank.submit(...step);
    },
    takeExpertTraffic: () => residency.takeTraffic(),
  };
}

export const loadRank: RankLoader = (settings, progress) => {
  const { tpGroup, device } = openRankDevice(settings);
  const check = (operations: readonly NamedOperation[]): void => requireSoundDevice(device, settings, operations);
  const shard = loadShard(settings, { tpGroup, device }, progress, check);
  const tuned = settings.autotune && autotune(settings, settings.autotune, tpGroup, device, shard);
  return { ...withResidency(device, shard), summary: { ...shard.rank.summary, tuned } };
};
