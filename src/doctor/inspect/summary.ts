// What a model is and what it needs, from its headers alone.
import type { CacheFormat, GpuInfo } from '../../addon/types.js';
import { sum } from '../../checks/formulas.js';
import type { EngineConfig } from '../../engine/config/config.js';
import { adviseOffload, costOf, type OffloadAdvice, type OffloadCost } from '../../engine/planning/experts.js';
import { hostOfGpus } from '../../engine/planning/host.js';
import {
  askedCache,
  type Card as Gpu,
  longestHeld,
  type ModelFootprint,
  offloadsOf,
} from '../../engine/planning/memory-plan.js';
import { planEngine, withServedBlockSize } from '../../engine/planning/plan.js';
import { withRecurrentState } from '../../engine/planning/recurrent.js';
import { allowedDcps, footprintOf, possibleDcps, withDcp } from '../../engine/planning/sharding.js';
import { chooseSpeculation, type ServedModel } from '../../engine/speculation/choose.js';
import type { TensorInfo } from '../../gguf/header.js';
import type { ModelConfig } from '../../model/config.js';
import type { StepLimits } from '../../model/limits.js';
import {
  bufferBytes,
  cacheBytesPerToken,
  fixedBuffers,
  graphBytes,
  minBlockSize,
  planShards,
  shardBytes,
  stateBuffers,
  stateBytes,
  stepBytes,
} from '../../model/memory.js';
import type { Model } from '../../model/model.js';
import { rangeOf, type ShardPlan } from '../../model/shard-plan.js';
import { GIB } from '../../units.js';
import { tokenFloor } from './token-floor.js';

/** Where no card's size is known, steps are sized as for this one. */
const ASSUMED_GPU_BYTES = 96 * GIB;

export interface Card {
  readonly memory: number | undefined;
  /** Bytes a second. */
  readonly bandwidth: number;
}

export interface TensorGroup {
  /** Such as `blk.*.attn_q_a.weight`. */
  readonly name: string;
  readonly bytes: number;
  /** How many tensors have each type. */
  readonly types: Readonly<Record<string, number>>;
}

export interface RankNeeds {
  readonly heads: number;
  /** 0 where the ranks do not split any. */
  readonly keyHeads: number;
  /** On the GPU. */
  readonly weights: number;
  readonly activations: number;
  /** The running sequences' recurrent states, and the snapshots. */
  readonly state: number;
  /** An estimate. */
  readonly graphs: number;
  /** The weights that decoding one token reads, with experts chosen evenly. */
  readonly readPerToken: number;
}

export interface Fit {
  readonly fits: boolean;
  readonly gpuMemory: number;
  readonly utilization: number;
  /** At most this many: the driver and the kernels' scratch memory come out of the same room. */
  readonly cacheTokens: number;
  /** The size that the flags give the cache, or else `leastTokens`. */
  readonly neededTokens: number;
  /** One page, or `--max-model-len`. */
  readonly leastTokens: number;
  /** What the fullest GPU lacks for those; 0 if they fit. */
  readonly missingBytes: number;
}

/** With one `--decode-context-parallel-size`. */
export interface Sharding {
  readonly dcp: number;
  readonly cacheTokens: number | undefined;
  /** Of `length` tokens each. */
  readonly conversations: number | undefined;
  readonly length: number;
  /** At that length. */
  readonly floorSeconds: number;
}

export interface Summary {
  readonly name: string;
  readonly parts: number;
  readonly bytes: number;
  readonly parameters: number;
  readonly config: ModelConfig;
  readonly groups: readonly TensorGroup[];
  readonly ranks: readonly RankNeeds[];
  /** On the rank that holds the most. */
  readonly cacheBytesPerToken: number;
  readonly cacheFormat: CacheFormat;
  readonly cacheIsSharded: boolean;
  /** For a model with recurrent state. The bytes are on the rank that holds the most. */
  readonly recurrent:
    | { readonly sequences: number; readonly snapshots: number; readonly snapshotBytes: number }
    | undefined;
  /** What a server would take, and what else it could. */
  readonly dcp: number;
  readonly shardings: readonly Sharding[];
  readonly fit: Fit | undefined;
  /** Of the experts that the flags offload, and where the model does not fit, of those that would have to be. */
  readonly offload: OffloadCost | undefined;
  readonly advice: OffloadAdvice | undefined;
  readonly floor: { readonly bandwidth: number; readonly secondsPerToken: number };
}

