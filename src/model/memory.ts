// What a model takes on each rank, from its layers' specs alone.
import { type BufferShape, FP8_BLOCK } from '../addon/types.js';
import type { CacheShards } from './builder.js';
import { combine, type Layer } from './layers/layer.js';
import type { StepLimits } from './limits.js';
import type { Model } from './model.js';
import type { TpRank } from './partition.js';
import { partitionAxes, planShard, rangeOf, type ShardPlan } from './shard-plan.js';
import type { ActivationSpec, Axis, CacheSpec } from './specs.js';

type Partition = Pick<ShardPlan, 'ranges'>;

export interface RankBuffer<Spec> extends BufferShape {
  readonly spec: Spec;
}

const timesHeld = (plan: Partition, axis?: Axis): number => (axis ? rangeOf(plan, axis).count : 1);

/** A grammar's late verdict can take back two steps, each with its drafts. */
const pendingPositions = ({ recurrent }: Pick<StepLimits, 'recurrent'>): number => 2 * (1 + (recurrent?.drafts ?? 0));

/** The sequences' states and the snapshots, whose sizes the limits fix. */
export function stateBuffers(
  model: Model,
  plan: Partition,
  limits: Pick<StepLimits, 'sequences' | 'recurrent'>,
): RankBuffer<CacheSpec>[] {
  return model.cache.flatMap((spec) => {
    const rows = { token: 0, sequence: limits.sequences, snapshot: limits.recurrent?.snapshots ?? 0 }[spec.per];
    const width = timesHeld(plan, spec.axis) * spec.width * (spec.byPendingPosition ? pendingPositions(limits) : 1);
    return rows > 0 && width > 0 ? { spec, format: spec.format, rows, width } : [];
  });
}

/** Those, and the activations. One that the limits or the rank's share leave no width is absent. */
export function fixedBuffers(
  model: Model,
  plan: Partition,
  limits: StepLimits,
): RankBuffer<ActivationSpec | CacheSpec>[] {
  const activations = model.activations.flatMap((spec) => {
    const { rows = 'rows', poolSize = 1 } = spec;
    const width = timesHeld(plan, spec.axis) * (typeof spec.width === 'number' ? spec.width : spec.width(limits));
    const gathered = (limits.gatheredPages * limits.pageSize) / poolSize;
    const height = rows === 1 ? 1 : rows === 'gathered' ? gathered : limits[rows];
    return width > 0 || spec.width === 0 ? { spec, format: spec.format, rows: height, width } : [];
  });
  return [...activations, ...stateBuffers(model, plan, limits)];
}

/** For `slots` tokens, of which the rank holds one in `dcp` where a cache is sharded by position. */
export function pagedBuffers(model: Model, plan: Partition, slots: number, dcp: number = 1): RankBuffer<CacheSpec>[] {
  return model.cache.flatMap((spec) => {
    const width = timesHeld(plan, spec.axis) * spec.width;
    const rows = (spec.byPosition ? slots / dcp : slots) / (spec.poolSize ?? 1);
    return spec.per === 'token' && width > 0 ? { spec, format: spec.format, rows, width } : [];
  });
}

/** Whether decode context parallelism shards all of its keys. */
export const canShardCache = ({ cache }: Model): boolean =>
  cache.some(({ byPosition }) => byPosition) &&
  cache.every(({ per, format, byPosition }) => per !== 'token' || byPosition || format === 'i32');

export const isRecurrent = ({ cache }: Model): boolean => cache.some(({ per }) => per === 'snapshot');

/** The kernels take keys 16 at a time from a page. */
export const minBlockSize = ({ cache }: Model): number => 16 * Math.max(...cache.map(({ poolSize = 1 }) => poolSize));

/** An operand is counted at its size on the CPU; a GPU's is a little over half of that. */
export function rowBytes({ format, width }: Pick<BufferShape, 'format' | 'width'>): number {
  if (format === 'fp8') return Math.floor(width / FP8_BLOCK) * (FP8_BLOCK + 4) + 2 * (width % FP8_BLOCK);
  return (format === 'f16' || format === 'i16' ? 2 : 4) * width;
}

export function bufferBytes(shapes: readonly BufferShape[]): number {
  return shapes.reduce((sum, shape) => sum + shape.rows * rowBytes(shape), 0);
}

export function shardBytes(plan: ShardPlan): number {
  return [...plan.weights.values()].reduce((sum, { bytes }) => sum + bytes, 0);
}

