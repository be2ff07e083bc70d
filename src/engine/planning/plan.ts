// From options, a model and a host to everything that starting the workers needs. No process is started here.
import { randomBytes } from 'node:crypto';
import type { LogprobsMode, MatchLengths } from '../../addon/ops.js';
import type { CacheFormat, DeviceOptions } from '../../addon/types.js';
import { UserError } from '../../errors.js';
import type { StepLimits } from '../../model/limits.js';
import { packagePath } from '../../package-root.js';
import { GIB } from '../../units.js';
import type { CacheSize } from '../../worker/rank-types.js';
import type { ModelStamp } from '../executor/model-stamp.js';
import { planProfiles } from '../executor/profiler.js';
import type { SchedulerSettings } from '../scheduler/types.js';
import type { ConstraintModule, EngineOptions, ProfilePlan } from '../types.js';
import { type ChosenGpu, chooseDevices, type Notify } from './devices.js';
import type { Host } from './host.js';
import { type ModelFootprint, planCache } from './memory-plan.js';
import { stepLimits } from './step-limits.js';

export interface EnginePlan {
  readonly modelPath: string;
  /** If present, workers are refused once the files have changed. */
  readonly files?: ModelStamp;
  readonly workerScript: string;
  readonly device: 'cpu' | 'cuda';
  /** One for each rank. */
  readonly devices: readonly DeviceOptions[];
  /** For each rank, the processors that it is bound to, if it is. */
  readonly cpus: readonly (readonly number[] | undefined)[];
  readonly vocabularySize: number;
  /** Over all ranks. */
  readonly weightBytes: number;
  /** The longest sequence, if the cache were no limit. */
  readonly wantedLength: number;
  readonly limits: StepLimits;
  readonly cache: CacheSize;
  readonly cacheFormat?: CacheFormat | undefined;
  readonly minPages: number;
  readonly logprobsMode: LogprobsMode;
  readonly draftBlock: boolean;
  readonly lookup?: MatchLengths | undefined;
  readonly scheduling: Omit<SchedulerSettings, 'limits' | 'vocabularySize' | 'cachePages'>;
  readonly maxQueuedSequences: number;
  readonly stepTimeoutSeconds: number;
  /** The longest that a load may make no progress, and that one rank waits for another. */
  readonly loadTimeoutSeconds: number;
  readonly maxRestarts: number;
  readonly constraints: ConstraintModule | undefined;
  readonly profile?: ProfilePlan | undefined;
}

export const MAX_RANKS = 16;

/** A load may go this long without progress, however short a step's deadline is. */
const LEAST_LOAD_SECONDS = 600;

interface StepDefaults {
  readonly rows: number;
  readonly prefillShare: number;
  readonly sequences: number;
  readonly pageSize: number;
}

const CPU_STEPS: StepDefaults = { rows: 512, prefillShare: 128, sequences: 64, pageSize: 16 };
const GPU_STEPS: StepDefaults = { rows: 2048, prefillShare: 2048, sequences: 256, pageSize: 64 };
const LARGE_GPU_STEPS: StepDefaults = { ...GPU_STEPS, rows: 8192 };
const LARGE_GPU_BYTES = 70 * GIB;

