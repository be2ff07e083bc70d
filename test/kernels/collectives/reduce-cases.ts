// Seeded inputs for reduce_norm, its result in double precision, and the code that runs it on one rank.
import type { Device } from '../../../src/addon/types.js';
import { filled, readFloats, runOperations } from '../../support/kernels.js';
import { Random } from '../../support/random.js';
import type { RankContext } from '../../support/ranks.js';

export interface ReduceCase {
  readonly rows: number;
  readonly width: number;
  readonly accumulate: boolean;
  /** The size of the values. */
  readonly spread?: number;
  /** A rank with no share. */
  readonly idleRank?: number;
}

export interface ReduceOutcome {
  readonly residual: Float32Array;
  readonly output: Float32Array;
  readonly exactOutput: Float32Array;
}

const EPSILON = 1e-5;
/** Fills the row after the step's last, which must stay as it is. */
export const UNTOUCHED = 3;

function values({ rows, width, spread = 1 }: ReduceCase, seed: number): Float32Array {
  return new Random(seed * 7919 + rows + width).floats((rows + 1) * width, spread).fill(UNTOUCHED, rows * width);
}

const partialOf = (each: ReduceCase, rank: number) => (rank === each.idleRank ? undefined : values(each, rank));
const residualOf = (each: ReduceCase) => values(each, -1);
const weightOf = ({ width }: ReduceCase) => new Random(width).floats(width, 0.1).map((value) => 1 + value);

export function reducePlainly(each: ReduceCase, ranks: number): { residual: Float64Array; output: Float64Array } {
  const { rows, width } = each;
  const residual = each.accumulate ? Float64Array.from(residualOf(each)) : new Float64Array((rows + 1) * width);
  for (let rank = 0; rank < ranks; rank++) {
    const partial = partialOf(each, rank) ?? [];
    for (let i = 0; i < partial.length; i++) residual[i] = (residual[i] as number) + (partial[i] as number);
  }
  const weight = weightOf(each);
  const output = new Float64Array(residual.length);
  for (let start = 0; start < rows * width; start += width) {
    const row = residual.subarray(start, start + width);
    const scale = (row.reduce((sum, value) => sum + value * value, 0) / width + EPSILON) ** -0.5;
    output.set(
      row.map((value, i) => value * scale * (weight[i] as number)),
      start,
    );
  }
  return { residual: residual.fill(UNTOUCHED, rows * width), output: output.fill(UNTOUCHED, rows * width) };
}

export function runReduce(device: Device, rank: number, each: ReduceCase): ReduceOutcome {
  const { rows, width, accumulate } = each;
  const untouched = new Float32Array((rows + 1) * width).fill(UNTOUCHED);
  const partial = partialOf(each, rank);
  const operands = {
    partial: partial && filled(device, 'f32', width, partial),
    weight: filled(device, 'f32', width, weightOf(each)),
    residual: filled(device, 'f32', width, residualOf(each)),
    output: filled(device, 'operand', width, untouched),
    exactOutput: filled(device, 'f32', width, untouched),
  };
  runOperations(device, [{ kind: 'reduce_norm', ...operands, accumulate, epsilon: EPSILON }], { rows });
  return {
    residual: readFloats(device, operands.residual),
    output: readFloats(device, operands.output),
    exactOutput: readFloats(device, operands.exactOutput),
  };
}

export function reduceAll(device: Device, { rank }: RankContext, cases: readonly ReduceCase[]): ReduceOutcome[] {
  return cases.map((each) => runReduce(device, rank, each));
}