export function planShards(model: Model, ranks: number): ShardPlan[] {
  return Array.from({ length: ranks }, (_, rank) => planShard(model, { rank, ranks }));
}

/** By rank. */
export const weightBytes = (model: Model, ranks: number): number[] => planShards(model, ranks).map(shardBytes);

/** The most of each axis that any rank holds. */
function widest(model: Model, ranks: number): Partition {
  const all = Array.from({ length: ranks }, (_, rank) => [...partitionAxes(model, { rank, ranks })]);
  return { ranges: new Map(all.flat().sort(([, a], [, b]) => a.count - b.count)) };
}

/** On the rank that holds the most. All ranks have the same number of pages. */
export function cacheBytesPerToken(model: Model, ranks: number = 1, dcp: number = 1): number {
  return bufferBytes(pagedBuffers(model, widest(model, ranks), dcp, dcp)) / dcp;
}

export function cacheShardsOf(model: Model, { rank, ranks }: TpRank, dcp: number): CacheShards | undefined {
  if (dcp === 1) return undefined;
  return { count: dcp, index: rank % dcp, maxHeads: rangeOf(widest(model, ranks), { name: 'heads' }).count };
}

/** An upper bound for every rank. Scratch memory comes on top. */
export function activationBytes(model: Model, ranks: number, limits: StepLimits): number {
  return bufferBytes(fixedBuffers(model, widest(model, ranks), limits));
}

/** The part of that which is the sequences' states and the snapshots. */
export function stateBytes(model: Model, ranks: number, limits: Pick<StepLimits, 'sequences' | 'recurrent'>): number {
  return bufferBytes(stateBuffers(model, widest(model, ranks), limits));
}

/** What a CUDA graph is expected to take for each kernel, and the kernels of a layer. */
const GRAPH_NODE_BYTES = 10_000;
const LAYER_LAUNCHES = 15;

/** An estimate of the decoding steps' graphs: see native/cuda/graphs.h. A rank that has opened its GPU measures them. */
export function graphBytes({ network, topK = Number.POSITIVE_INFINITY }: Model, limits: StepLimits): number {
  // Each size up to 256 rows has a whole step's, and each up to 32 the two parts of a step that waits for its masks.
  const sizes = [256, 32]
    .map((maxRows) => Math.min(maxRows, limits.outputs))
    .reduce((sum, rows) => sum + (rows <= 8 ? rows : 8 + Math.ceil(4 * Math.log2(rows / 8))), 0);
  const isSparse = limits.length > topK;
  // Sharing a row's keys takes two more launches, and so does attending to a shard.
  const [dense, sparse] = limits.dcp > 1 ? [LAYER_LAUNCHES + 2, LAYER_LAUNCHES + 4] : [LAYER_LAUNCHES, LAYER_LAUNCHES];
  // Under 8 rows, a long context has a step's and a forward pass's of its own.
  const long = limits.dcp === 1 && limits.length > 24 * topK ? 2 * Math.min(7, limits.outputs) : 0;
  const launches = sizes * (dense + (isSparse ? sparse : 0)) + long * (LAYER_LAUNCHES + 2);
  return launches * (network.layers.length + (network.mtp ? 3 : 1)) * GRAPH_NODE_BYTES;
}

/** The weights that a pass reads on a rank. */
export interface PassBytes {
  readonly layers: number;
  /** Read by every step, however many rows it has. */
  readonly fixed: number;
  /** If every routed expert is chosen. */
  readonly experts: number;
}

export interface StepBytes {
  readonly trunk: PassBytes;
  readonly draft: PassBytes;
  /** The share of the experts that a row chooses. */
  readonly expertShare: number;
}

export function stepBytes(model: Model, plan: ShardPlan): StepBytes {
  const { layers, outputNorm, lmHead, mtp } = model.network;
  const passOf = (count: number, ...parts: (Layer | undefined)[]): PassBytes => {
    const bytes = { layers: count, fixed: 0, experts: 0 };
    for (const { name, split, lookedUp } of combine(...parts).weights)
      if (!lookedUp) bytes[split?.axis.experts ? 'experts' : 'fixed'] += plan.weights.get(name)?.bytes ?? 0;
    return bytes;
  };
  const experts = model.weights.find(({ split }) => split?.axis.experts)?.split?.axis.experts;
  return {
    trunk: passOf(layers.length, ...layers, outputNorm, lmHead),
    draft: passOf(mtp ? 1 : 0, mtp),
    expertShare: experts ? experts.used / experts.count : 0,
  };
}
