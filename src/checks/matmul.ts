// What the checks of matmuls share.
import type { Projection } from '../addon/ops.js';
import type { DeviceBuffer, Matrix } from '../addon/types.js';
import { TENSOR_TYPES, type TensorType, tensorTypeNamed } from '../gguf/tensor-types.js';
import type { CheckContext } from './context.js';
import { splitRows } from './formulas.js';
import { blockSizes, dotProduct, type Estimate } from './tolerance.js';
import type { Expected, Output } from './types.js';

/** A matrix's columns are a multiple of this. */
export const MIN_COLS = 32;
/** Enough for split-K on a GPU. */
export const SPLIT_K_COLS = 1024;
/** For the parts of a kernel that are the same for every type. */
export const ANY_TYPE = tensorTypeNamed('Q8_0');
const SAMPLED_COLUMNS = 64;

export const typeOf = ({ type }: Matrix): TensorType => TENSOR_TYPES.find(({ id }) => id === type) as TensorType;
export const narrowest = (...types: TensorType[]): number => Math.max(MIN_COLS, ...types.map((type) => type.blockSize));

export function someColumns({ setup }: CheckContext, width: number, estimate: (column: number) => Estimate): Expected {
  const [values, allowed] = [new Float32Array(width), new Float32Array(width).fill(Number.POSITIVE_INFINITY)];
  for (const column of setup.sample(width, SAMPLED_COLUMNS)) {
    const { value, spread } = estimate(column);
    [values[column], allowed[column]] = [value, setup.factor * spread];
  }
  return { values, allowed: () => allowed };
}

/** Each group of the weight has its own range of the input and of the output. */
export function referenceMatmul(
  context: CheckContext,
  input: DeviceBuffer,
  part: Projection,
  precise?: boolean,
): Output {
  const { weight, output } = part;
  const expected = (row: number): Expected => {
    const values = context.floats(input, row);
    const inputs = splitRows(context.setup.round?.(values, weight, precise) ?? values, weight.cols);
    const sizes = inputs.map(blockSizes);
    return someColumns(context, output.width, (column) => {
      const group = Math.floor(column / weight.rows);
      const [weights] = context.setup.matrixRows(weight, group, column % weight.rows, 1);
      return dotProduct(weights as Float32Array, inputs[group] as Float32Array, sizes[group] as Float32Array);
    });
  };
  return { what: 'the output of the matmul', buffer: output, weight, expected };
}
