import { describe, expect, test } from 'vitest';
import type { Pairing } from '../../../src/addon/ops.js';
import type { BufferFormat, CacheFormat, Device, DeviceBuffer } from '../../../src/addon/types.js';
import { roundedToFp8 } from '../../support/attention/plain-fp8.js';
import { part, Scene } from '../../support/attention/scene.js';
import { filled, readFloats, runOperations, using, worstError } from '../../support/kernels.js';
import { BACKENDS, type Backend, CPUS } from './devices.js';

const EPSILON = 1e-5;
const UNTOUCHED = 7;
// Half an ulp is 2^-11 of a value, and a value is at most about 8 times its row's root mean square.
const FLOAT16_ERROR = 2 ** -8;

interface Case {
  readonly latent?: number;
  readonly rotary?: number;
  readonly queryRank?: number;
  readonly indexWidth?: number;
  readonly pairing?: Pairing;
  readonly format?: CacheFormat;
  /** Multiplies whatever is normalised. */
  readonly gain?: number;
}

function normalized(values: Float32Array, weight: Float32Array, epsilon: number, bias?: Float32Array): Float64Array {
  const mean = bias ? values.reduce((sum, value) => sum + value, 0) / values.length : 0;
  const variance = values.reduce((sum, value) => sum + (value - mean) ** 2, 0) / values.length;
  const scale = 1 / Math.sqrt(variance + epsilon);
  return Float64Array.from(values, (value, i) => (value - mean) * scale * (weight[i] as number) + (bias?.[i] ?? 0));
}

function check(device: Device, { narrows }: Backend, shape: Case): void {
  const { latent = 512, rotary = 64, queryRank, indexWidth, pairing = 'adjacent', gain = 1, format = 'f16' } = shape;
  const scene = new Scene({
    runs: [
      [14, 9],
      [40, 1],
    ],
    padding: 2,
    rotary,
  });
  const { paging, rotation } = scene.place(device);
  const count = scene.rows.length;
  const random = (rows: number, width: number, spread = 1): DeviceBuffer =>
    filled(
      device,
      'f32',
      width,
      scene.random.floats(rows * width, spread).map((value) => value + spread / 2),
    );
  const untouched = (format: BufferFormat, rows: number, width: number): DeviceBuffer =>
    filled(device, format, width, new Float32Array(rows * width).fill(UNTOUCHED));
  const values = (buffer: DeviceBuffer, row = 0): Float32Array => part(readFloats(device, buffer), row, buffer.width);
  const expectCached = (cache: DeviceBuffer, key: (row: number) => ArrayLike<number>): void => {
    const expected = new Float64Array(cache.rows * cache.width).fill(UNTOUCHED);
    for (const [row, { sequence, position }] of scene.rows.entries()) {
      if (position >= 0)
        expected.set(
          format === 'fp8' ? roundedToFp8(key(row)) : key(row),
          scene.slot(sequence, position) * cache.width,
        );
    }
    expect(worstError(readFloats(device, cache), expected, cache.width)).toBeLessThan(FLOAT16_ERROR);
  };

  const width = latent + rotary;
  const keys = scene.random.floats(count * width).map((value, i) => (i % width < latent ? value * gain : value));
  const [input, weight, cache] = [
    filled(device, 'f32', width, keys),
    random(1, latent),
    untouched(format, scene.slots, width),
  ];
  const query = queryRank
    ? {
        input: random(count, queryRank, gain),
        weight: random(1, queryRank),
        output: untouched('operand', count, queryRank),
      }
    : undefined;
  const index = indexWidth
    ? {
        input: random(count, indexWidth, gain),
        weight: random(1, indexWidth),
        bias: random(1, indexWidth),
        pairing,
        cache: untouched(format, scene.slots, indexWidth),
      }
    : undefined;
  runOperations(
    device,
    [{ kind: 'store_keys', rows: paging.rows, rotation, epsilon: EPSILON, input, weight, cache, query, index }],
    scene.extent,
  );

  expectCached(cache, (row) => [
    ...normalized(values(input, row).subarray(0, latent), values(weight), EPSILON),
    ...scene.turned(row, values(input, row).subarray(latent), 'adjacent'),
  ]);
  if (index) {
    expectCached(index.cache, (row) =>
      scene.turned(row, normalized(values(index.input, row), values(index.weight), 1e-6, values(index.bias)), pairing),
    );
  }
  if (query) {
    const expected = scene.rows.flatMap(({ position }, row) =>
      [...normalized(values(query.input, row), values(query.weight), EPSILON)].map((value) =>
        position < 0 ? 0 : value,
      ),
    );
    const error = worstError(readFloats(device, query.output), expected, query.output.width);
    expect(error).toBeLessThan(narrows ? FLOAT16_ERROR : 1e-5);
  }
}

describe.each(BACKENDS)('store_keys on $name matches float64', (backend) => {
  const cases: Record<string, Case> = {
    "GLM-5's": { queryRank: 2048, indexWidth: 128 },
    'an indexer that turns halves': { queryRank: 1536, indexWidth: 128, pairing: 'halves' },
    'FP8 caches': { queryRank: 256, indexWidth: 128, format: 'fp8' },
    'keys alone': {},
    'a narrow query and no indexer': { queryRank: 96 },
    'inputs past float16': { queryRank: 256, indexWidth: 128, gain: 1e8 },
    'inputs where the epsilons count': { queryRank: 256, indexWidth: 128, gain: 1e-3 },
  };
  test.each(Object.entries(cases))('%s', (_, shape) =>
    using(backend.open(), (device) => check(device, backend, shape)),
  );
});

test.each(CPUS)('store_keys on $name takes other widths', (backend) => {
  const shape = { latent: 96, rotary: 32, queryRank: 32, indexWidth: 160 };
  using(backend.open(), (device) => check(device, backend, shape));
});
