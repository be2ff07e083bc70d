// The engine's flags, and the configs that they resolve to.
import type { LogprobsMode } from '../../addon/ops.js';
import { ALL_REDUCE_CHOICES, type CacheFormat } from '../../addon/types.js';
import { UserError } from '../../errors.js';
import { type Args, type Config, type Flag, flag, off, on, optional, resolve } from '../../flags/flag.js';
import * as kinds from '../../flags/kinds.js';
import type { ConstraintModule } from '../types.js';
import { readHfOverrides } from './hf-overrides.js';
import { readKvEventsConfig } from './kv-events.js';
import { readProfilerConfig } from './profiler.js';
import { readSpeculativeConfig } from './speculation.js';

const { choice, integer, json } = kinds;

export type DeviceClass = 'cpu' | 'gpu' | 'largeGpu';
export const LARGE_GPU_GIB = 70;
const MAX_RANKS = 16;
export const MIN_BLOCK_SIZE = 16;

/** The plan takes one of `defaults` once it has chosen the devices. */
function byDevice(
  kind: kinds.Kind<number>,
  { cpu, gpu, largeGpu = gpu }: { cpu: number; gpu: number; largeGpu?: number },
  help: string,
): Flag<number | undefined> & { readonly defaults: Readonly<Record<DeviceClass, number>> } {
  const large = largeGpu === gpu ? '' : `, ${largeGpu} on one of ${LARGE_GPU_GIB} GiB or more`;
  return { ...optional(kind, `${gpu} on a GPU${large}, ${cpu} on the CPU`, help), defaults: { cpu, gpu, largeGpu } };
}

export const MODEL_FLAGS = {
  dtype: flag(
    choice(['auto', 'float16', 'bfloat16', 'float32', 'int8'], { half: 'float16', float: 'float32' }),
    'auto',
    'The type of activations in matmuls. `auto` is `float16` on a GPU and `int8` on the CPU. `bfloat16` is served as `float16`, which the CPU keeps as scaled int16. `float32` and `int8` are for the CPU',
  ),
  maxModelLen: flag(
    kinds.sizeOrAuto,
    'auto',
    "Prompt plus output, in tokens. `auto` is the model's context, or what the cache holds if that is less; it is 2048 for a file that has lost its indexer",
  ),
  hfOverrides: optional(
    json(readHfOverrides),
    'none',
    'Which layers select their own keys: `index_topk_pattern`, with `F` for one that does and `S` for one that shares the last selection, or `index_topk_freq` and `index_skip_topk_offset`. A `use_index_cache` of false turns them off',
  ),
  enforceEager: off('Launch kernels one by one, without CUDA graphs'),
  seed: optional(kinds.seed, 'random', 'Seeds the requests that bring no seed'),
  logprobsMode: flag(
    choice<LogprobsMode>(['raw_logprobs', 'raw_logits', 'processed_logprobs', 'processed_logits']),
    'raw_logprobs',
    'What logprobs report. The processed ones come after penalties, temperature and cuts',
  ),
};

