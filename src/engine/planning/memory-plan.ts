// Whether a model fits, and how large its cache can be.
import { CacheTooSmallError, UserError } from '../../errors.js';
import type { BlockLayout } from '../../model/block-layout.js';
import type { ExpertOffload, OffloadRequest } from '../../model/expert-offload.js';
import type { StepLimits } from '../../model/limits.js';
import { GIB, inUnits, MIB } from '../../units.js';
import type { CacheSize } from '../../worker/rank-types.js';
import type { CacheConfig, EngineConfig } from '../config/config.js';
import type { SpeculationChoice } from '../speculation/types.js';
import type { ChosenGpu } from './devices.js';

/** What the engine needs to know of a model. */
export interface ModelFootprint {
  readonly vocabularySize: number;
  readonly contextLength: number;
  /** The context without `--max-model-len`, if that is not all of it. */
  readonly defaultLength?: number;
  /** On the rank that needs most, at the counts of ranks and shards to be planned for. */
  readonly cacheBytesPerToken: number;
  /** Without one, nothing is offloaded. */
  readonly blockLayout?: BlockLayout;
  readonly speculation?: SpeculationChoice | undefined;
  /** The fewest tokens that a block can have. */
  readonly minBlockSize?: number;
  /** For a model with recurrent state: on the rank that needs most. `activationBytes` includes it. */
  readonly stateBytes?: ((ranks: number, limits: Pick<StepLimits, 'sequences' | 'recurrent'>) => number) | undefined;
  weightBytes(ranks: number): readonly number[];
  /** By rank. */
  expertOffloads?(request: OffloadRequest): readonly (ExpertOffload | undefined)[];
  activationBytes(ranks: number, limits: StepLimits): number;
  graphBytes(limits: StepLimits): number;
}

export interface CachePlan {
  readonly cache: CacheSize;
  readonly minPages: number;
  /** The cache will have no more pages than this. On a GPU it may have fewer, as only the rank knows what is free. */
  readonly maxPages: number;
}

/** Allowed for a worker's Node runtime and scratch space. */
export const WORKER_BYTES = 96 * MIB;

/** The share of the host's spare memory that the cache takes by default. The machine has other uses. */
export const HOST_CACHE_SHARE = 0.5;

/** Kernels number the cache's slots in 32 bits. */
const MAX_SLOTS = 2 ** 30;

/** Not even one page of cache fits beside it. */
export class ModelTooLargeError extends UserError {}

export type Card = Pick<ChosenGpu, 'ordinal' | 'name' | 'memory'>;

/** What each rank has left for its cache, and how to describe that in an error. */
interface Room {
  readonly bytes: number;
  /** What the model needs with a cache of this many bytes a rank, against what there is. */
  describe(cacheBytes: number): string;
  readonly remedy: string;
}

/** The pages that the config fixes, if it does, and the share of a GPU that may be used. */
export function askedCache(cache: CacheConfig, pageBytes: number): { given?: number; utilization: number } {
  const { numGpuBlocksOverride, kvCacheMemoryBytes, gpuMemoryUtilization } = cache;
  const given = numGpuBlocksOverride ?? (kvCacheMemoryBytes && Math.floor(kvCacheMemoryBytes / pageBytes));
  // A cache of a given size may use all of a GPU.
  return { given, utilization: given === undefined ? gpuMemoryUtilization : 1 };
}

export function offloadRequest({ cpuOffloadGb, cpuMoe, nCpuMoe }: CacheConfig): OffloadRequest | undefined {
  const request = { bytes: Math.floor(cpuOffloadGb * GIB), layers: cpuMoe ? Number.MAX_SAFE_INTEGER : nCpuMoe };
  return request.bytes > 0 || request.layers > 0 ? request : undefined;
}

/** By rank, on GPUs. */
export function offloadsOf(model: ModelFootprint, cache: CacheConfig): readonly (ExpertOffload | undefined)[] {
  const request = offloadRequest(cache);
  return (request && model.expertOffloads?.(request)) ?? [];
}

export function roomFor(
  config: EngineConfig,
  model: ModelFootprint,
  limits: StepLimits,
  gpus: readonly Card[],
  hostMemory: number,
): Room {
  const activations = model.activationBytes(config.parallel.tensorParallelSize, limits);
  const graphs = gpus.length > 0 && !config.model.enforceEager ? model.graphBytes(limits) : 0;
  const offloads = gpus.length > 0 ? offloadsOf(model, config.cache) : [];
  const needs = model
    .weightBytes(config.parallel.tensorParallelSize)
    .map((weights, rank) => weights - (offloads[rank]?.savedBytes ?? 0) + activations + graphs);
  const { utilization } = askedCache(config.cache, limits.pageSize * model.cacheBytesPerToken);
  return gpus.length > 0 ? roomOnGpus(needs, gpus, utilization) : roomOnHost(needs, hostMemory);
}

