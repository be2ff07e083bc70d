// The settings that the CPU's matmuls are tried in, and their reference in each.

import type { CpuIsa, CpuOperands, Device } from '../../../src/addon/types.js';
import { typeOf } from '../../../src/checks/matmul.js';
import { blockSizes } from '../../../src/checks/tolerance.js';
import { SERVED_TYPES, type TensorType } from '../../../src/gguf/tensor-types.js';
import { addon } from '../../support/kernels.js';
import type { Random } from '../../support/random.js';
import { openReference } from '../../support/reference-device.js';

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
 * them alike and a rounded matmul can be held to float32's error.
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

/** Rounds as a CPU does. Weights that are not quantized take their activations as they are. */
export function openRounding(operands: Operands): Device {
  return openReference({
    round(values, weight, precise) {
      if (operands === 'float32' || typeOf(weight).blockSize === 1) return values;
      const sizes = blockSizes(values);
      return values.map((value, i) => {
        const step = (sizes[i] as number) / LARGEST_CODE[precise ? 'int16' : operands];
        return value && Math.round(value / step) * step;
      });
    },
  });
}
