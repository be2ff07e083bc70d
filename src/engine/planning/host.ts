// What the machine offers.
import { existsSync, readdirSync } from 'node:fs';
import { freemem } from 'node:os';
import { join } from 'node:path';
import { loadAddon } from '../../addon/load.js';
import type { GpuInfo } from '../../addon/types.js';
import { type FileReader, memoryQuota, readIfPresent, usableCores } from '../../cgroup.js';

export interface Host {
  /** Throws, saying why, when CUDA cannot be used. */
  listGpus(): GpuInfo[];
  /** Whether the machine has an NVIDIA GPU, with a working driver or without. */
  hasNvidiaGpu(): boolean;
  /** Those of our processors that lie on a GPU's NUMA node, unless that is all or none of them. */
  cpusNear(gpu: GpuInfo): number[] | undefined;
  readonly cores: number;
  /** Bytes that can be had without swapping or passing a cgroup's limit. */
  readonly availableMemory: number;
}

export function currentHost(): Host {
  const addon = loadAddon();
  return {
    listGpus: () => {
      if (!addon.hasCuda) throw new Error('this build has no CUDA, as it was made without nvcc');
      return addon.listGpus();
    },
    hasNvidiaGpu: () =>
      NVIDIA_DEVICE_FILES.some(existsSync) ||
      (existsSync(PCI_DEVICES) && readdirSync(PCI_DEVICES).some((address) => isNvidiaGpu(readIfPresent, address))),
    cpusNear: ({ pciAddress }) => cpusNear(readIfPresent, pciAddress),
    cores: usableCores(),
    availableMemory: Math.min(freemem(), memoryQuota(readIfPresent)),
  };
}

/** For plans that are made for cards which need not be here. */
export function hostOfGpus(gpus: readonly GpuInfo[]): Host {
  return {
    listGpus: () => [...gpus],
    hasNvidiaGpu: () => true,
    cpusNear: () => undefined,
    cores: 1,
    availableMemory: 0,
  };
}

const PCI_DEVICES = '/sys/bus/pci/devices';

/** A sandbox may pass a GPU through and show no PCI bus. */
const NVIDIA_DEVICE_FILES = ['/dev/nvidia0', '/dev/nvidiactl'];

/** PCI class 3 is a display or 3D controller. NVIDIA makes bridges and sound devices too. */
export function isNvidiaGpu(read: FileReader, pciAddress: string): boolean {
  const field = (name: string): number => Number(read(join(PCI_DEVICES, pciAddress, name)));
  return field('vendor') === 0x10de && field('class') >> 16 === 3;
}

/** Reads a list such as `0-3,8`. */
function cpuList(text: string | undefined): number[] {
  return [...(text ?? '').matchAll(/(\d+)(?:-(\d+))?/g)].flatMap(([, first, last = first]) =>
    Array.from({ length: Number(last) - Number(first) + 1 }, (_, offset) => Number(first) + offset),
  );
}

export function cpusNear(read: FileReader, pciAddress: string): number[] | undefined {
  const allowed = cpuList(read('/proc/self/status')?.match(/^Cpus_allowed_list:(.*)$/m)?.[1]);
  const local = new Set(cpuList(read(join(PCI_DEVICES, pciAddress.toLowerCase(), 'local_cpulist'))));
  const near = allowed.filter((cpu) => local.has(cpu));
  return near.length > 0 && near.length < allowed.length ? near : undefined;
}