export const PARALLEL_FLAGS = {
  tensorParallelSize: optional(
    integer(1, MAX_RANKS),
    '1, or the length of `--devices`',
    'Ranks. Each is a process',
    'tp',
  ),
  decodeContextParallelSize: optional(
    integer(1, 16),
    '1, or the least that holds `--max-model-len`',
    "Ranks that shard an MLA model's cache among them, and so hold that many times the tokens. It divides `--tp`",
    'dcp',
  ),
  dataParallelSize: flag(
    integer(1, MAX_RANKS),
    1,
    'Multiplies `--tp`, and for an MLA model `-dcp`: one model on all of those GPUs, whose cache is sharded',
    'dp',
  ),
  device: flag(
    choice(['auto', 'cuda', 'cpu'], { gpu: 'cuda' }),
    'auto',
    'Where the model runs. Without CUDA, `auto` takes the CPU with a warning; but on a machine with an NVIDIA GPU it does so only for the demo',
  ),
  devices: optional(
    kinds.indices,
    'the first GPUs, in PCIe order',
    'The GPU of each rank. Ranks may share one, slowly',
    'device-ids',
  ),
  threads: optional(integer(1, 1024), 'the cores, shared among the ranks', 'CPU threads for each rank'),
  allReduce: flag(choice(ALL_REDUCE_CHOICES), 'auto', 'How GPUs exchange data. `auto` tests the links at the start'),
  allReducePull: flag(
    choice(['auto', 'on', 'off']),
    'auto',
    "Whether GPUs read their peers' memory in place of writing to it. `auto` does where that is twice as fast",
  ),
  enableDbo: on('Run long prefill steps in halves, whose all-reduces overlap compute'),
  dboPrefillTokenThreshold: optional(integer(2), '1024, or as tuned', 'Tokens in a step from which it is halved'),
  weightPrefetchMib: optional(
    integer(0, 1024),
    '8, or as tuned',
    'Weights fetched into the L2 cache during a one-row all-reduce, and in proportion during other launches; 0 is off',
  ),
  weightPrefetchStride: optional(kinds.powerOfTwo(32, 128), '128, or as tuned', 'Bytes between two such prefetches'),
  dependentLaunch: flag(
    choice(['auto', 'on', 'off']),
    'auto',
    "Whether a decoding step's kernels start before the one ahead has ended, from sm_90 on. `auto` is on, or as tuned",
  ),
  autotuneSeconds: flag(
    integer(0, 86_400),
    30,
    'The most time spent on tuning GPUs to the machine, at the first start; 0 keeps the defaults',
  ),
};

export const CACHE_FLAGS = {
  gpuMemoryUtilization: flag(kinds.share, 0.92, "The share of each GPU's memory to use"),
  cpuOffloadGb: flag(kinds.gibibytes, 0, 'Routed experts that lie in host memory, for each GPU. The least chosen do'),
  cpuMoe: off('All routed experts lie in host memory'),
  nCpuMoe: flag(integer(0), 0, 'As much lies in host memory as the routed experts of so many of the first layers take'),
  kvCacheDtype: flag(
    choice(['auto', 'float16', 'fp8'], { half: 'float16', bfloat16: 'float16', fp8_e4m3: 'fp8', fp8_ds_mla: 'fp8' }),
    'auto',
    "The cache's type. `auto` is `float16`; `fp8` (E3M4) holds 1.8 times the tokens, less exactly",
  ),
  kvCacheMemoryBytes: optional(kinds.size(), 'from free memory', "The cache's size on each rank"),
  numGpuBlocksOverride: optional(integer(1), 'none', "The cache's size in pages. It beats the other sizes"),
  blockSize: byDevice(
    kinds.powerOfTwo(1, 4096),
    { cpu: 16, gpu: 64 },
    `Tokens in a cache page, on each rank that shards it. Under ${MIN_BLOCK_SIZE} it has no effect`,
  ),
  enablePrefixCaching: on('Reuse the cache of prompts that start alike'),
  kvOffloadingSize: optional(
    kinds.gibibytes,
    'a quarter of the free memory with GPUs or a folder, else 0',
    'Host memory for the prefix cache, over all ranks; 0 is off',
  ),
  kvOffloadingDir: optional(
    kinds.text('FOLDER'),
    'off',
    'Keeps the prefix cache on disk too, where it outlives the server',
  ),
  kvOffloadingDiskSize: optional(
    kinds.gibibytes,
    'half of the room on its disk',
    "The most that the folder's files may take",
  ),
  kvEventsConfig: optional(
    json(readKvEventsConfig),
    'off',
    "Publishes the prefix cache's changes to a router, under `enable_kv_cache_events`. Also `endpoint`, `replay_endpoint`, `topic`, `buffer_steps` and `hwm`",
  ),
};

