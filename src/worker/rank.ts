// A rank that is ready to serve: checked, loaded and tuned.
import type { NamedOperation } from '../addon/ops.js';
import { requireSoundDevice } from '../checks/self-check.js';
import { autotune } from './autotune/autotune.js';
import type { RankLoader } from './rank-types.js';
import { loadShard, openRankDevice } from './shard.js';

export const loadRank: RankLoader = (settings, progress) => {
  const { tpGroup, device } = openRankDevice(settings);
  const check = (operations: readonly NamedOperation[]): void => requireSoundDevice(device, settings, operations);
  const shard = loadShard(settings, { tpGroup, device }, progress, check);
  const tuned = settings.autotune && autotune(settings, settings.autotune, tpGroup, device, shard);
  return { ...shard.rank, summary: { ...shard.rank.summary, tuned } };
};