function groupTensors(tensors: readonly TensorInfo[]): TensorGroup[] {
  const groups = new Map<string, { name: string; bytes: number; types: Record<string, number> }>();
  for (const { name: own, type, bytes } of tensors) {
    const name = own.replace(/^blk\.\d+\./, 'blk.*.');
    const group = groups.get(name) ?? { name, bytes: 0, types: {} };
    group.bytes += bytes;
    group.types[type.name] = (group.types[type.name] ?? 0) + 1;
    groups.set(name, group);
  }
  return [...groups.values()].sort((a, b) => b.bytes - a.bytes);
}

/** Without drafts. */
function readPerToken(model: Model, plan: ShardPlan): number {
  const { trunk, expertShare } = stepBytes(model, plan);
  return Math.round(trunk.fixed + expertShare * trunk.experts);
}

/** The step that a server would plan on such cards. Told that nothing takes memory, the planner cannot refuse. */
function askedOn(memory: number, served: ServedModel, engine: EngineConfig): { limits: StepLimits; cards: Gpu[] } {
  const { model, speculation } = served;
  const gpu: GpuInfo = { name: 'GPU', memory, architecture: 120, multiprocessors: 1, pciAddress: '0000:00:00.0' };
  const host = hostOfGpus(Array.from({ length: engine.parallel.tensorParallelSize }, () => gpu));
  const weightless = {
    ...model.config,
    speculation,
    cacheBytesPerToken: Number.EPSILON,
    minBlockSize: minBlockSize(model),
    weightBytes: (ranks: number) => new Array<number>(ranks).fill(0),
    activationBytes: () => 0,
    graphBytes: () => 0,
  };
  const onCards: EngineConfig = {
    ...engine,
    model: { ...engine.model, dtype: 'auto' },
    parallel: { ...engine.parallel, device: 'cuda', devices: undefined },
    cache: { ...engine.cache, kvCacheMemoryBytes: undefined, numGpuBlocksOverride: undefined },
  };
  const { limits, gpus } = planEngine(onCards, weightless, host, () => {});
  const cards = gpus.map((card, rank) => ({ ...card, ordinal: engine.parallel.devices?.[rank] ?? rank }));
  return { limits, cards };
}

type Needs = Pick<Summary, 'dcp' | 'ranks' | 'cacheBytesPerToken' | 'recurrent' | 'fit'>;

function needsUnder(
  served: ServedModel,
  plans: readonly ShardPlan[],
  engine: EngineConfig,
  memory: number | undefined,
  limits: StepLimits,
  footprint: ModelFootprint,
): Needs {
  const { tensorParallelSize, devices, decodeContextParallelSize: dcp = 1 } = engine.parallel;
  const { maxModelLen, enforceEager } = engine.model;
  const { model } = served;
  const stateOf = (plan: ShardPlan): number => (limits.recurrent ? bufferBytes(stateBuffers(model, plan, limits)) : 0);
  const offloads = offloadsOf(footprint, engine.cache);
  const ranks = plans.map((plan, rank) => ({
    heads: rangeOf(plan, { name: 'heads' }).count,
    keyHeads: rangeOf(plan, { name: 'kvHeads' }).count,
    weights: shardBytes(plan) - (offloads[rank]?.savedBytes ?? 0),
    activations: bufferBytes(fixedBuffers(model, plan, limits)) - stateOf(plan),
    state: stateOf(plan),
    graphs: enforceEager ? 0 : graphBytes(model, limits),
    readPerToken: readPerToken(model, plan),
  }));
  const tokenBytes = cacheBytesPerToken(model, tensorParallelSize, dcp);
  const fitIn = (gpuMemory: number): Fit => {
    const { pageSize } = limits;
    const { given, utilization } = askedCache(engine.cache, pageSize * tokenBytes);
    const leastTokens = Math.ceil((maxModelLen === 'auto' ? 1 : maxModelLen) / pageSize) * pageSize;
    const neededTokens = given === undefined ? leastTokens : given * pageSize;
    const gpuOf = (rank: number): number => devices?.[rank] ?? rank;
    const gpus = ranks.map((_, rank) => {
      const sharers = ranks.filter((_, other) => gpuOf(other) === gpuOf(rank));
      const taken = sum(
        sharers.map(({ weights, activations, state, graphs }) => weights + activations + state + graphs),
      );
      return { room: gpuMemory * utilization - taken, bytesPerToken: sharers.length * tokenBytes };
    });
    const maxTokens = Math.min(...gpus.map(({ room, bytesPerToken }) => room / bytesPerToken));
    const cacheTokens = Math.max(0, Math.floor(maxTokens / pageSize) * pageSize);
    const missing = gpus.map(({ room, bytesPerToken }) => Math.ceil(neededTokens * bytesPerToken - room));
    const missingBytes = Math.max(0, ...missing);
    const fits = missingBytes === 0 && neededTokens >= leastTokens;
    return { fits, gpuMemory, utilization, cacheTokens, neededTokens, leastTokens, missingBytes };
  };
  const recurrent = limits.recurrent && {
    sequences: limits.sequences,
    snapshots: limits.recurrent.snapshots,
    snapshotBytes: stateBytes(model, tensorParallelSize, { sequences: 0, recurrent: { snapshots: 1, drafts: 0 } }),
  };
  return {
    dcp,
    ranks,
    cacheBytesPerToken: tokenBytes,
    recurrent,
    fit: memory === undefined ? undefined : fitIn(memory),
  };
}

