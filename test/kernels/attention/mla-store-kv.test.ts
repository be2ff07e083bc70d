import { describe, expect, test } from 'vitest';
import type { RopeStyle } from '../../../src/addon/ops.js';
import type { BufferFormat, CacheFormat, Device, DeviceBuffer } from '../../../src/addon/types.js';
import { joined, splitRows } from '../../../src/checks/formulas.js';
import { roundedToFp8 } from '../../support/attention/reference-fp8.js';
import { Scene } from '../../support/attention/scene.js';
import { filled, readFloats, runOperations, using, worstError } from '../../support/kernels.js';
import { openReference } from '../../support/reference-device.js';
import { BACKENDS, type Backend, CPUS } from './devices.js';

const EPSILON = 1e-5;
const UNTOUCHED = 7;
// Half an ulp is 2^-11 of a value, and a value is at most about 8 times its row's root mean square.
const FLOAT16_ERROR = 2 ** -8;

interface Case {
  readonly kvLoraRank?: number;
  readonly ropeDim?: number;
  readonly qLoraRank?: number;
  readonly indexWidth?: number;
  readonly ropeStyle?: RopeStyle;
  readonly format?: CacheFormat;
  /** Multiplies whatever is normalised. */
  readonly gain?: number;
}

function run(device: Device, shape: Case) {
  const {
    kvLoraRank = 512,
    ropeDim = 64,
    qLoraRank,
    indexWidth,
    ropeStyle = 'interleaved',
    gain = 1,
    format = 'f16',
  } = shape;
  const scene = new Scene({
    ranges: [
      [14, 9],
      [40, 1],
    ],
    padding: 2,
    ropeDim,
  });
  const { paging, cosSin } = scene.place(device);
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

  const width = kvLoraRank + ropeDim;
  const keys = scene.random.floats(count * width).map((value, i) => (i % width < kvLoraRank ? value * gain : value));
  const [input, weight, cache] = [
    filled(device, 'f32', width, keys),
    random(1, kvLoraRank),
    untouched(format, scene.slots, width),
  ];
  const query = qLoraRank
    ? {
        input: random(count, qLoraRank, gain),
        weight: random(1, qLoraRank),
        output: untouched('operand', count, qLoraRank),
      }
    : undefined;
  const index = indexWidth
    ? {
        input: random(count, indexWidth, gain),
        weight: random(1, indexWidth),
        bias: random(1, indexWidth),
        ropeStyle,
        cache: untouched(format, scene.slots, indexWidth),
      }
    : undefined;
  runOperations(
    device,
    [{ kind: 'mla_store_kv', rows: paging.rows, cosSin, epsilon: EPSILON, input, weight, cache, query, index }],
    scene.extent,
  );

  const read = (buffer: DeviceBuffer) => ({ values: readFloats(device, buffer), width: buffer.width });
  return { caches: [cache, ...(index ? [index.cache] : [])].map(read), query: query && read(query.output) };
}

function check(device: Device, { narrows }: Backend, shape: Case): void {
  const [actual, expected] = [run(device, shape), run(openReference(), shape)];
  for (const [at, { values, width }] of expected.caches.entries()) {
    const stored = shape.format === 'fp8' ? joined(splitRows(values, width).map(roundedToFp8)) : values;
    expect(worstError(actual.caches[at]?.values ?? [], stored, width)).toBeLessThan(FLOAT16_ERROR);
  }
  if (expected.query) {
    const error = worstError(actual.query?.values ?? [], expected.query.values, expected.query.width);
    expect(error).toBeLessThan(narrows ? FLOAT16_ERROR : 1e-5);
  }
}

describe.each(BACKENDS)('mla_store_kv on $name matches float64', (backend) => {
  const cases: Record<string, Case> = {
    "GLM-5's": { qLoraRank: 2048, indexWidth: 128 },
    'an indexer with NeoX RoPE': { qLoraRank: 1536, indexWidth: 128, ropeStyle: 'neox' },
    'FP8 caches': { qLoraRank: 256, indexWidth: 128, format: 'fp8' },
    'keys alone': {},
    'a narrow query and no indexer': { qLoraRank: 96 },
    'inputs past float16': { qLoraRank: 256, indexWidth: 128, gain: 1e8 },
    'inputs where the epsilons count': { qLoraRank: 256, indexWidth: 128, gain: 1e-3 },
  };
  test.each(Object.entries(cases))('%s', (_, shape) =>
    using(backend.open(), (device) => check(device, backend, shape)),
  );
});

test.each(CPUS)('mla_store_kv on $name takes other widths', (backend) => {
  const shape = { kvLoraRank: 96, ropeDim: 32, qLoraRank: 32, indexWidth: 160 };
  using(backend.open(), (device) => check(device, backend, shape));
});
