// The records of the virtual GPU's timing model. They are estimates.
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

interface Queued {
  /** Of the host's calls. */
  readonly order: number;
  readonly device: number;
  readonly stream: string;
}

/** Bytes by device, where -1 is the host. */
type ByDevice = readonly (readonly [number, number])[];

export interface KernelRecord extends Queued {
  readonly kind: 'kernel';
  readonly kernel: string;
  readonly blocks: number;
  /** A programmatic dependent launch. */
  readonly dependent: boolean;
  /** Microseconds that it takes at least, without the gap before it or the links' bandwidth. */
  readonly bounds: Readonly<Record<'latency' | 'dram' | 'l2' | 'issue' | 'tensor', number>>;
  /** With those that it prefetches, and those that it leaves to be written back. */
  readonly dramBytes: number;
  readonly prefetchedBytes: number;
  /** The most times that one warp sends to a peer and then waits for one. */
  readonly hops: number;
  readonly stored: ByDevice;
  readonly loaded: ByDevice;
}

export interface CopyRecord extends Queued {
  readonly kind: 'copy';
  readonly from: number;
  readonly to: number;
  readonly bytes: number;
}

export interface EventRecord extends Queued {
  readonly kind: 'record' | 'wait';
  readonly event: string;
  /** Whether the event was made for timing, as the profiler's are. */
  readonly timed: boolean;
}

export type TimingRecord = KernelRecord | CopyRecord | EventRecord;

/** Times what this process, and those that it starts, do during `run`, which must wait for its kernels. */
export function timeWork(run: () => void, clock: 'decode' | 'prefill' = 'decode'): TimingRecord[] {
  const folder = mkdtempSync(join(tmpdir(), 'octavo-timing-'));
  const path = join(folder, 'timing.jsonl');
  writeFileSync(path, '');
  Object.assign(process.env, { OCTAVO_EMULATOR_TIMING: path, OCTAVO_EMULATOR_CLOCK: clock });
  try {
    run();
    const lines = readFileSync(path, 'utf8').split('\n').filter(Boolean);
    if (lines.length === 0) throw new Error('nothing ran on the virtual GPU');
    return lines.map((line) => JSON.parse(line) as TimingRecord).sort((a, b) => a.order - b.order);
  } finally {
    delete process.env.OCTAVO_EMULATOR_TIMING;
    delete process.env.OCTAVO_EMULATOR_CLOCK;
    rmSync(folder, { recursive: true });
  }
}
