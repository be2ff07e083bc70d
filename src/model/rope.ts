import { UserError } from '../errors.js';
import { readFloats } from '../gguf/header.js';
import type { Metadata } from '../gguf/metadata.js';
import type { ModelFile } from '../gguf/model-file.js';

export interface Rope {
  /** Radians a position, for each pair of RoPE dimensions. */
  readonly frequencies: Float32Array;
  /** What attention's scale is multiplied by. */
  readonly scoreGain: number;
}

function above(keys: Metadata, key: string, bound: number, fallback?: number): number {
  const value = keys.number(key, fallback);
  if (value <= bound) throw new UserError(`the model's ${keys.fullKey(key)} is ${value}, and should be above ${bound}`);
  return value;
}

/** YaRN keeps the high frequencies, divides the low ones by the whole factor, and blends those between. */
function yarn(scaling: Metadata, frequencies: Float32Array, base: number, factor: number): Float32Array {
  const trainedLength = above(scaling, 'original_context_length', 0);
  const pairs = frequencies.length;
  const pairWithRotations = (times: number): number =>
    (pairs * Math.log(trainedLength / (2 * Math.PI * times))) / Math.log(base);
  const fast = pairWithRotations(above(scaling, 'yarn_beta_fast', 0, 32));
  const slow = pairWithRotations(above(scaling, 'yarn_beta_slow', 0, 1));
  const truncates = scaling.boolean('yarn_truncate', true);
  const first = Math.max(0, truncates ? Math.floor(fast) : fast);
  const last = Math.min(2 * pairs - 1, truncates ? Math.ceil(slow) : slow);
  return frequencies.map((frequency, pair) => {
    const ramp = Math.min(1, Math.max(0, (pair - first) / (last - first || 0.001)));
    return frequency * (1 - ramp + ramp / factor);
  });
}

/** `defaultMultiplier` stands in for YaRN's `yarn_log_multiplier`, in architectures whose files do not state it. */
export function readRope(keys: Metadata, ropeDim: number, defaultMultiplier?: number): Rope {
  const base = above(keys, 'rope.freq_base', 1, 10_000);
  const frequencies = Float32Array.from(
    { length: ropeDim / 2 },
    (_, pair) => 1 / Math.fround(base ** ((2 * pair) / ropeDim)),
  );
  const scaling = keys.under('rope.scaling');
  // As in llama.cpp, a factor with no type is linear, and a factor of 0 is none.
  const type = scaling.string('type', 'linear');
  const factorKey =
    keys.has('rope.scale_linear') && !scaling.has('factor') ? 'rope.scale_linear' : 'rope.scaling.factor';
  if (type === 'none' || (type === 'linear' && keys.number(factorKey, 0) === 0)) return { frequencies, scoreGain: 1 };
  if (type !== 'linear' && type !== 'yarn')
    throw new UserError(`the RoPE scaling ${JSON.stringify(type)} is not supported; these are: none, linear, yarn`);
  const factor = above(keys, factorKey, 0);
  const scaled = type === 'yarn' ? yarn(scaling, frequencies, base, factor) : frequencies.map((each) => each / factor);
  const multiplier = scaling.number('yarn_log_multiplier', type === 'yarn' ? defaultMultiplier : 0);
  return { frequencies: scaled, scoreGain: (1 + multiplier * Math.log(Math.max(1, factor))) ** 2 };
}

export const ROPE_DIVISORS = 'rope_freqs.weight';

/** Llama 3.1 and later stretch their context with a divisor for each pair, which the file holds as a tensor. */
export function withFrequencyDivisors(rope: Rope, file: ModelFile): Rope {
  const tensor = file.tensors.get(ROPE_DIVISORS);
  if (!tensor) return rope;
  const pairs = rope.frequencies.length;
  const divisors = tensor.type.name === 'F32' && tensor.bytes === 4 * pairs ? readFloats(tensor) : undefined;
  if (!divisors?.every((divisor) => divisor > 0))
    throw new UserError(`the tensor ${ROPE_DIVISORS} should hold ${pairs} positive F32 values`);
  return { ...rope, frequencies: rope.frequencies.map((frequency, pair) => frequency / (divisors[pair] as number)) };
}
