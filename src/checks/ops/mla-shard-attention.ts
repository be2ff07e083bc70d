import type { DeviceBuffer } from '../../addon/types.js';
import { Noise } from '../noise.js';
import { SmokeShards } from '../smoke-shards.js';
import type { OpCheck, SmokeCase } from '../types.js';
import { mlaAttention } from './mla-attention.js';

export const mlaShardAttention: OpCheck<'mla_shard_attention'> = {
  cases(op) {
    const build: SmokeCase['build'] = (data) => {
      const { rows } = data.shape;
      const sharded = new SmokeShards(data, op.shards);
      // Each rank's own, so that one which gets another's heads is wrong.
      const noise = new Noise(1 + op.shards.index);
      const queries = ({ width }: DeviceBuffer): DeviceBuffer => data.holding('f32', width, noise.floats(rows * width));
      return data.like(op, {
        paging: sharded.paging,
        shards: sharded.shards,
        cache: sharded.keysLike(op.cache),
        selection: op.selection && sharded.selection(),
        scale: 1 / 16,
        own: op.own && data.like(op.own, { qRope: queries(op.own.qRope), qAbsorbed: queries(op.own.qAbsorbed) }),
      });
    };
    return [{ variant: op.selection && 'over selected keys', long: 'context', poolSize: op.poolSize, build }];
  },

  sharded: ({ shards, cache }) => ({ shards, caches: [cache] }),

  reference({ own, ...op }, context) {
    const placeOf = (row: number): number | undefined => (context.isGathered(row) ? undefined : row);
    const outputs = own ? mlaAttention.reference({ ...op, ...own, kind: 'mla_attention' }, context) : [];
    return outputs.map((output) => ({ ...output, placeOf }));
  },
};
