// A block of the host and disk tiers: `--block-size` tokens of every paged cache in turn, with all of its heads. So it
// is the same for any number of ranks or shards.
import type { BlockPart } from '../addon/types.js';
import { rowBytes } from './memory.js';
import type { Model } from './model.js';
import type { TpRank } from './partition.js';
import { partitionAxes, rangeOf } from './shard-plan.js';
import type { CacheSpec } from './specs.js';

export interface BlockLayout {
  readonly bytesPerToken: number;
  /** Differs wherever the bytes would mean something else. */
  readonly description: string;
}

const pagedCachesOf = ({ cache }: Model): CacheSpec[] => cache.filter(({ per }) => per === 'token');
const wholeRowBytes = (spec: CacheSpec): number => rowBytes(spec) * (spec.axis?.size ?? 1);

export function blockLayoutOf(model: Model): BlockLayout {
  const caches = pagedCachesOf(model);
  return {
    bytesPerToken: caches.reduce((sum, spec) => sum + wholeRowBytes(spec), 0),
    description: caches.map((spec) => `${spec.name} ${spec.format} ${wholeRowBytes(spec)}`).join(),
  };
}

/** By the caches' names. A head that several ranks hold is stored by the first. */
export function blockPartsOf(model: Model, tp: TpRank, tokens: number): Map<string, Omit<BlockPart, 'buffer'>> {
  const plans = Array.from({ length: tp.rank + 1 }, (_, rank) => ({ ranges: partitionAxes(model, { ...tp, rank }) }));
  const parts = new Map<string, Omit<BlockPart, 'buffer'>>();
  let offset = 0;
  for (const spec of pagedCachesOf(model)) {
    const { name, axis, byPosition: sharded = false } = spec;
    const part = { sharded, offset, stride: wholeRowBytes(spec) };
    offset += tokens * part.stride;
    const held = axis ? plans.map((plan) => rangeOf(plan, axis)) : [];
    const own = held.pop();
    const shared = Math.max(0, ...held.map(({ first, count }) => first + count - (own?.first ?? 0)));
    if (!own) parts.set(name, part);
    else if (own.count > 0)
      parts.set(name, {
        ...part,
        offset: part.offset + own.first * rowBytes(spec),
        storedFrom: shared * rowBytes(spec),
      });
  }
  return parts;
}
