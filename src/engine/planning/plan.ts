// From a config, a model and a host to everything that starting the workers needs. No process is started here.
import { randomBytes, randomUUID } from 'node:crypto';
import { resolve } from 'node:path';
import type { MatchLengths } from '../../addon/ops.js';
import type { DeviceOptions } from '../../addon/types.js';
import { UserError } from '../../errors.js';
import type { OffloadRequest } from '../../model/expert-offload.js';
import type { StepLimits } from '../../model/limits.js';
import { packagePath } from '../../package-root.js';
import { GIB, inUnits } from '../../units.js';
import type { AutotuneRequest, CacheSize } from '../../worker/rank-types.js';
import { CACHE_FLAGS, type DeviceClass, type EngineConfig, LARGE_GPU_GIB, SCHEDULER_FLAGS } from '../config/config.js';
import type { SchedulerSettings } from '../scheduler/types.js';
import type { Notify, ProfilePlan } from '../types.js';
import { type ChosenGpu, chooseDevices } from './devices.js';
import { adviseOffload, costOf, describeCost, type OffloadCost } from './experts.js';
import type { Host } from './host.js';
import {
  type CachePlan,
  longestHeld,
  type ModelFootprint,
  ModelTooLargeError,
  offloadRequest,
  offloadsOf,
  planCache,
  WORKER_BYTES,
} from './memory-plan.js';
import type { ModelStamp } from './model-stamp.js';
import { type OffloadPlan, planOffload } from './offload.js';
import { withRecurrentState } from './recurrent.js';
import { stepLimits } from './step-limits.js';
import { tuningRequest } from './tuning.js';

export interface EnginePlan {
  readonly config: EngineConfig;
  /** If present, workers are refused once the files have changed. */
  readonly files?: ModelStamp;
  readonly workerScript: string;
  readonly device: 'cpu' | 'cuda';
  /** One for each rank. */
  readonly devices: readonly DeviceOptions[];
  readonly gpus: readonly ChosenGpu[];
  /** Present where the workers are to time their settings. */
  readonly autotune?: AutotuneRequest | undefined;
  /** For each rank, the processors that it is bound to, if it is. */
  readonly cpus: readonly (readonly number[] | undefined)[];
  readonly vocabularySize: number;
  /** Over all ranks. */
  readonly weightBytes: number;
  /** The longest sequence, if the cache were no limit. */
  readonly wantedLength: number;
  readonly limits: StepLimits;
  readonly cache: CacheSize;
  readonly minPages: number;
  readonly offload?: OffloadPlan | undefined;
  readonly expertOffload?: OffloadRequest | undefined;
  readonly draftBlock: boolean;
  readonly lookup?: MatchLengths | undefined;
  readonly scheduling: Omit<SchedulerSettings, 'limits' | 'vocabularySize' | 'cachePages'>;
  /** The longest that a load may make no progress, and that one rank waits for another. */
  readonly loadTimeoutSeconds: number;
  readonly profile?: ProfilePlan | undefined;
}

/** A load may go this long without progress, however short a step's deadline is. */
const MIN_LOAD_SECONDS = 600;

/** The most prompt rows in a step that also has decodes, unless the step's size is given. */
const PREFILL_SHARE: Readonly<Record<DeviceClass, number>> = { cpu: 128, gpu: 2048, largeGpu: 2048 };

/** A block may have to be larger than was asked. The cache then keeps its size in tokens. */
export function withServedBlockSize(config: EngineConfig, least: number, notify: Notify): EngineConfig {
  const { blockSize = least, numGpuBlocksOverride: blocks } = config.cache;
  if (blockSize >= least) return config;
  notify('info', `--block-size is raised to ${least}, the least that this model's pooled keys allow`);
  const numGpuBlocksOverride = blocks && Math.ceil((blocks * blockSize) / least);
  return { ...config, cache: { ...config.cache, blockSize: least, numGpuBlocksOverride } };
}

/** `free` is the host's memory. */
function planExperts(
  config: EngineConfig,
  model: ModelFootprint,
  onGpus: boolean,
  free: number,
  notify: Notify,
): OffloadCost | undefined {
  if (!offloadRequest(config.cache)) return undefined;
  const cost = onGpus ? costOf(offloadsOf(model, config.cache)) : undefined;
  if (cost && cost.hostBytes > free)
    throw new UserError(
      `the offloaded experts need ${inUnits(cost.hostBytes)} of host memory, and ${inUnits(free)} is free; ` +
        'free some, or use more GPUs or a smaller quantization',
    );
  const why = onGpus
    ? 'the flags ask for less than one routed expert, or the model has none'
    : 'the model runs on the CPU';
  notify('info', cost ? describeCost(cost) : `nothing is offloaded, since ${why}`);
  return cost;
}

