// What a model takes on each rank, from its headers alone.
import { type BufferShape, FP8_BLOCK } from '../addon/types.js';
import { activationShapes, cacheShapes, canBeSparse } from './buffers.js';
import type { Range } from './deal.js';
import type { StepLimits } from './limits.js';
import type { Model } from './model.js';
import { dealKeyHeads, planShard, type ShardPlan } from './shard-plan.js';

/** An operand is counted at its size on the CPU; a GPU's is a little over half of that. */
function rowBytes({ format, width }: BufferShape): number {
  if (format === 'fp8') return Math.floor(width / FP8_BLOCK) * (FP8_BLOCK + 4) + 2 * (width % FP8_BLOCK);
  return (format === 'f16' || format === 'i16' ? 2 : 4) * width;
}

export function bufferBytes(shapes: Iterable<BufferShape>): number {
  return [...shapes].reduce((sum, shape) => sum + shape.rows * rowBytes(shape), 0);
}

export function shardBytes(plan: ShardPlan): number {
  return [...plan.weights.values()].reduce((sum, { bytes }) => sum + bytes, 0);
}

/** By rank. */
export function weightBytes(model: Model, ranks: number): number[] {
  return Array.from({ length: ranks }, (_, rank) => shardBytes(planShard(model, { rank, ranks })));
}

/** For one token. */
export function shardCacheBytes(model: Model, plan: Pick<ShardPlan, 'keyHeads'>): number {
  return bufferBytes(cacheShapes(model.config, plan, 1).values());
}

function mostKeyHeads(model: Model, ranks: number): Range {
  const shares = Array.from({ length: ranks }, (_, rank) => dealKeyHeads(model, { rank, ranks }));
  return shares.reduce((most, share) => (share.count > most.count ? share : most), { first: 0, count: 0 });
}

/** On the rank that holds the most key heads. All ranks have the same number of pages. */
export function cacheBytesPerToken(model: Model, ranks: number = 1): number {
  return shardCacheBytes(model, { keyHeads: mostKeyHeads(model, ranks) });
}

/** Those of rank 0, which has the most heads and tokens, with the most key heads. Scratch memory comes on top. */
export function activationBytes(model: Model, ranks: number, limits: StepLimits): number {
  const plan = { ...planShard(model, { rank: 0, ranks }), keyHeads: mostKeyHeads(model, ranks) };
  return bufferBytes(Object.values(activationShapes(model.config, plan, limits)));
}

/** What a CUDA graph is expected to take for each kernel, and the kernels of a layer. */
const GRAPH_NODE_BYTES = 10_000;
const LAYER_LAUNCHES = 14;

/** An estimate of the decoding steps' graphs: see native/cuda/graphs.h. A rank that has opened its GPU measures them. */
export function graphBytes({ config }: Model, limits: StepLimits): number {
  const rows = Math.min(256, limits.outputs);
  const sizes = rows <= 8 ? rows : 8 + Math.ceil(4 * Math.log2(rows / 8));
  const programs = canBeSparse(config, limits) ? 2 : 1;
  return sizes * programs * (config.layers + 1 + 2 * Number(config.drafts)) * LAYER_LAUNCHES * GRAPH_NODE_BYTES;
}
