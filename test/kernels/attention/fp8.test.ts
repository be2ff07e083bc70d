// The FP8 cache on every back end, against the reference. counts.test.ts holds what its kernels read.
import { describe, expect, test } from 'vitest';
import type { Device } from '../../../src/addon/types.js';
import { type IndexerCase, IndexerProblem } from '../../support/attention/indexer-problem.js';
import { type MlaCase, MlaProblem } from '../../support/attention/mla-problem.js';
import { roundedToFp8 } from '../../support/attention/reference-fp8.js';
import { decoding, part, Scene } from '../../support/attention/scene.js';
import { filled, readFloats, runOperations, using, worstError } from '../../support/kernels.js';
import { Random } from '../../support/random.js';
import { BACKENDS } from './devices.js';

/** 32 steps an octave, from below the least code up to 31: each code, and each tie between two. */
const LADDER = Array.from({ length: 14 * 32 - 1 }, (_, i) => (32 + (i % 32)) * 2 ** (Math.floor(i / 32) - 14));

/** Every magnitude that a code has. */
const CODES = Array.from(
  { length: 128 },
  (_, code) => (code < 16 ? code : (16 + (code % 16)) * 2 ** ((code >> 4) - 1)) / 64,
);

/** Blocks that each open with `largest`, and together hold the ladder with both signs. */
function ladderBlocks(largest: number): Float32Array[] {
  const values = LADDER.flatMap((value) => [value, -value]);
  return Array.from({ length: Math.ceil(values.length / 127) }, (_, block) =>
    Float32Array.from({ length: 128 }, (_, i) => (i ? (values[block * 127 + i - 1] ?? 0) : largest)),
  );
}

const EDGE_BLOCKS: Float32Array[] = [
  ...[31, -31.001, 40].flatMap(ladderBlocks),
  ...[2 ** -67, 2 ** -30, 2 ** 40, 2 ** 90].flatMap((gain) =>
    ladderBlocks(31).map((block) => block.map((value) => value * gain)),
  ),
  new Float32Array(128),
];

/** What `mla_store_kv` caches of a key whose latent is `latent`: the input is all ones, so the weight passes through. */
function stored(device: Device, latent: Float32Array): Float32Array {
  const scene = new Scene({ ranges: decoding(21) });
  const { paging, cosSin } = scene.place(device);
  const cache = device.createBuffer({ format: 'fp8', rows: scene.slots, width: 576 });
  const [input, weight] = [
    filled(device, 'f32', 576, new Float32Array(576).fill(1)),
    filled(device, 'f32', 512, latent),
  ];
  const operation = { kind: 'mla_store_kv', rows: paging.rows, cosSin, epsilon: 0, input, weight, cache } as const;
  runOperations(device, [operation], scene.extent);
  return part(readFloats(device, cache), scene.slot(0, 21), 576).subarray(0, 512);
}

