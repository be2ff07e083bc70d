// Which device each rank runs on.

import type { CpuOperands, DeviceOptions, GpuInfo } from '../../addon/types.js';
import { messageOf, UserError } from '../../errors.js';
import type { EngineConfig } from '../config/config.js';
import type { Notify } from '../types.js';
import type { Host } from './host.js';
import { tuningRequest } from './tuning.js';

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

/** Scaled int16 is more exact in a sum than float16, and a CPU multiplies it twice as fast. */
const CPU_OPERANDS: Readonly<Record<EngineConfig['model']['dtype'], CpuOperands>> = {
  auto: 'int8',
  int8: 'int8',
  float16: 'int16',
  bfloat16: 'int16',
  float32: 'float32',
};

export function chooseDevices(config: EngineConfig, host: Host, notify: Notify): DevicePlan {
  const { device, devices } = config.parallel;
  const found = device === 'cpu' ? undefined : findGpus(host);
  if (typeof found === 'string') {
    if (device === 'cuda' || devices) throw new UserError(`CUDA cannot be used: ${found}`);
    if (!config.cpuMayStandIn && host.hasNvidiaGpu())
      throw new UserError(
        `this machine has an NVIDIA GPU, but CUDA cannot be used: ${found}; mend that, or pass --device cpu to run without it`,
      );
    notify('warn', `running on the CPU, because CUDA cannot be used: ${found}`);
  }
  return Array.isArray(found) ? onGpus(config, found, notify) : onCpu(config, host, notify);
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

function onGpus({ model, parallel }: EngineConfig, found: readonly GpuInfo[], notify: Notify): DevicePlan {
  const ranks = parallel.tensorParallelSize;
  const present = found.length === 1 ? 'there is only 1 GPU' : `there are only ${found.length} GPUs`;
  if (!parallel.devices && ranks > found.length)
    throw new UserError(`${ranks} ranks need ${ranks} GPUs, but ${present}: lower --tp, or pass --device cpu`);
  const ordinals = parallel.devices ?? inPcieOrder(found.slice(0, ranks));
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
  if (model.dtype === 'int8' || model.dtype === 'float32')
    throw new UserError(`--dtype ${model.dtype} is not served on a GPU: use float16, or pass --device cpu`);
  noteBfloat16(model, notify);
  if (new Set(ordinals).size < ranks) notify('warn', 'some ranks share a GPU and take turns on it, which is slow');
  return {
    gpus,
    devices: ordinals.map((ordinal) => ({
      kind: 'cuda',
      ordinal,
      graphs: !model.enforceEager,
      allReduce: parallel.allReduce,
      pull: parallel.allReducePull === 'auto' ? undefined : parallel.allReducePull === 'on',
      ncclLibrary: ncclLibrary(),
      ...tuningRequest(parallel).defaults,
    })),
  };
}

/** Bus numbers follow the PCIe tree, so neighbouring ranks then share a switch where they can. */
function inPcieOrder(gpus: readonly GpuInfo[]): number[] {
  const addressOf = (ordinal: number): bigint => BigInt(`0x${gpus[ordinal]?.pciAddress.replace(/\W/g, '')}`);
  return [...gpus.keys()].sort((a, b) => Number(addressOf(a) - addressOf(b)));
}

function ncclLibrary(): string | undefined {
  const setting = process.env.OCTAVO_NCCL || 'libnccl.so.2';
  return setting === 'off' ? undefined : setting;
}

function onCpu({ model, parallel }: EngineConfig, host: Host, notify: Notify): DevicePlan {
  const ranks = parallel.tensorParallelSize;
  if (parallel.devices) throw new UserError('a list of GPUs cannot go with --device cpu');
  noteBfloat16(model, notify);
  const threads = parallel.threads ?? Math.max(1, Math.floor(host.cores / ranks));
  const operands = CPU_OPERANDS[model.dtype];
  return { gpus: [], devices: Array.from({ length: ranks }, () => ({ kind: 'cpu', threads, operands })) };
}

function noteBfloat16({ dtype }: EngineConfig['model'], notify: Notify): void {
  if (dtype === 'bfloat16') notify('info', '--dtype bfloat16 is served as float16, scaled so that it cannot overflow');
}
