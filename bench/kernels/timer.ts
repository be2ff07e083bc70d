// Times operations on a real GPU. Run twice in a row, one would find its weights in the L2 cache, so each run follows
// a product that reads more than the cache holds, and that product's own time is taken away.
import type { NamedOperation } from '../../src/addon/ops.js';
import type { Extent } from '../../src/addon/types.js';
import { tensorTypeNamed } from '../../src/gguf/tensor-types.js';
import { addon } from '../../test/support/kernels.js';
import { leastBytesOf } from './needs.js';
import type { RankShare } from './rank-share.js';
import { fixed, type Line, megabytes, percent } from './table.js';

export interface TimerSettings {
  /** Well over the size of the cache. */
  readonly sweepBytes: number;
  readonly repeats: number;
  readonly rounds: number;
}

const SWEEP_WIDTH = 4096;

export class Timer {
  /** Bytes a second, reads and writes together. */
  readonly bandwidth: number;
  private readonly sweep: NamedOperation;

  constructor(
    private readonly share: RankShare,
    private readonly settings: TimerSettings,
  ) {
    const { device, limits } = share;
    this.bandwidth = addon.measureCopyBandwidth(0, settings.sweepBytes);
    const rows = settings.sweepBytes / 2 / SWEEP_WIDTH;
    const weight = device.createMatrix({ type: tensorTypeNamed('F16').id, groups: 1, rows, cols: SWEEP_WIDTH });
    const input = device.createBuffer({ format: 'operand', rows: limits.outputs, width: SWEEP_WIDTH });
    const output = device.createBuffer({ format: 'f32', rows: limits.outputs, width: rows });
    this.sweep = { kind: 'project', name: 'sweep', over: 'outputs', input, parts: [{ weight, output }] };
  }

  time(operation: NamedOperation, extent: Extent): Line {
    const seconds = this.secondsFor([this.sweep, operation], extent) - this.secondsFor([this.sweep], extent);
    const bytes = leastBytesOf(this.share, operation, extent);
    return {
      Operation: operation.name,
      Microseconds: fixed(seconds * 1e6, 1),
      'Least MB': megabytes(bytes),
      'Share of copy bandwidth': seconds > 0 ? percent(bytes / seconds / this.bandwidth) : 'too quick to time',
    };
  }

  private secondsFor(operations: readonly NamedOperation[], extent: Extent): number {
    const { device } = this.share;
    const { repeats, rounds } = this.settings;
    const program = device.compile(Array.from({ length: repeats }, () => operations).flat());
    const times = Array.from({ length: rounds }, () => {
      const start = performance.now();
      device.run(program, extent);
      return (performance.now() - start) / 1000;
    });
    return Math.min(...times) / repeats;
  }
}