describe.each(BACKENDS)('an FP8 cache on $name', ({ open, narrows }) => {
  test('is written and read by rows that start and end inside its tiles', () =>
    using(open(), (device) => {
      const random = new Random(3);
      const rows = Array.from({ length: 37 }, () => Float32Array.from(random.floats(576, 40), Math.round));
      const cache = device.createBuffer({ format: 'fp8', rows: rows.length, width: 576 });
      for (const [first, end] of [
        [18, 37],
        [0, 5],
        [5, 18],
      ] as const)
        device.write(cache, Float32Array.from(rows.slice(first, end).flatMap((row) => [...row])), first);
      const values = new Float32Array(34 * 576);
      device.read(cache, values, 3);
      expect(
        worstError(
          values,
          rows.slice(3).flatMap((row) => [...roundedToFp8(row)]),
          576,
        ),
      ).toBe(0);
    }));

  test('mla_store_kv rounds to the nearest code, ties to even, at any size', () =>
    using(open(), (device) => {
      for (let first = 0; first < EDGE_BLOCKS.length; first += 4) {
        const latent = new Float32Array(512);
        latent.set(EDGE_BLOCKS.slice(first, first + 4).flatMap((block) => [...block]));
        expect(worstError(stored(device, latent), roundedToFp8(latent), 128), `from block ${first}`).toBe(0);
      }
    }));

  test.each([Number.NaN, Number.NEGATIVE_INFINITY, 3e38])(
    'mla_store_kv makes NaN of a block that holds %d',
    (value) => {
      const latent = new Float32Array(512).fill(1).fill(value, 300, 301);
      const expected = new Float32Array(512).fill(1).fill(Number.NaN, 256, 384);
      expect([...using(open(), (device) => stored(device, latent))]).toEqual([...expected]);
    },
  );

  // The keys are exact in FP8, so these are the limits of the float16 cache's tests.
  const limit = narrows ? 16 * 2 ** -11 : 5e-5;
  const expectMatchesReference = (problem: MlaProblem): void => {
    const actual = using(open(), (device) => problem.run(device));
    expect(worstError(actual, problem.expected(), problem.kvLoraRank)).toBeLessThan(limit);
  };
  const attending: Record<string, MlaCase> = {
    'one key': { ranges: decoding(0), heads: 1 },
    'a selection under split-KV': { ranges: decoding(400, 76), heads: 8, topK: 333, pageSize: 64, padding: 1 },
    'a prompt that crosses top-k': {
      ranges: [
        [90, 1],
        [55, 20],
      ],
      heads: 8,
      topK: 70,
    },
    '16 heads': { ranges: decoding(63, 17), heads: 16 },
    'blocks that differ in size by 2^16': { ranges: decoding(63, 150), heads: 3, octaves: 16, sharpness: 8 },
  };
  test.each(Object.entries(attending))('mla_attention matches float64: %s', (_, shape) =>
    expectMatchesReference(new MlaProblem({ ...shape, format: 'fp8' })),
  );

  test('mla_attention widens every code, and 65,504 rounded up stays finite', () => {
    for (const gain of [1, 65_504 / 31]) {
      const problem = new MlaProblem({ ranges: decoding(0), heads: 1, format: 'fp8', sharpness: 1e-4 });
      const latent = roundedToFp8([1, -1, -2, 2].flatMap((sign) => CODES.map((code) => (sign * gain * code) / 2)));
      problem.cache.set(latent, problem.scene.slot(0, 0) * 576);
      const output = using(open(), (device) => problem.run(device));
      expect(worstError(output, latent, 16)).toBeLessThan(2 ** -20);
    }
  });

  test('mla_attention follows keys that grow 4,096-fold along a row', () => {
    const problem = new MlaProblem({ ranges: decoding(63), heads: 2, format: 'fp8', sharpness: 1e-3 });
    for (let position = 0; position < 64; position++) {
      const latent = part(problem.cache, problem.scene.slot(0, position), 576).subarray(0, 512);
      latent.set(latent.map((value) => value * 2 ** Math.floor(position / 5)));
    }
    expectMatchesReference(problem);
  });

  test('mla_attention gives NaN to just the rows that see a key with NaN', () => {
    const problem = new MlaProblem({ ranges: decoding(40, 200, 40), heads: 2, format: 'fp8' });
    problem.cache[problem.scene.slot(1, 130) * 576 + 200] = Number.NaN;
    const output = using(open(), (device) => problem.run(device));
    const spoiled = [0, 1, 2].map((row) => part(output, row, 1024).filter(Number.isNaN).length);
    expect(spoiled).toEqual([0, 1024, 0]);
  });

  const selecting: Record<string, IndexerCase> = {
    "GLM-5's heads": { ranges: decoding(700, 30), heads: 32, topK: 16, padding: 1 },
    'a prompt whose indexer has NeoX RoPE': { ranges: [[30, 18]], heads: 64, topK: 33, ropeStyle: 'neox' },
    'few heads and many ties': { ranges: decoding(200), heads: 3, topK: 50, distinctKeys: 9 },
  };
  test.each(Object.entries(selecting))('indexer_top_k keeps the best keys: %s', (_, shape) => {
    const problem = new IndexerProblem({ ...shape, format: 'fp8' });
    for (let slot = 0; slot < problem.scene.slots; slot++)
      part(problem.cache, slot, 128).set(part(problem.cache, slot, 128).map((value) => value * 2 ** (slot % 3)));
    expect(using(open(), (device) => problem.run(device))).toEqual(problem.expected());
  });
});
