// What the machine offers.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { availableParallelism, freemem } from 'node:os';
import { dirname, join } from 'node:path';
import { loadAddon } from '../addon/load.js';
import type { GpuInfo } from '../addon/types.js';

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

/** The text of a file, or nothing if it cannot be read. */
export type FileReader = (path: string) => string | undefined;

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
    cores: Math.min(availableParallelism(), coreQuota(readIfPresent)),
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

function readIfPresent(path: string): string | undefined {
  try {
    return readFileSync(path, 'latin1');
  } catch {
    return undefined;
  }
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

const CGROUP_ROOT = '/sys/fs/cgroup';

/** The folders of this process's cgroup and of those above it, in version 2 and in version 1's `controller`. */
function cgroupFolders(read: FileReader, controller: string): string[] {
  const folders: string[] = [];
  for (const [, controllers, path] of (read('/proc/self/cgroup') ?? '').matchAll(/^\d+:([^:]*):(\/.*)$/gm)) {
    if (controllers && !controllers.split(',').includes(controller)) continue;
    const root = controllers ? join(CGROUP_ROOT, controller) : CGROUP_ROOT;
    for (let folder = path as string; folder !== '/'; folder = dirname(folder)) folders.push(join(root, folder));
    folders.push(root);
  }
  return folders;
}

/** The bytes left under the tightest cgroup limit. Cached file pages count as free, since the kernel reclaims them. */
export function memoryQuota(read: FileReader): number {
  let left = Number.POSITIVE_INFINITY;
  for (const folder of cgroupFolders(read, 'memory')) {
    const file = (name: string): string | undefined => read(join(folder, `memory.${name}`));
    const limit = Number(file('max') ?? file('limit_in_bytes'));
    if (!(limit > 0)) continue;
    const used = Number(file('current') ?? file('usage_in_bytes') ?? 0);
    const stat = file('stat') ?? '';
    const field = (name: string): number =>
      Number((stat.match(`(?:^|\n)total_${name} (\\d+)`) ?? stat.match(`(?:^|\n)${name} (\\d+)`))?.[1] ?? 0);
    left = Math.min(left, Math.max(0, limit - used + field('active_file') + field('inactive_file')));
  }
  return left;
}

/** How many cores' worth of time the tightest cgroup quota allows. */
export function coreQuota(read: FileReader): number {
  let cores = Number.POSITIVE_INFINITY;
  for (const folder of cgroupFolders(read, 'cpu')) {
    const file = (name: string): string | undefined => read(join(folder, `cpu.${name}`));
    const [quota, period] = file('max')?.split(' ') ?? [file('cfs_quota_us'), file('cfs_period_us')];
    if (Number(quota) > 0 && Number(period) > 0) cores = Math.min(cores, Math.ceil(Number(quota) / Number(period)));
  }
  return cores;
}
