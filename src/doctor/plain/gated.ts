// silu(gate x) * up x from the file: nearly all of the reference's work, so the workers' processes share it out.
import { partition, type TpRank } from '../../model/partition.js';
import { blockSizes, type Estimate, product } from '../tolerance.js';
import { sigmoid } from './formulas.js';
import type { PlainMatrix, PlainModel } from './model.js';

/** The steepest that SiLU gets. */
const SILU_SLOPE = 1.1;

/** Decoded at once. One at a time, allocating them costs more than decoding does. */
const ROWS_AT_ONCE = 64;

/** A dense layer, the shared expert or a routed one. */
export interface GatedUnit {
  /** Such as `blk.3.`. */
  readonly at: string;
  readonly suffix: '' | '_shexp' | '_exps';
  readonly expert: number;
}

export interface Activated {
  readonly values: Float32Array;
  /** The spread that each has from its two products. */
  readonly errors: Float32Array;
}

export const matrixOf = (model: PlainModel, { at, suffix }: GatedUnit, part: string): PlainMatrix =>
  model.matrix(`${at}ffn_${part}${suffix}`);

/** One rank's part of the unit's width. The parts have nothing to do with the slices that the ranks serve. */
export function activate(model: PlainModel, unit: GatedUnit, input: Float32Array, tp: TpRank): Activated {
  const width = matrixOf(model, unit, 'down').cols;
  const { first, count } = partition(width, tp);
  const sizes = blockSizes(input);
  const productsWith = (part: string): Estimate[] => {
    const matrix = matrixOf(model, unit, part);
    const products: Estimate[] = [];
    for (let done = 0; done < count; done += ROWS_AT_ONCE) {
      const rows = matrix.run(unit.expert * width + first + done, Math.min(ROWS_AT_ONCE, count - done));
      products.push(...rows.map((row) => product(row, input, sizes)));
    }
    return products;
  };
  const ups = productsWith('up');
  const activated = { values: new Float32Array(count), errors: new Float32Array(count) };
  for (const [i, gate] of productsWith('gate').entries()) {
    const up = ups[i] as Estimate;
    const silu = gate.value * sigmoid(gate.value);
    activated.values[i] = silu * up.value;
    activated.errors[i] = Math.hypot(SILU_SLOPE * up.value * gate.spread, silu * up.spread);
  }
  return activated;
}
