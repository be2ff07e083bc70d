// Sizes from a file's metadata, within bounds.
import { UserError } from '../errors.js';
import type { Metadata } from '../gguf/metadata.js';

/** The kernels work on blocks of this many values. */
export const GRAIN = 32;
const MAX_SIZE = 1 << 24;

export function size(keys: Metadata, key: string, { min = 1, max = MAX_SIZE, fallback }: SizeRule = {}): number {
  const value = keys.integer(key, fallback);
  if (value < min || value > max) {
    throw new UserError(`the model's ${keys.fullKey(key)} is ${value}, and should be from ${min} to ${max}`);
  }
  return value;
}

interface SizeRule {
  readonly min?: number;
  readonly max?: number;
  readonly fallback?: number | undefined;
}

export function width(keys: Metadata, key: string, rule?: SizeRule): number {
  const value = size(keys, key, rule);
  if (value % GRAIN !== 0) {
    throw new UserError(`the model's ${keys.fullKey(key)} is ${value}, and only multiples of ${GRAIN} are served`);
  }
  return value;
}