export function planEngine(asked: EngineConfig, model: ModelFootprint, host: Host, notify: Notify): EnginePlan {
  const { minBlockSize = 0 } = model;
  const config = withServedBlockSize(asked, minBlockSize, notify);
  const { maxModelLen, seed } = config.model;
  const { maxNumSeqs, maxNumBatchedTokens, schedulingPolicy } = config.scheduler;
  const { contextLength, speculation } = model;
  if (maxModelLen !== 'auto' && maxModelLen > contextLength)
    throw new UserError(`--max-model-len ${maxModelLen} is more than the model's context of ${contextLength} tokens`);
  const { devices, gpus } = chooseDevices(config, host, notify);
  const deviceClass = classOf(gpus);
  const device = gpus.length > 0 ? 'cuda' : 'cpu';
  const blockSize = config.cache.blockSize ?? Math.max(minBlockSize, CACHE_FLAGS.blockSize.defaults[deviceClass]);
  const { decodeContextParallelSize: dcp = 1 } = config.parallel;
  const pageSize = blockSize * dcp;
  const weightBytes = model.weightBytes(devices.length).reduce((sum, bytes) => sum + bytes, 0);
  const free = Math.max(0, host.availableMemory - devices.length * WORKER_BYTES - (device === 'cpu' ? weightBytes : 0));
  const experts = planExperts(config, model, device === 'cuda', free, notify);
  const forTiers = free - (experts?.hostBytes ?? 0);
  const offload =
    model.blockLayout && planOffload(config.cache, model.blockLayout, blockSize, device === 'cuda', forTiers);
  const hostMemory = host.availableMemory - (offload ? offload.hostBlocks * offload.blockBytes : 0);
  const askedSequences = maxNumSeqs ?? SCHEDULER_FLAGS.maxNumSeqs.defaults[deviceClass];
  const askedRows =
    maxNumBatchedTokens ?? Math.max(SCHEDULER_FLAGS.maxNumBatchedTokens.defaults[deviceClass], askedSequences);
  const sequences = Math.min(askedSequences, askedRows);
  if (maxNumSeqs !== undefined && sequences < askedSequences)
    notify('warn', `at most ${sequences} sequences will run at once, since a step holds only that many tokens`);
  const limitsOf = (length: number, state: Pick<StepLimits, 'sequences' | 'recurrent'>): StepLimits =>
    stepLimits(
      { ...state, rows: Math.min(askedRows, sequences * length), pageSize, length, dcp },
      model.vocabularySize,
      speculation !== undefined,
    );
  const limitsFor = (length: number): StepLimits =>
    withRecurrentState(config, model, limitsOf(length, { sequences }), gpus, hostMemory);

  const wantedLength = maxModelLen === 'auto' ? (model.defaultLength ?? contextLength) : maxModelLen;
  const cacheFor = (length: number): CachePlan => planCache(config, model, limitsFor(length), gpus, hostMemory);
  const tokensFor = (length: number): number => {
    try {
      return cacheFor(length).maxPages * pageSize;
    } catch (error) {
      if (error instanceof UserError) return 0;
      throw error;
    }
  };
  const length = maxModelLen === 'auto' && dcp > 1 ? longestHeld(wantedLength, pageSize, tokensFor) : wantedLength;
  const cacheOrAdvice = (): CachePlan => {
    try {
      return cacheFor(length);
    } catch (error) {
      if (!(error instanceof ModelTooLargeError) || device === 'cpu') throw error;
      const advice = adviseOffload(config, model, limitsOf(wantedLength, { sequences }), gpus);
      if (!advice) throw error;
      const lacking = advice.hostBytes > free ? `; but only ${inUnits(free)} of host memory is free` : '';
      throw new UserError(`${error.message}. It fits with ${advice.flags}: ${describeCost(advice)}${lacking}`);
    }
  };
  const { cache, minPages, maxPages } = cacheOrAdvice();
  const limits = limitsOf(Math.min(length, maxPages * pageSize), limitsFor(length));
  if (limits.sequences < sequences) {
    const level = maxNumSeqs === undefined ? 'info' : 'warn';
    notify(level, `at most ${limits.sequences} sequences will run at once, since each holds a recurrent state`);
  }
  const { stepTimeout, profilerConfig } = config.executor;
  return {
    config,
    workerScript: packagePath('dist/worker/main.js'),
    device,
    devices,
    gpus,
    autotune: device === 'cuda' && config.parallel.autotuneSeconds > 0 ? tuningRequest(config.parallel) : undefined,
    cpus: gpus.map((gpu) => host.cpusNear(gpu)),
    vocabularySize: model.vocabularySize,
    weightBytes,
    wantedLength,
    limits,
    cache,
    minPages,
    offload,
    expertOffload: experts && offloadRequest(config.cache),
    draftBlock: speculation?.method === 'mtp',
    lookup:
      speculation?.method === 'ngram' ? { minNgram: speculation.minNgram, maxNgram: speculation.maxNgram } : undefined,
    scheduling: {
      speculation: speculation && { ...speculation, device, offloadedShare: experts?.share },
      enablePrefixCaching: config.cache.enablePrefixCaching,
      publishesEvents: config.cache.kvEventsConfig?.isOn,
      schedulingPolicy,
      prefillShare: maxNumBatchedTokens ?? PREFILL_SHARE[deviceClass],
      patienceSteps: 4096,
      maxOvertakes: 32,
      seed: seed ?? randomBytes(8).readBigUInt64LE(),
    },
    loadTimeoutSeconds: Math.max(MIN_LOAD_SECONDS, stepTimeout),
    profile: profilerConfig && {
      ...profilerConfig,
      partsFolder: resolve(profilerConfig.folder, `.octavo-${randomUUID()}`),
    },
  };
}

function classOf(gpus: readonly ChosenGpu[]): DeviceClass {
  if (gpus.length === 0) return 'cpu';
  return gpus.every(({ memory }) => memory >= LARGE_GPU_GIB * GIB) ? 'largeGpu' : 'gpu';
}
