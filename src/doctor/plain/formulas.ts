// The model's small formulas, as they are written on paper.
import type { Pairing } from '../../addon/ops.js';
import type { ModelConfig } from '../../model/config.js';
import type { GqaSpec } from '../../model/layers/gqa.js';

const LAYER_NORM_EPSILON = 1e-6;

export const sum = (values: Iterable<number>): number => [...values].reduce((total, value) => total + value, 0);
export const largest = (values: ArrayLike<number>): number =>
  Array.from(values).reduce((best, value) => Math.max(best, value), Number.NEGATIVE_INFINITY);
export const sigmoid = (value: number): number => 1 / (1 + Math.exp(-value));

export function logSumExp(values: ArrayLike<number>): number {
  const top = largest(values);
  return top + Math.log(sum(Array.from(values, (value) => Math.exp(value - top))));
}

export function softmax(values: readonly number[]): number[] {
  const total = logSumExp(values);
  return values.map((value) => Math.exp(value - total));
}

export function rmsNorm(values: Float32Array, weight: Float32Array, epsilon: number): Float32Array {
  const size = Math.sqrt(values.reduce((total, value) => total + value * value, 0) / values.length + epsilon);
  return values.map((value, i) => (value / size) * (weight[i] as number));
}

export function layerNorm(values: Float32Array, weight: Float32Array, bias: Float32Array): Float32Array {
  const mean = sum(values) / values.length;
  const centred = values.map((value) => value - mean);
  return rmsNorm(centred, weight, LAYER_NORM_EPSILON).map((value, i) => value + (bias[i] as number));
}

export function anglesAt({ ropeFrequencies }: ModelConfig, position: number): Float32Array {
  return ropeFrequencies.map((frequency) => position * frequency);
}

/** Turns as many of the first values as the angles make pairs. */
export function rope(values: Float32Array, angles: Float32Array, pairing: Pairing): Float32Array {
  const turned = values.slice();
  for (const [pair, angle] of angles.entries()) {
    const [i, j] = pairing === 'adjacent' ? [2 * pair, 2 * pair + 1] : [pair, pair + angles.length];
    const [x, y] = [values[i] as number, values[j] as number];
    turned[i] = x * Math.cos(angle) - y * Math.sin(angle);
    turned[j] = x * Math.sin(angle) + y * Math.cos(angle);
  }
  return turned;
}

/** From the architecture and not from the config, whose choice is one of the things to check. */
export function indexerPairing({ architecture }: ModelConfig): Pairing {
  return architecture === 'deepseek32' ? 'halves' : 'adjacent';
}

/** Of grouped-query attention, and likewise from the architecture. */
export function headPairing({ architecture }: ModelConfig): Pairing {
  return architecture === 'llama' ? 'adjacent' : 'halves';
}

/** The key head that a query head reads. */
export function groupOf({ heads, kvHeads }: GqaSpec, head: number): number {
  return Math.floor((head * kvHeads) / heads);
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