export function planEngine(options: EngineOptions, model: ModelFootprint, host: Host, notify: Notify): EnginePlan {
  checkOptions(options, model);
  const { devices, gpus } = chooseDevices(options, host, notify);
  const defaults = stepDefaults(gpus);
  const device = gpus.length > 0 ? 'cuda' : 'cpu';
  const { speculation } = model;
  const pageSize = options.pageSize ?? defaults.pageSize;
  const askedSequences = options.maxSequences ?? defaults.sequences;
  const askedRows = options.maxBatchedTokens ?? Math.max(defaults.rows, askedSequences);
  const sequences = Math.min(askedSequences, askedRows);
  if (options.maxSequences !== undefined && sequences < askedSequences)
    notify('warn', `at most ${sequences} sequences will run at once, since a step holds only that many tokens`);
  const limitsFor = (length: number): StepLimits =>
    stepLimits(
      { rows: Math.min(askedRows, sequences * length), sequences, pageSize, length },
      model.vocabularySize,
      speculation !== undefined,
    );

  const wantedLength = options.maxModelLength ?? model.defaultLength ?? model.contextLength;
  const { cache, minPages, mostPages } = planCache(options, model, limitsFor(wantedLength), gpus, host.availableMemory);
  const limits = limitsFor(Math.min(wantedLength, mostPages * pageSize));
  // A step of a large model on a CPU, or on an emulated GPU, can take minutes.
  const stepTimeoutSeconds = options.stepTimeoutSeconds ?? 1200;
  return {
    modelPath: options.modelPath,
    workerScript: packagePath('dist/worker/main.js'),
    device,
    devices,
    cpus: gpus.map((gpu) => host.cpusNear(gpu)),
    vocabularySize: model.vocabularySize,
    weightBytes: model.weightBytes(options.ranks).reduce((sum, bytes) => sum + bytes, 0),
    wantedLength,
    limits,
    cache,
    minPages,
    cacheFormat: options.cacheFormat,
    logprobsMode: options.logprobsMode ?? 'raw_logprobs',
    draftBlock: speculation?.method === 'mtp',
    lookup:
      speculation?.method === 'ngram'
        ? { leastMatch: speculation.leastMatch, mostMatch: speculation.mostMatch }
        : undefined,
    scheduling: {
      speculation: speculation && { ...speculation, device },
      prefixCaching: options.prefixCaching ?? true,
      policy: options.schedulingPolicy ?? 'priority',
      prefillShare: options.maxBatchedTokens ?? defaults.prefillShare,
      patienceSteps: 4096,
      maxOvertakes: 32,
      seed: options.seed ?? randomBytes(8).readBigUInt64LE(),
    },
    maxQueuedSequences: options.maxQueuedSequences ?? 4096,
    stepTimeoutSeconds,
    loadTimeoutSeconds: Math.max(LEAST_LOAD_SECONDS, stepTimeoutSeconds),
    maxRestarts: options.maxRestarts ?? 10,
    constraints: options.constraints,
    profile: options.profile && planProfiles(options.profile),
  };
}

function stepDefaults(gpus: readonly ChosenGpu[]): StepDefaults {
  if (gpus.length === 0) return CPU_STEPS;
  return gpus.every(({ memory }) => memory >= LARGE_GPU_BYTES) ? LARGE_GPU_STEPS : GPU_STEPS;
}

function checkOptions(options: EngineOptions, { contextLength }: ModelFootprint): void {
  const { pageSize, gpuMemoryUtilization: utilization, maxModelLength, stepTimeoutSeconds } = options;
  checkRange('--tp', options.ranks, 1, MAX_RANKS);
  checkRange('--threads', options.threads, 1, 1024);
  checkRange('--max-num-seqs', options.maxSequences, 1, 4096);
  checkRange('--max-num-batched-tokens', options.maxBatchedTokens, 1, 2 ** 20);
  checkRange('--block-size', pageSize, 16, 4096);
  checkRange('--max-model-len', maxModelLength, 1);
  checkRange('--kv-cache-memory-bytes', options.cacheBytes, 1);
  checkRange('--num-gpu-blocks-override', options.cachePages, 1);
  checkRange("the queue's limit", options.maxQueuedSequences, 0);
  checkRange('--max-restarts', options.maxRestarts, 0);
  if (pageSize !== undefined && (pageSize & (pageSize - 1)) !== 0)
    throw new UserError(`--block-size must be a power of two, not ${pageSize}`);
  if (utilization !== undefined && !(utilization > 0 && utilization <= 1))
    throw new UserError(`--gpu-memory-utilization must be above 0 and at most 1, not ${utilization}`);
  if (stepTimeoutSeconds !== undefined && !(stepTimeoutSeconds > 0 && stepTimeoutSeconds <= 604_800))
    throw new UserError(`a step's deadline must be above 0 s and at most a week, not ${stepTimeoutSeconds}`);
  if (maxModelLength !== undefined && maxModelLength > contextLength)
    throw new UserError(
      `--max-model-len ${maxModelLength} is more than the model's context of ${contextLength} tokens`,
    );
}

function checkRange(name: string, value: number | undefined, least: number, most?: number): void {
  if (value === undefined || (Number.isInteger(value) && value >= least && value <= (most ?? value))) return;
  const range = most === undefined ? `of at least ${least}` : `from ${least} to ${most}`;
  throw new UserError(`${name} must be a whole number ${range}, not ${value}`);
}
