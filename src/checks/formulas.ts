// The model's small formulas, as they are written on paper.
import type { RopeStyle } from '../addon/ops.js';

export const indices = (count: number): number[] => [...Array(count).keys()];
export const sum = (values: Iterable<number>): number => [...values].reduce((total, value) => total + value, 0);
export const largest = (values: Iterable<number>): number =>
  [...values].reduce((best, value) => Math.max(best, value), Number.NEGATIVE_INFINITY);
export const sigmoid = (value: number): number => 1 / (1 + Math.exp(-value));

export function logSoftmax(values: readonly number[]): number[] {
  const top = largest(values);
  const logSum = Math.log(sum(values.map((value) => Math.exp(value - top))));
  return values.map((value) => value - top - logSum);
}

export const softmax = (values: readonly number[]): number[] => logSoftmax(values).map(Math.exp);

/** The indices of the `count` best scores, best first, with ties to the lowest index. */
export const topK = (scores: readonly number[], count: number): number[] =>
  indices(scores.length)
    .sort((a, b) => (scores[b] as number) - (scores[a] as number) || a - b)
    .slice(0, count);

export function rmsNorm(values: Float32Array, weight: Float32Array, epsilon: number): Float32Array {
  const size = Math.sqrt(values.reduce((total, value) => total + value * value, 0) / values.length + epsilon);
  return values.map((value, i) => (value / size) * (weight[i] as number));
}

/** `cosSin` holds each pair's cosine and sine. The values past those pairs stay as they are. */
export function rope(values: Float32Array, cosSin: Float32Array, ropeStyle: RopeStyle): Float32Array {
  const result = values.slice();
  for (let pair = 0, pairs = cosSin.length / 2; pair < pairs; pair++) {
    const [i, j] = ropeStyle === 'interleaved' ? [2 * pair, 2 * pair + 1] : [pair, pair + pairs];
    const [cos, sin] = [cosSin[2 * pair] as number, cosSin[2 * pair + 1] as number];
    result[i] = (values[i] as number) * cos - (values[j] as number) * sin;
    result[j] = (values[i] as number) * sin + (values[j] as number) * cos;
  }
  return result;
}

export function joined(parts: readonly Float32Array[]): Float32Array {
  const whole = new Float32Array(sum(parts.map(({ length }) => length)));
  let at = 0;
  for (const part of parts) {
    whole.set(part, at);
    at += part.length;
  }
  return whole;
}

export function splitRows<T extends Float32Array | Int32Array>(values: T, width: number): T[] {
  return indices(values.length / width || 0).map((row) => values.subarray(row * width, (row + 1) * width) as T);
}
