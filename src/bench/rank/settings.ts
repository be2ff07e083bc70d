import type { NamedOperation } from '../../addon/ops.js';
import type { Device, DeviceOptions, Extent } from '../../addon/types.js';
import { GIB, MIB } from '../../units.js';
import type { StepCase } from './generated-rank.js';
import { layersOf, type ModelSize } from './glm5.js';

export interface RankWorkload {
  /** Whole steps, or each kind of operation on its own. */
  readonly unit: 'steps' | 'kernels';
  readonly size: ModelSize;
  readonly ranks: number;
  readonly layers: number;
  readonly cases: readonly StepCase[];
  /** Each figure is the median of this many timings. */
  readonly rounds: number;
  /** About how long one timing of steps lasts. */
  readonly roundSeconds: number;
  /** For the copy that measures bandwidth and the sweep that empties the cache: well over the cache's size. */
  readonly sweepBytes: number;
}

export interface RankBenchSettings extends RankWorkload {
  readonly device: DeviceOptions;
  /** The operations to time, by name. */
  readonly only?: RegExp;
  /** More fields for an operation's figure. It has just run. */
  annotate?(device: Device, operation: NamedOperation, extent: Extent): object;
}

const decode = (rows: number, context: number): StepCase => ({ rows, sequences: rows, context });
const prefill = (rows: number, context: number): StepCase => ({ rows, sequences: 1, context });

export function stepSettings(size: ModelSize = 'full'): RankWorkload {
  const common = { unit: 'steps', size, ranks: 8, layers: layersOf(size) } as const;
  if (size === 'small') {
    return { ...common, cases: [decode(2, 48), prefill(24, 96)], rounds: 1, roundSeconds: 0.01, sweepBytes: MIB };
  }
  // The longest of these share one size of cache, which fits beside the weights in 80 GB.
  const cases = [
    decode(1, 1024),
    decode(1, 32_768),
    decode(4, 1024),
    decode(32, 1024),
    prefill(2048, 2048),
    prefill(8192, 8192),
    prefill(2048, 32_768),
  ];
  return { ...common, cases, rounds: 3, roundSeconds: 0.5, sweepBytes: GIB };
}

export function kernelSettings(size: ModelSize = 'full'): RankWorkload {
  const common = { ...stepSettings(size), unit: 'kernels' } as const;
  if (size === 'small') return { ...common, cases: [decode(1, 96)] };
  // Enough layers that the events around a graph are a small part of its time.
  const cases = [decode(1, 4096), decode(4, 4096), decode(32, 4096), prefill(2048, 4096)];
  return { ...common, layers: 24, cases, rounds: 5 };
}
