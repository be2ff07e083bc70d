// How far rounding may move a value from its reference.
//
// Every operation is checked from the inputs that it really had, so only its own roundings count. A rounding with unit
// u moves a term by at most u times its size, uniformly, and the terms of a sum are rounded independently. So the sum
// moves with a standard deviation of u * spread / sqrt(3), where the spread is the root of the terms' summed squares.
// A tolerance is one of the factors below times that spread. It follows the data, so a model with huge activations
// needs no special case.
import { type BufferShape, type DeviceOptions, FP8_BLOCK } from '../addon/types.js';

/** float16 has u = 2^-11. A term is rounded up to 3 times (two factors and the result), so this is 8 deviations. */
export const HALF = 8 * 2 ** -11;

/**
 * A GPU also rounds a block's offset and its scale, and scale times code reaches twice the largest weight. That makes
 * the deviation sqrt((1 + 1 + 4) / 3) u, so this is 8.5 of them.
 */
const HALF_WEIGHTS = 12 * 2 ** -11;

/** int8 has u = 1/254 of a block's largest value and rounds once, so this is 8.7 deviations. */
const INT8 = 5 / 254;

/** float32 has u = 2^-24, and a running sum of 2^14 terms drifts by about 2^7 u; times 8. */
export const SINGLE = 2 ** -14;

/** Activations are scaled in blocks of at most this many, so a value is only as exact as its block's largest. */
const BLOCK = 32;

/** E3M4 has u = 2^-5 of the value itself. Its subnormals lie up to 1/992 of their block's largest value apart. */
const FP8 = { unit: 2 ** -5, floor: 1 / 992 };

/** The factor for a matmul. Exact CPU modes are held to what `--dtype float16` promises. */
export function matmulFactor(device: DeviceOptions): number {
  return device.kind === 'cpu' && device.operands === 'int8' ? INT8 : HALF_WEIGHTS;
}

function largestInBlocks(values: Float32Array, block: number): Float32Array {
  const sizes = new Float32Array(values.length);
  for (let first = 0; first < values.length; first += block) {
    const end = Math.min(values.length, first + block);
    let largest = 0;
    for (let i = first; i < end; i++) largest = Math.max(largest, Math.abs(values[i] as number));
    sizes.fill(largest, first, end);
  }
  return sizes;
}

/** For each value, the largest magnitude in its block. */
export const blockSizes = (values: Float32Array): Float32Array => largestInBlocks(values, BLOCK);

/** For each value of a row that is only stored, how far it may move. */
export function storageErrors(values: Float32Array, { format, width }: BufferShape): Float32Array {
  const errors = blockSizes(values).map((size) => size * (format === 'f32' ? SINGLE : HALF));
  if (format !== 'fp8') return errors;
  for (const [i, size] of largestInBlocks(values.subarray(0, width - (width % FP8_BLOCK)), FP8_BLOCK).entries())
    (errors[i] as number) += FP8.unit * Math.abs(values[i] as number) + FP8.floor * size;
  return errors;
}

/** A reference value, with the size that its rounding errors scale by. */
export interface Estimate {
  readonly value: number;
  readonly spread: number;
}

/** `sizes` holds the spread of each input: its `blockSizes`, or more if it has errors of its own. */
export function dotProduct(weights: Float32Array, inputs: Float32Array, sizes: Float32Array): Estimate {
  let value = 0;
  let squares = 0;
  for (let i = 0; i < weights.length; i++) {
    const weight = weights[i] as number;
    const size = weight * (sizes[i] as number);
    value += weight * (inputs[i] as number);
    squares += size * size;
  }
  return { value, spread: Math.sqrt(squares + value * value) };
}

/** The error as a share of what is allowed: above 1 is a fault, and so is a value that is not finite. */
export function excess(actual: number, expected: number, allowed: number): number {
  if (actual === expected) return 0;
  const share = Math.abs(actual - expected) / allowed;
  return Number.isNaN(share) ? Number.POSITIVE_INFINITY : share;
}

const shown = (value: number): number => Number(value.toPrecision(5));

export function describeMiss(actual: number, expected: number, allowed: number): string {
  return `is ${shown(actual)} and should be ${shown(expected)}; rounding explains an error of up to ${shown(allowed)}`;
}

export function describeCloseness(worstExcess: number): string {
  return `the largest error is ${Math.round(100 * worstExcess)}% of its tolerance`;
}
