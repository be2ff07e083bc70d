// Plain float64 arithmetic on plainly decoded weights, and the settings that the CPU's products are tried in.
import type { CpuIsa, CpuOperands } from '../../../src/addon/types.js';
import { SERVED_TYPES, type TensorType } from '../../../src/gguf/tensor-types.js';
import { addon, type HostMatrix } from '../../support/kernels.js';
import type { Random } from '../../support/random.js';

export type Operands = CpuOperands;

const LARGEST_CODE = { float32: 127, int16: 32_767, int8: 127 };

export const TYPES: readonly TensorType[] = SERVED_TYPES;
export const ISAS: readonly CpuIsa[] = ['portable', 'avx2', 'avx512', 'avx512vnni'];
export const OPERANDS: readonly Operands[] = ['float32', 'int16', 'int8'];

/** Float32 sums of a few thousand terms, as a share of the results' root mean square. */
export const FLOAT32_ERROR = 1e-5;

/** Such a path's tests are reported as skipped. */
export function cannotRun(isa: CpuIsa): boolean {
  return !addon.cpuIsas.includes(isa);
}

/**
 * Runs of 32 values of very different sizes. None lies near the middle of two steps, so float32 and float64 round
 * them alike and a rounded product can be held to float32's error.
 */
export function activations(random: Random, count: number, operands: Operands = 'int8'): Float32Array {
  const largest = LARGEST_CODE[operands];
  const values = new Float32Array(count);
  for (let start = 0; start < count; start += 32) {
    const step = (2 ** (random.uniform() * 4 - 9) * 127) / largest;
    for (let i = 0; i < 32; i++)
      values[start + i] = step * (random.below(2 * largest - 1) - (largest - 1) + 0.8 * (random.uniform() - 0.5));
    values[start + random.below(32)] = step * (random.below(2) ? largest : -largest);
  }
  return values;
}

function rounded(values: Float64Array, largest: number): Float64Array {
  const result = new Float64Array(values.length);
  for (let start = 0; start < values.length; start += 32) {
    const run = values.subarray(start, start + 32);
    const step = Math.max(...run.map(Math.abs)) / largest;
    if (step > 0)
      result.set(
        run.map((value) => Math.round(value / step) * step),
        start,
      );
  }
  return result;
}

export class PlainMatrix {
  readonly values: Float32Array;

  constructor(readonly host: HostMatrix) {
    this.values = addon.dequantize(host.type, host.blocks);
  }

  times(input: ArrayLike<number>, operands: Operands, group = 0): Float64Array {
    const { rows, cols, type } = this.host;
    // Weights that are not quantized take their activations as they are.
    const rounds = operands !== 'float32' && TYPES.some(({ id, blockSize }) => id === type && blockSize > 1);
    const x = rounds ? rounded(Float64Array.from(input), LARGEST_CODE[operands]) : Float64Array.from(input);
    const output = new Float64Array(rows);
    for (let row = 0, at = group * rows * cols; row < rows; row++) {
      let sum = 0;
      for (let col = 0; col < cols; col++) sum += (this.values[at++] as number) * (x[col] as number);
      output[row] = sum;
    }
    return output;
  }

  /** Inputs lie end to end, and go to the groups in turn. */
  timesEach(inputs: Float32Array, operands: Operands): Float64Array {
    const { groups, rows, cols } = this.host;
    const outputs = new Float64Array((inputs.length / cols) * rows);
    for (let i = 0; i < inputs.length / cols; i++) {
      outputs.set(this.times(inputs.subarray(i * cols, (i + 1) * cols), operands, i % groups), i * rows);
    }
    return outputs;
  }
}
