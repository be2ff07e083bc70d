// The limits that a container or a service manager sets on this process.
import { readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { dirname, join } from 'node:path';

/** The text of a file, or nothing if it cannot be read. */
export type FileReader = (path: string) => string | undefined;

export function readIfPresent(path: string): string | undefined {
  try {
    return readFileSync(path, 'latin1');
  } catch {
    return undefined;
  }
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

export const usableCores = (): number => Math.min(availableParallelism(), coreQuota(readIfPresent));
