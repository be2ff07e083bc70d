// Which device each rank runs on.
import type { CpuOperands, DeviceOptions, GpuInfo } from '../../addon/types.js';
import { messageOf, UserError } from '../../errors.js';
import type { EngineObserver, EngineOptions } from '../types.js';
import type { Host } from './host.js';

export type Notify = EngineObserver['notice'];

export interface ChosenGpu extends GpuInfo {
  readonly ordinal: number;
}

export interface DevicePlan {
  readonly devices: readonly DeviceOptions[];
  /** One for each rank, or none on the CPU. */
  readonly gpus: readonly ChosenGpu[];
}

/** The kernels need `cp.async` and the 16x8x16 `mma`. */
const OLDEST_ARCHITECTURE = 80;

/** Halves read each expert twice, which by GLM-5's roofline costs as much as the all-reduces of about 500 rows. */
const OVERLAP_ROWS = 1024;

/** What an RTX PRO 6000 reads in the 10 microseconds that a small all-reduce takes over PCIe. */
export const PREFETCH_MEBIBYTES = 14;

/** Scaled int16 is more exact in a sum than float16, and a CPU multiplies it twice as fast. */
const CPU_OPERANDS: Readonly<Record<EngineOptions['dtype'], CpuOperands>> = {
  auto: 'int8',
  int8: 'int8',
  float16: 'int16',
  bfloat16: 'int16',
  float32: 'float32',
};

export function chooseDevices(options: EngineOptions, host: Host, notify: Notify): DevicePlan {
  const found = options.device === 'cpu' ? undefined : findGpus(host);
  if (typeof found === 'string') {
    if (options.device === 'cuda' || options.gpus) throw new UserError(`CUDA cannot be used: ${found}`);
    if (!options.cpuMayStandIn && host.hasNvidiaGpu())
      throw new UserError(
        `this machine has an NVIDIA GPU, but CUDA cannot be used: ${found}; mend that, or pass --device cpu to run without it`,
      );
    notify('warn', `running on the CPU, because CUDA cannot be used: ${found}`);
  }
  return Array.isArray(found) ? onGpus(options, found, notify) : onCpu(options, host, notify);
}

/** The GPUs, or why there are none. */
function findGpus(host: Host): GpuInfo[] | string {
  try {
    const gpus = host.listGpus();
    if (gpus.length === 0) return 'no GPU was found';
    return gpus.some(isSupported) ? gpus : tooOld(gpus[0] as GpuInfo, 0);
  } catch (error) {
    return messageOf(error);
  }
}

function isSupported(gpu: GpuInfo): boolean {
  return gpu.architecture >= OLDEST_ARCHITECTURE;
}

function tooOld({ name, architecture }: GpuInfo, ordinal: number): string {
  return `GPU ${ordinal} (${name}) is sm_${architecture}, and the kernels need sm_${OLDEST_ARCHITECTURE} or later`;
}

function onGpus(options: EngineOptions, found: readonly GpuInfo[], notify: Notify): DevicePlan {
  const { ranks, dtype } = options;
  const present = found.length === 1 ? 'there is only 1 GPU' : `there are only ${found.length} GPUs`;
  if (!options.gpus && ranks > found.length)
    throw new UserError(`${ranks} ranks need ${ranks} GPUs, but ${present}: lower --tp, or pass --device cpu`);
  const ordinals = options.gpus ?? Array.from({ length: ranks }, (_, rank) => rank);
  if (ordinals.length !== ranks)
    throw new UserError(
      `the list of GPUs must name one for each of the ${ranks} ranks, but it is ${ordinals.join(',')}`,
    );
  const gpus = ordinals.map((ordinal) => {
    const gpu = found[ordinal];
    if (!gpu) throw new UserError(`there is no GPU ${ordinal}: ${present}, numbered from 0`);
    if (!isSupported(gpu)) throw new UserError(tooOld(gpu, ordinal));
    return { ...gpu, ordinal };
  });
  if (dtype === 'int8' || dtype === 'float32')
    throw new UserError(`--dtype ${dtype} is not served on a GPU: use float16, or pass --device cpu`);
  noteBfloat16(options, notify);
  if (new Set(ordinals).size < ranks) notify('warn', 'some ranks share a GPU and take turns on it, which is slow');
  return {
    gpus,
    devices: ordinals.map((ordinal) => ({
      kind: 'cuda',
      ordinal,
      graphs: !options.enforceEager,
      allReduce: options.allReduce,
      ncclLibrary: ncclLibrary(),
      overlapRows: options.overlap === false ? undefined : (options.overlapRows ?? OVERLAP_ROWS),
      prefetchBytes: (options.prefetchMebibytes ?? PREFETCH_MEBIBYTES) * 2 ** 20,
    })),
  };
}

function ncclLibrary(): string | undefined {
  const setting = process.env.OCTAVO_NCCL || 'libnccl.so.2';
  return setting === 'off' ? undefined : setting;
}

function onCpu(options: EngineOptions, host: Host, notify: Notify): DevicePlan {
  const { ranks, dtype } = options;
  if (options.gpus) throw new UserError('a list of GPUs cannot go with --device cpu');
  noteBfloat16(options, notify);
  const threads = options.threads ?? Math.max(1, Math.floor(host.cores / ranks));
  const operands = CPU_OPERANDS[dtype];
  return { gpus: [], devices: Array.from({ length: ranks }, () => ({ kind: 'cpu', threads, operands })) };
}

function noteBfloat16({ dtype }: EngineOptions, notify: Notify): void {
  if (dtype === 'bfloat16') notify('info', '--dtype bfloat16 is served as float16, scaled so that it cannot overflow');
}
