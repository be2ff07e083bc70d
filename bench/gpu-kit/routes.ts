// Times every route of the all-reduce by size, with a process for each GPU.
import type { NamedOperation } from '../../src/addon/ops.js';
import type { AllReduceChoice, Device } from '../../src/addon/types.js';
import { percentile } from '../../src/bench/percentile.js';
import { messageOf } from '../../src/errors.js';
import { openCuda, using } from '../../test/support/kernels.js';
import type { RankContext } from '../../test/support/ranks.js';

export interface RouteJob {
  readonly allReduce: AllReduceChoice;
  readonly ncclLibrary: string | undefined;
  readonly rows: readonly number[];
}

/** `microseconds` is by rows, for one all-reduce. A route that was refused has only the reason. */
export interface RouteTimes {
  readonly description: string;
  readonly microseconds: Readonly<Record<number, number>>;
}

/** GLM-5's. */
const WIDTH = 6144;

/** In one graph, so that its launch and the ranks' skew are a small part. */
const CALLS = 16;
const ROUNDS = 3;

function timeSizes(device: Device, { tpGroup }: RankContext, sizes: readonly number[]): RouteTimes['microseconds'] {
  const shape = { format: 'f32', rows: Math.max(...sizes), width: WIDTH } as const;
  const operation: NamedOperation = {
    kind: 'all_reduce_rms_norm',
    name: 'all-reduce',
    partial: device.createBuffer(shape),
    residual: device.createBuffer(shape),
    accumulate: true,
    weight: device.createBuffer({ ...shape, rows: 1 }),
    epsilon: 1,
    output: device.createBuffer({ ...shape, format: 'operand' }),
  };
  const sweep = device.createBuffer({ ...shape, rows: 1 });
  const program = device.compile(Array.from({ length: CALLS }, () => operation));
  const time = (rows: number): number =>
    Math.max(...tpGroup.exchange(device.time(program, { rows, outputs: 0, longest: 0 }, sweep)));
  const median = (rows: number): number =>
    percentile(
      Array.from({ length: ROUNDS }, () => time(rows)),
      0.5,
    );
  return Object.fromEntries(sizes.map((rows) => [rows, (1e6 * median(rows)) / CALLS]));
}

export function timeRoute(context: RankContext, { rows, ...route }: RouteJob): RouteTimes {
  let opened: Device;
  try {
    opened = openCuda({ tpGroup: context.tpGroup, ordinal: context.rank, ...route });
  } catch (error) {
    // A route that this machine lacks is a finding, unless it is the one that serving takes.
    if (route.allReduce === 'auto') throw error;
    return { description: messageOf(error), microseconds: {} };
  }
  return using(opened, (device) => ({
    description: device.describe(),
    microseconds: timeSizes(device, context, rows),
  }));
}
