// A block of the host and disk tiers: `--block-size` tokens of every paged cache in turn, with all of its heads. So it
// is the same for any number of ranks or shards. A snapshot of recurrent state, likewise whole, is cut into *pieces* of
// a block each.
import type { BlockPart, StatePart } from '../addon/types.js';
import { rowBytes } from './memory.js';
import type { Model } from './model.js';
import type { TpRank } from './partition.js';
import { partitionAxes, rangeOf } from './shard-plan.js';
import type { CacheSpec } from './specs.js';

export interface BlockLayout {
  readonly bytesPerToken: number;
  /** 0 without recurrent state. */
  readonly snapshotBytes?: number;
  /** Differs wherever the bytes would mean something else. */
  readonly description: string;
}

const pagedCachesOf = ({ cache }: Model): CacheSpec[] => cache.filter(({ per }) => per === 'token');
const snapshotsOf = ({ cache }: Model): CacheSpec[] => cache.filter(({ per }) => per === 'snapshot');
const wholeRowBytes = (spec: CacheSpec): number => rowBytes(spec) * (spec.axis?.size ?? 1);

export function blockLayoutOf(model: Model): BlockLayout {
  const caches = pagedCachesOf(model);
  return {
    bytesPerToken: caches.reduce((sum, spec) => sum + wholeRowBytes(spec) / (spec.poolSize ?? 1), 0),
    snapshotBytes: snapshotsOf(model).reduce((sum, spec) => sum + wholeRowBytes(spec), 0),
    description: [...caches, ...snapshotsOf(model)]
      .map((spec) => `${spec.name} ${spec.format} ${wholeRowBytes(spec)}`)
      .join(),
  };
}

/** Blocks are made larger where a snapshot would take more than this many, as in a model with hardly any keys. */
const MAX_PIECES = 512;

export const blockBytesOf = ({ bytesPerToken, snapshotBytes = 0 }: BlockLayout, tokens: number): number =>
  Math.max(tokens * bytesPerToken, Math.ceil(snapshotBytes / MAX_PIECES));

/** By the caches' names. */
export function statePartsOf(model: Model, tp: TpRank): Map<string, Omit<StatePart, 'buffer'>> {
  const plan = { ranges: partitionAxes(model, tp) };
  const parts = new Map<string, Omit<StatePart, 'buffer'>>();
  let offset = 0;
  for (const spec of snapshotsOf(model)) {
    const { first, count } = spec.axis ? rangeOf(plan, spec.axis) : { first: 0, count: 1 };
    if (count > 0) parts.set(spec.name, { offset: offset + first * rowBytes(spec) });
    offset += wholeRowBytes(spec);
  }
  return parts;
}

/** By the caches' names. A head that several ranks hold is stored by the first. */
export function blockPartsOf(model: Model, tp: TpRank, tokens: number): Map<string, Omit<BlockPart, 'buffer'>> {
  const plans = Array.from({ length: tp.rank + 1 }, (_, rank) => ({ ranges: partitionAxes(model, { ...tp, rank }) }));
  const parts = new Map<string, Omit<BlockPart, 'buffer'>>();
  let offset = 0;
  for (const spec of pagedCachesOf(model)) {
    const { name, axis, byPosition: sharded = false } = spec;
    const part = { sharded, offset, stride: wholeRowBytes(spec), rows: tokens / (spec.poolSize ?? 1) };
    offset += part.rows * part.stride;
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
