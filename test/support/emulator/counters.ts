// The virtual GPU's counts of work. They say nothing about time.
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { sumOf } from '../../../src/bench/sum.js';

/** Global memory traffic. Bytes that several lanes of one request name are counted once. */
export interface Traffic {
  readonly bytesRead: number;
  /** The part of them moved by 16-byte loads and copies. */
  readonly wideBytesRead: number;
  /** The whole 32-byte sectors that each request touches. */
  readonly sectorBytesRead: number;
  /** Bytes that a launch read at least once. */
  readonly distinctBytesRead: number;
  readonly bytesWritten: number;
  /** The distinct 128-byte lines that a launch prefetched. They do not count as read. */
  readonly bytesPrefetched: number;
}

export interface AllocationTraffic extends Traffic {
  readonly address: number;
  /** As given to the driver, which is how a test can tell the weights from the rest. */
  readonly size: number;
  readonly place: 'device' | 'peer' | 'host';
}

export interface SharedPasses {
  readonly passes: number;
  readonly conflictFreePasses: number;
}

interface Origin {
  readonly process: number;
  readonly device: number;
}

export interface KernelWork extends Origin {
  readonly kernel: string;
  readonly blocks: number;
  readonly threads: number;
  readonly sharedBytes: number;
  /** It allows for registers only where the image has SM120 machine code. */
  readonly blocksPerMultiprocessor: number;
  /** PTX instructions, less the moves that only rename a value, for each running lane. */
  readonly threadInstructions: number;
  readonly warpInstructions: number;
  readonly syncDomain: 'default' | 'remote';
  readonly allocations: readonly AllocationTraffic[];
  readonly sharedAccesses: readonly (SharedPasses & { readonly line: string })[];
}

export interface Work {
  /** Every kernel that ran, from a graph or not, in the order that they ended. */
  readonly kernels: readonly KernelWork[];
  /** The host's calls. `launches` are those outside any graph. */
  readonly launches: number;
  readonly graphLaunches: number;
  readonly graphsMade: number;
  readonly synchronizations: number;
}

type Entry =
  | (KernelWork & { readonly kind: 'kernel' })
  | (Origin & { kind: 'launch' | 'graph' | 'instantiation' | 'synchronization' });

/** Reads a file that OCTAVO_EMULATOR_COUNTERS named. */
export function readWork(path: string): Work {
  const lines = readFileSync(path, 'utf8').split('\n').filter(Boolean);
  const entries = lines.map((line) => JSON.parse(line) as Entry);
  const calls = (kind: Entry['kind']): number => entries.filter((entry) => entry.kind === kind).length;
  return {
    kernels: entries.filter((entry) => entry.kind === 'kernel'),
    launches: calls('launch'),
    graphLaunches: calls('graph'),
    graphsMade: calls('instantiation'),
    synchronizations: calls('synchronization'),
  };
}

/** Counts what this process, and those that it starts, do during `run`, which must wait for its kernels. */
export async function countWork(run: () => unknown): Promise<Work> {
  const folder = mkdtempSync(join(tmpdir(), 'octavo-counters-'));
  const path = join(folder, 'work.jsonl');
  writeFileSync(path, '');
  process.env.OCTAVO_EMULATOR_COUNTERS = path;
  try {
    await run();
    const work = readWork(path);
    if (work.kernels.length === 0) throw new Error('no kernel ran on the virtual GPU');
    return work;
  } finally {
    delete process.env.OCTAVO_EMULATOR_COUNTERS;
    rmSync(folder, { recursive: true });
  }
}

/** The kernels' traffic to the allocations that `choose` accepts. */
export function trafficOf(
  kernels: readonly KernelWork[],
  choose: (allocation: AllocationTraffic) => boolean = () => true,
): Traffic & { readonly wideShare: number; readonly sectorEfficiency: number } {
  const chosen = kernels.flatMap((kernel) => kernel.allocations).filter(choose);
  const total = (field: keyof Traffic): number => sumOf(chosen, (allocation) => allocation[field]);
  return {
    bytesRead: total('bytesRead'),
    wideBytesRead: total('wideBytesRead'),
    sectorBytesRead: total('sectorBytesRead'),
    distinctBytesRead: total('distinctBytesRead'),
    bytesWritten: total('bytesWritten'),
    bytesPrefetched: total('bytesPrefetched'),
    wideShare: total('wideBytesRead') / total('bytesRead'),
    sectorEfficiency: total('bytesRead') / total('sectorBytesRead'),
  };
}

/** Shared-memory passes over the conflict-free number: 1 at best, and where shared memory is not used. */
export function bankConflictRatio(kernels: readonly KernelWork[]): number {
  const accesses = kernels.flatMap((kernel) => kernel.sharedAccesses);
  const needed = sumOf(accesses, (access) => access.conflictFreePasses);
  return needed === 0 ? 1 : sumOf(accesses, (access) => access.passes) / needed;
}
