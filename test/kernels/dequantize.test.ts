import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { describe, expect, it } from 'vitest';
import { loadAddon } from '../../src/addon/load.js';
import { SERVED_TYPES } from '../../src/gguf/tensor-types.js';

/** Made by recipes/quant_tables.py with the Python `gguf` package. */
interface Vector {
  readonly name: string;
  readonly type: number;
  readonly bytes: number;
  readonly samples: readonly (readonly [number, number])[];
  readonly sha256: string;
}

const vectors: readonly Vector[] = JSON.parse(
  readFileSync(new URL('dequantize-vectors.json', import.meta.url), 'utf8'),
);

describe('dequantize', () => {
  it('has a vector for every type', () => {
    expect(new Set(vectors.map(({ type }) => type))).toEqual(new Set(SERVED_TYPES.map(({ id }) => id)));
  });

  it.each(vectors)('decodes $name to the same bits as the gguf package', ({ name, type, bytes, samples, sha256 }) => {
    const blocks = createHash('shake256', { outputLength: bytes }).update(name).digest();
    // As in the recipe: one kind of zero, and infinity in place of NaN.
    const values = loadAddon()
      .dequantize(type, blocks)
      .map((value) => (Number.isNaN(value) ? Number.POSITIVE_INFINITY : value + 0));
    expect(samples.map(([place]) => [place, values[place]])).toEqual(samples);
    expect(createHash('sha256').update(values).digest('hex')).toBe(sha256);
  });
});