/** For the context that the server would take. */
function needsOf(served: ServedModel, plans: readonly ShardPlan[], engine: EngineConfig, memory?: number): Needs {
  const footprint = footprintOf(served, plans.length, engine.parallel.decodeContextParallelSize);
  const limitsFor = (maxModelLen: number | 'auto'): StepLimits => {
    const config = { ...engine, model: { ...engine.model, maxModelLen } };
    const { limits, cards } = askedOn(memory ?? ASSUMED_GPU_BYTES, served, config);
    return withRecurrentState(config, footprint, limits, cards, 0);
  };
  const under = (limits: StepLimits): Needs => needsUnder(served, plans, engine, memory, limits, footprint);
  const wanted = limitsFor(engine.model.maxModelLen);
  if (engine.model.maxModelLen !== 'auto' || wanted.dcp === 1 || memory === undefined) return under(wanted);
  const tokensFor = (length: number): number => under(limitsFor(length)).fit?.cacheTokens ?? 0;
  return under(limitsFor(longestHeld(wanted.length, wanted.pageSize, tokensFor)));
}

export function summarize(opened: Model, asked: EngineConfig, { memory, bandwidth }: Card): Summary {
  const engine = withServedBlockSize(asked, minBlockSize(opened), () => {});
  const { tensorParallelSize } = engine.parallel;
  const served = chooseSpeculation(opened, engine, () => {});
  const { model } = served;
  const { file, config } = model;
  const tensors = [...file.tensors.values()];
  const plans = planShards(model, tensorParallelSize);
  const all = possibleDcps(model, tensorParallelSize).map((dcp) =>
    needsOf(served, plans, withDcp(engine, dcp), memory),
  );
  const allowed = all.filter(({ dcp }) => allowedDcps(model, engine).includes(dcp));
  // Sharding is taken only for a context that would not fit otherwise.
  const fitting = engine.model.maxModelLen === 'auto' ? undefined : allowed.find(({ fit }) => fit?.fits);
  const chosen = (fitting ?? allowed[0]) as Needs;
  const weightBytes = Math.max(...chosen.ranks.map((rank) => rank.readPerToken));
  const length = engine.model.maxModelLen === 'auto' ? config.defaultLength : engine.model.maxModelLen;
  const shardings = all.map(({ dcp, fit }) => ({
    dcp,
    cacheTokens: fit?.cacheTokens,
    conversations: fit && Math.floor(fit.cacheTokens / length),
    length,
    floorSeconds: tokenFloor(model, { ranks: tensorParallelSize, dcp, length, weightBytes, bandwidth }),
  }));
  const footprint = footprintOf(served, tensorParallelSize, chosen.dcp);
  const adviceFor = (gpuMemory: number): OffloadAdvice | undefined => {
    const { limits, cards } = askedOn(gpuMemory, served, withDcp(engine, chosen.dcp));
    return adviseOffload(engine, footprint, limits, cards, bandwidth);
  };
  return {
    name: file.metadata.string('general.name', config.architecture),
    parts: file.paths.length,
    bytes: sum(tensors.map(({ bytes }) => bytes)),
    parameters: sum(tensors.map(({ shape }) => shape.reduce((product, size) => product * size, 1))),
    config,
    groups: groupTensors(tensors),
    ...chosen,
    shardings,
    offload: costOf(offloadsOf(footprint, engine.cache), bandwidth),
    advice: chosen.fit?.missingBytes ? adviceFor(chosen.fit.gpuMemory) : undefined,
    cacheFormat: model.options.cacheFormat,
    cacheIsSharded: model.cache.some(({ per, axis }) => per === 'token' && axis),
    floor: { bandwidth, secondsPerToken: weightBytes / bandwidth },
  };
}
