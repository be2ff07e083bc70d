// Seeded inputs for all_reduce_rms_norm, its reference result, and the code that runs it on one rank.

import type { Device } from '../../../src/addon/types.js';
import { indices, splitRows } from '../../../src/checks/formulas.js';
import { filled, readFloats, runOperations } from '../../support/kernels.js';
import { Random } from '../../support/random.js';
import type { RankContext } from '../../support/ranks.js';
import { openReference } from '../../support/reference-device.js';

export interface AllReduceCase {
  readonly rows: number;
  readonly width: number;
  readonly accumulate: boolean;
  /** The size of the values. */
  readonly spread?: number;
  /** A rank with no share. */
  readonly idleRank?: number;
}

export interface AllReduceOutcome {
  readonly residual: Float32Array;
  readonly output: Float32Array;
  readonly exactOutput: Float32Array;
}

const EPSILON = 1e-5;
/** Fills the row after the step's last, which must stay as it is. */
export const UNTOUCHED = 3;

function values({ rows, width, spread = 1 }: AllReduceCase, seed: number): Float32Array {
  return new Random(seed * 7919 + rows + width).floats((rows + 1) * width, spread).fill(UNTOUCHED, rows * width);
}

const partialOf = (each: AllReduceCase, rank: number) => (rank === each.idleRank ? undefined : values(each, rank));
const residualOf = (each: AllReduceCase) => values(each, -1);
const weightOf = ({ width }: AllReduceCase) => new Random(width).floats(width, 0.1).map((value) => 1 + value);

export function referenceAllReduce(each: AllReduceCase, ranks: number): AllReduceOutcome {
  const partials = indices(ranks).map((rank) => splitRows(partialOf(each, rank) ?? new Float32Array(), each.width));
  return runAllReduce(
    openReference({ gathered: (row) => partials.flatMap((rows) => rows.slice(row, row + 1)) }),
    0,
    each,
  );
}

export function runAllReduce(device: Device, rank: number, each: AllReduceCase): AllReduceOutcome {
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
  runOperations(device, [{ kind: 'all_reduce_rms_norm', ...operands, accumulate, epsilon: EPSILON }], { rows });
  return {
    residual: readFloats(device, operands.residual),
    output: readFloats(device, operands.output),
    exactOutput: readFloats(device, operands.exactOutput),
  };
}

export function reduceAll(device: Device, { rank }: RankContext, cases: readonly AllReduceCase[]): AllReduceOutcome[] {
  return cases.map((each) => runAllReduce(device, rank, each));
}