export const SCHEDULER_FLAGS = {
  maxNumSeqs: byDevice(integer(1, 4096), { cpu: 64, gpu: 256 }, 'Sequences in a step'),
  maxNumBatchedTokens: byDevice(kinds.size(2 ** 20), { cpu: 512, gpu: 2048, largeGpu: 8192 }, 'Tokens in a step'),
  maxNumQueuedSeqs: flag(integer(1), 4096, 'Waiting sequences past which a request gets 429', 'max-num-queued-reqs'),
  schedulingPolicy: flag(choice(['fcfs', 'priority']), 'priority', "`fcfs` ignores the requests' `priority`"),
  speculativeConfig: optional(
    json(readSpeculativeConfig),
    '`mtp`, if the model has the block',
    'Drafts: `method` (`mtp`, `ngram` or `none`), `num_speculative_tokens`, `disable_by_batch_size`, `prompt_lookup_min` and `prompt_lookup_max`. A draft model is refused',
    'sc',
  ),
};

export const EXECUTOR_FLAGS = {
  // A step of a large model on a CPU, or on an emulated GPU, can take minutes.
  stepTimeout: flag(
    integer(1, 604_800),
    1200,
    'Seconds with no step ending before the workers count as failed. `/health` turns 503 after a tenth of that',
  ),
  maxRestarts: flag(integer(0), 10, 'Restarts in a row of failed workers before the server exits; 0 is none'),
  profilerConfig: optional(
    json(readProfilerConfig),
    'off',
    'Turns on `/start_profile` and `/stop_profile`, which write a trace to `torch_profiler_dir`. Also `delay_iterations`, `max_iterations` and `torch_profiler_use_gzip`',
  ),
};

type EngineFlags = typeof MODEL_FLAGS &
  typeof PARALLEL_FLAGS &
  typeof CACHE_FLAGS &
  typeof SCHEDULER_FLAGS &
  typeof EXECUTOR_FLAGS;

export interface EngineArgs extends Args<EngineFlags> {
  /** A GGUF file, any part of one, or their folder. */
  readonly modelPath: string;
  /** Under `auto`, whether the CPU may stand in for an NVIDIA GPU that is present and cannot be used. */
  readonly cpuMayStandIn?: boolean | undefined;
  /** Loaded on the scheduler's thread. */
  readonly constraints?: ConstraintModule | undefined;
}

export type CacheConfig = Config<typeof CACHE_FLAGS> & { readonly format: CacheFormat };
export type SchedulerConfig = Config<typeof SCHEDULER_FLAGS>;

export interface EngineConfig extends Omit<EngineArgs, keyof EngineFlags> {
  readonly model: Config<typeof MODEL_FLAGS>;
  readonly parallel: Config<typeof PARALLEL_FLAGS> & { readonly tensorParallelSize: number };
  readonly cache: CacheConfig;
  readonly scheduler: SchedulerConfig;
  readonly executor: Config<typeof EXECUTOR_FLAGS>;
}

export function engineConfig(args: EngineArgs): EngineConfig {
  const { modelPath, cpuMayStandIn, constraints, devices, dataParallelSize = 1, blockSize = 0 } = args;
  const tensorParallelSize =
    args.tensorParallelSize === undefined
      ? (devices?.length ?? dataParallelSize)
      : args.tensorParallelSize * dataParallelSize;
  if (dataParallelSize > 1 && (tensorParallelSize > MAX_RANKS || tensorParallelSize % dataParallelSize !== 0))
    throw new UserError(
      `--data-parallel-size ${dataParallelSize} makes ${tensorParallelSize} ranks, which must be a multiple of it and at most ${MAX_RANKS}`,
    );
  const cache = resolve(CACHE_FLAGS, { ...args, blockSize: blockSize < MIN_BLOCK_SIZE ? undefined : blockSize });
  return {
    modelPath,
    cpuMayStandIn,
    constraints,
    model: resolve(MODEL_FLAGS, args),
    parallel: { ...resolve(PARALLEL_FLAGS, args), tensorParallelSize },
    cache: { ...cache, format: args.kvCacheDtype === 'fp8' ? 'fp8' : 'f16' },
    scheduler: resolve(SCHEDULER_FLAGS, args),
    executor: resolve(EXECUTOR_FLAGS, args),
  };
}
