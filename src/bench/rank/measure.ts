// Times one rank's share of GLM-5 against its memory floor: what it has to read, at the speed of the device's copies.
import { loadAddon } from '../../addon/load.js';
import type { NamedOperation } from '../../addon/ops.js';
import type { Device, DeviceBuffer, Extent } from '../../addon/types.js';
import { currentHost } from '../../engine/planning/host.js';
import { percentile } from '../percentile.js';
import { sumOf } from '../sum.js';
import { GeneratedRank, type StepCase } from './generated-rank.js';
import { glm5 } from './glm5.js';
import { leastBytesOf, matricesOf } from './needs.js';
import type { RankBenchSettings, RankWorkload } from './settings.js';

export interface StepFigure extends StepCase {
  readonly seconds: number;
  readonly leastBytes: number;
}

export interface KernelFigure extends StepFigure {
  readonly operation: string;
  /** Of its weights. */
  readonly types: string;
  /** How many layers' instances were timed together. `seconds` and `leastBytes` are those of one. */
  readonly instances: number;
}

export interface RankReport extends Pick<RankWorkload, 'size' | 'ranks' | 'layers'> {
  readonly device: string;
  /** On the virtual GPU, where the seconds say nothing of any hardware. */
  readonly emulated: boolean;
  /** Bytes a second, reads and writes together. */
  readonly copyBandwidth: number;
  weightBytes: number;
  readonly steps: StepFigure[];
  readonly kernels: KernelFigure[];
}

const MAX_STEPS = 200;
const SWEEP_ROW_WORDS = 1024;

export const isEmulated = (deviceName: string): boolean => deviceName.includes('(emulated)');

const medianOf = (rounds: number, time: () => number): number => percentile(Array.from({ length: rounds }, time), 0.5);

function copyBandwidth(device: Device, sweep: DeviceBuffer, settings: RankBenchSettings): number {
  if (settings.device.kind === 'cuda')
    return loadAddon().measureCopyBandwidth(settings.device.ordinal, settings.sweepBytes);
  const other = device.createBuffer(sweep);
  // The first copy only brings the pages in.
  device.copy(sweep, other);
  const milliseconds = medianOf(3, () => {
    const start = performance.now();
    device.copy(other, sweep);
    return performance.now() - start;
  });
  device.release(other);
  return (2000 * settings.sweepBytes) / milliseconds;
}

function timeStep(rank: GeneratedRank, step: StepCase, { rounds, roundSeconds }: RankWorkload): StepFigure {
  const extent = rank.enter(step);
  const count = Math.min(MAX_STEPS, Math.ceil(roundSeconds / rank.timeSteps(step, 1)));
  const seconds = medianOf(rounds, () => rank.timeSteps(step, count));
  // Only the last layer's choice of experts and keys can be read back, so it stands for every layer's.
  const groups = [...alikeOperations(rank.device, rank.passFor(step).operations, extent).values()];
  const leastBytes = sumOf(
    groups,
    (alike) => alike.length * leastBytesOf(rank.device, alike[0] as NamedOperation, extent),
  );
  return { ...step, seconds, leastBytes };
}

/** Operations that differ only in their layer. Run in turn, each finds its own weights and keys cold. */
function alikeOperations(
  device: Device,
  operations: readonly NamedOperation[],
  extent: Extent,
): Map<string, NamedOperation[]> {
  const groups = new Map<string, NamedOperation[]>();
  for (const operation of operations) {
    const types = matricesOf(device, operation, extent).map(({ type }) => type.name);
    const name = operation.name.replace(/^blk\.\d+\./, '');
    const key = `${name}${'routed' in operation && operation.routed ? '.experts' : ''}:${types.join(' ')}`;
    groups.set(key, [...(groups.get(key) ?? []), operation]);
  }
  return groups;
}

function* timeKernels(
  rank: GeneratedRank,
  step: StepCase,
  sweep: DeviceBuffer,
  { rounds, only, annotate }: RankBenchSettings,
): Generator<KernelFigure> {
  const { device } = rank;
  const extent = rank.enter(step);
  const chosen = rank.passFor(step).operations.filter(({ name }) => only?.test(name) ?? true);
  for (const [key, alike] of alikeOperations(device, chosen, extent)) {
    const [operation = '', types = ''] = key.split(':');
    const [first] = alike as [NamedOperation];
    const program = device.compile(alike);
    const seconds = medianOf(rounds, () => device.time(program, extent, sweep)) / alike.length;
    const needs = { leastBytes: leastBytesOf(device, first, extent), ...annotate?.(device, first, extent) };
    yield { ...step, operation, types, instances: alike.length, seconds, ...needs };
  }
}

/** `onProgress` is given the report each time that it gains a figure. */
export function measureRank(settings: RankBenchSettings, onProgress?: (report: RankReport) => void): RankReport {
  const { size, ranks, layers, cases, sweepBytes } = settings;
  const device = loadAddon().openDevice(settings.device);
  try {
    const sweep = device.createBuffer({
      format: 'i32',
      rows: sweepBytes / 4 / SWEEP_ROW_WORDS,
      width: SWEEP_ROW_WORDS,
    });
    const report: RankReport = {
      device: device.describe(),
      emulated: isEmulated(device.describe()),
      size,
      ranks,
      layers,
      copyBandwidth: copyBandwidth(device, sweep, settings),
      weightBytes: 0,
      steps: [],
      kernels: [],
    };
    onProgress?.(report);
    const free = settings.device.kind === 'cpu' ? currentHost().availableMemory : device.memory().free;
    const rank = new GeneratedRank(device, glm5(size, layers), ranks, cases, free);
    report.weightBytes = rank.weightBytes;
    for (const step of cases) {
      if (settings.unit === 'steps') report.steps.push(timeStep(rank, step, settings));
      else report.kernels.push(...timeKernels(rank, step, sweep, settings));
      onProgress?.(report);
    }
    return report;
  } finally {
    device.close();
  }
}