export function planCache(
  config: EngineConfig,
  model: ModelFootprint,
  limits: StepLimits,
  gpus: readonly ChosenGpu[],
  hostMemory: number,
): CachePlan {
  const { pageSize, length } = limits;
  const pageBytes = pageSize * model.cacheBytesPerToken;
  const maxPages = Math.min(limits.sequences * Math.ceil(length / pageSize), MAX_SLOTS / pageSize);
  const minPages = config.model.maxModelLen === 'auto' ? 1 : Math.ceil(length / pageSize);
  const { given, utilization } = askedCache(config.cache, pageBytes);
  const room = roomFor(config, model, limits, gpus, hostMemory);

  const fitting = Math.floor(room.bytes / pageBytes);
  if (fitting < 1) throw new ModelTooLargeError(`the model does not fit: ${room.describe(pageBytes)}; ${room.remedy}`);

  if (given !== undefined) {
    const pages = Math.min(given, maxPages);
    if (pages < 1) throw new UserError(`the cache is too small: one page of ${pageSize} tokens is ${pageBytes} bytes`);
    if (pages < minPages)
      throw new CacheTooSmallError(
        `the cache holds ${pages * pageSize} tokens, fewer than the --max-model-len of ${length}: ` +
          `lower that, or give the cache at least ${minPages * pageBytes} bytes`,
      );
    if (pages > fitting)
      throw new UserError(
        `a cache of ${pages * pageSize} tokens does not fit: ${room.describe(pages * pageBytes)}; ` +
          `at most ${fitting * pageSize} tokens do`,
      );
    return { cache: { pages }, minPages, maxPages: pages };
  }

  if (fitting < minPages)
    throw new CacheTooSmallError(
      `a --max-model-len of ${length} does not fit: ${room.describe(minPages * pageBytes)}; ` +
        `lower it to ${fitting * pageSize} or less`,
    );
  if (gpus.length > 0) return { cache: { utilization, maxPages }, minPages, maxPages: Math.min(fitting, maxPages) };
  const pages = Math.min(maxPages, Math.max(minPages, Math.floor(fitting * HOST_CACHE_SHARE)));
  return { cache: { pages }, minPages, maxPages: pages };
}

/**
 * The longest context up to `wanted`, and at least a page, for which the cache has as many tokens. A sharded cache's
 * workspace grows with the context, so one that the cache could not hold would only take the cache's memory.
 */
export function longestHeld(wanted: number, pageSize: number, tokensFor: (length: number) => number): number {
  if (tokensFor(wanted) >= wanted) return wanted;
  let [low, high] = [1, Math.ceil(wanted / pageSize)];
  while (high - low > 1) {
    const pages = (low + high) >> 1;
    if (tokensFor(pages * pageSize) >= pages * pageSize) low = pages;
    else high = pages;
  }
  return Math.min(wanted, low * pageSize);
}

function roomOnGpus(needs: readonly number[], gpus: readonly Card[], utilization: number): Room {
  const rooms = gpus.map((gpu) => {
    const own = needs.filter((_, rank) => gpus[rank]?.ordinal === gpu.ordinal);
    const need = own.reduce((sum, bytes) => sum + bytes, 0);
    return { ...gpu, need, sharers: own.length, bytes: (gpu.memory * utilization - need) / own.length };
  });
  const { ordinal, name, memory, need, sharers, bytes } = rooms.reduce((a, b) => (b.bytes < a.bytes ? b : a));
  const usable = utilization < 1 ? `may use ${inUnits(memory * utilization)} of its` : 'has';
  return {
    bytes,
    describe: (cacheBytes) =>
      `it needs ${inUnits(need + sharers * cacheBytes)} on GPU ${ordinal} (${name}), which ${usable} ${inUnits(memory)}`,
    remedy: `use more GPUs with --tp${utilization < 1 ? ', a higher --gpu-memory-utilization' : ''} or a smaller quantization`,
  };
}

function roomOnHost(needs: readonly number[], available: number): Room {
  const need = needs.reduce((sum, bytes) => sum + bytes + WORKER_BYTES, 0);
  return {
    bytes: (available - need) / needs.length,
    describe: (cacheBytes) =>
      `on the CPU it needs ${inUnits(need + needs.length * cacheBytes)} of memory, and ${inUnits(available)} is available`,
    remedy: 'free some memory, or use GPUs or a smaller quantization',
  };
}
