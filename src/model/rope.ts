import { UserError } from '../errors.js';
import type { Metadata } from '../gguf/metadata.js';

export interface Rope {
  /** Radians a position, for each pair of rotary values. */
  readonly frequencies: Float32Array;
  /** What attention's scale is multiplied by. */
  readonly scoreGain: number;
}

function above(keys: Metadata, key: string, bound: number, fallback?: number): number {
  const value = keys.number(key, fallback);
  if (value <= bound) throw new UserError(`the model's ${keys.fullKey(key)} is ${value}, and should be above ${bound}`);
  return value;
}

/** YaRN keeps the fast pairs as they are, slows the slow ones by the whole factor, and blends those between. */
function stretch(scaling: Metadata, frequencies: Float32Array, base: number): Rope {
  const factor = above(scaling, 'factor', 0);
  const trainedLength = above(scaling, 'original_context_length', 0);
  const pairs = frequencies.length;
  const pairThatTurns = (times: number): number =>
    (pairs * Math.log(trainedLength / (2 * Math.PI * times))) / Math.log(base);
  const first = Math.max(0, Math.floor(pairThatTurns(above(scaling, 'yarn_beta_fast', 0, 32))));
  const last = Math.min(2 * pairs - 1, Math.ceil(pairThatTurns(above(scaling, 'yarn_beta_slow', 0, 1))));
  return {
    frequencies: frequencies.map((frequency, pair) => {
      const slowed = Math.min(1, Math.max(0, (pair - first) / (last - first || 0.001)));
      return frequency * (1 - slowed + slowed / factor);
    }),
    scoreGain: (1 + scaling.number('yarn_log_multiplier') * Math.log(Math.max(1, factor))) ** 2,
  };
}

export function readRope(keys: Metadata, rotary: number): Rope {
  const base = above(keys, 'rope.freq_base', 1, 10_000);
  const frequencies = Float32Array.from(
    { length: rotary / 2 },
    (_, pair) => 1 / Math.fround(base ** ((2 * pair) / rotary)),
  );
  const scaling = keys.under('rope.scaling');
  const type = scaling.string('type', 'none');
  if (type === 'yarn') return stretch(scaling, frequencies, base);
  if (type === 'none') return { frequencies, scoreGain: 1 };
  throw new UserError(`the RoPE scaling ${JSON.stringify(type)} is not supported; these are: none, yarn`);
}
