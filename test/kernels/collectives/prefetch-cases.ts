// An all-reduce, the matmuls that follow it, and a second all-reduce with one more.
import type { Operation } from '../../../src/addon/ops.js';
import type { BufferFormat, Device } from '../../../src/addon/types.js';
import { tensorTypeNamed } from '../../../src/gguf/tensor-types.js';
import { countWork, type KernelWork } from '../../support/emulator/counters.js';
import { filled, readFloats, runOperations } from '../../support/kernels.js';
import { Random } from '../../support/random.js';
import type { RankContext } from '../../support/ranks.js';
import { type DeviceChoice, openRank } from './devices.js';

export const WIDTH = 256;
/** The rows of the F16 matrices that follow the first all-reduce, and of the one after the second. */
export const HEIGHTS = { first: [128, 384], second: [256] } as const;

export interface PrefetchCase {
  readonly choice: DeviceChoice;
  readonly rows: number;
}

export interface PrefetchOutcome {
  readonly launches: KernelWork[];
  readonly normed: Float32Array;
}

function run(device: Device, rank: number, rows: number): Float32Array {
  const buffer = (format: BufferFormat, width: number) => device.createBuffer({ format, rows, width });
  const random = (count: number, seed: number) => filled(device, 'f32', WIDTH, new Random(seed).floats(count * WIDTH));
  const output = buffer('operand', WIDTH);
  const reduce: Operation = {
    kind: 'all_reduce_rms_norm',
    partial: random(rows, rank),
    residual: buffer('f32', WIDTH),
    accumulate: true,
    weight: random(1, 99),
    epsilon: 1,
    output,
  };
  const matmul = (height: number): Operation => {
    const weight = device.createMatrix({ type: tensorTypeNamed('F16').id, groups: 1, rows: height, cols: WIDTH });
    device.load(weight, new Uint8Array(2 * height * WIDTH));
    return { kind: 'matmul', over: 'rows', input: output, parts: [{ weight, output: buffer('f32', height) }] };
  };
  runOperations(device, [reduce, ...HEIGHTS.first.map(matmul), reduce, ...HEIGHTS.second.map(matmul)], { rows });
  return readFloats(device, output);
}

export async function prefetchOnRank(context: RankContext, cases: readonly PrefetchCase[]): Promise<PrefetchOutcome[]> {
  const outcomes: PrefetchOutcome[] = [];
  for (const { choice, rows } of cases) {
    const device = openRank(context, choice);
    let normed: Float32Array = new Float32Array();
    const { kernels } = await countWork(() => {
      normed = run(device, context.rank, rows);
    }).finally(() => device.close());
    outcomes.push({ launches: [...kernels], normed });
  }
  return outcomes;
}
