import { describe, expect, test } from 'vitest';
import type { GqaStoreKv, RopeStyle } from '../../../src/addon/ops.js';
import type { Device } from '../../../src/addon/types.js';
import { decoding, Scene } from '../../support/attention/scene.js';
import {
  FULL,
  filled,
  NO_CUDA,
  openCpu,
  openCuda,
  readFloats,
  runOperations,
  using,
  worstError,
} from '../../support/kernels.js';
import { openReference } from '../../support/reference-device.js';
import { BACKENDS, CPUS } from './devices.js';
import { type GqaCase, GqaProblem, headsOf } from './gqa-problem.js';

// Float32 sums of 128 products leave about 1e-6 in a score, and the worst of a row is some ten times that.
const FLOAT32_ERROR = 5e-5;
// Queries, weights and the output each round to 2^-11, and a head's worst value is some four times its typical one.
const FLOAT16_ERROR = 16 * 2 ** -11;
// One rounding to 2^-11, of values up to six times a row's typical one.
const STORED_ERROR = 6 * 2 ** -11;

function expectRight(problem: GqaProblem, backends = BACKENDS): void {
  const expected = problem.expected();
  const onCpu = using(openCpu(), (device) => problem.run(device));
  expect(worstError(onCpu, expected, problem.width)).toBeLessThan(FLOAT32_ERROR);
  for (const { name, open, narrows } of backends) {
    const actual = using(open(), (device) => problem.run(device));
    for (const due of [expected, onCpu])
      expect(worstError(actual, due, problem.width), name).toBeLessThan(narrows ? FLOAT16_ERROR : FLOAT32_ERROR);
  }
}

describe('gqa_attention matches float64 and the CPU', () => {
  const cases: Record<string, GqaCase> = {
    'one key': { ranges: decoding(0), heads: 1 },
    "GLM-4.5's decode at 8 ranks, as a graph": { ranges: decoding(700), heads: 12, pageSize: 64, context: 131_072 },
    'a batch with padding': {
      ranges: decoding(3, 300, 15, 16, 63, 64, 128),
      heads: 9,
      groupSize: 3,
      width: 64,
      padding: 1,
    },
    'heads that start and end inside groups': { ranges: decoding(140, 20), heads: 7, groupSize: 4, first: 6 },
    'a group wider than an mma': { ranges: [[0, 17]], heads: 21, groupSize: 20, first: 19, width: 64 },
    'a key head for each head': { ranges: [[0, 70]], heads: 2, groupSize: 1, width: 64 },
    'prompts and decoding rows in one step': {
      ranges: [
        [190, 1],
        [120, 19],
        [0, 1],
        [5, 2],
        [0, 14],
      ],
      heads: 6,
      padding: 2,
    },
    'a chunk whose early rows see none of the last split': { ranges: [[120, 16]], heads: 3, width: 64 },
    'drafts to verify': {
      ranges: [
        [126, 3],
        [9, 3],
      ],
      heads: 4,
      width: 64,
    },
    'more rows than split-KV takes': {
      ranges: [
        [4100, 1],
        [0, 130],
        [0, 130],
      ],
      heads: 1,
      width: 64,
    },
    'queries past float16': { ranges: decoding(70), heads: 4, gain: 1e9 },
    'tiny queries': { ranges: decoding(70), heads: 4, gain: 1e-9 },
    ...(FULL && {
      "a chunk of GLM-4.5's prefill": { ranges: [[900, 300]], heads: 12, pageSize: 64 },
      "Qwen3's batch": {
        ranges: decoding(9000, ...Array.from({ length: 255 }, (_, row) => row)),
        heads: 16,
        groupSize: 8,
      },
    }),
  };
  test.each(Object.entries(cases))('%s', (_, shape) => expectRight(new GqaProblem(shape)));

  test('scores that climb and fall by hundreds from tile to tile', () => {
    const problem = new GqaProblem({ ranges: [[180, 18]], heads: 2, width: 64 });
    problem.queries.fill(0);
    for (let column = 0; column < 36; column++) problem.queries[column * 64] = column % 2 ? 64 : -64;
    for (let position = 0; position < 198; position++) problem.cache[problem.scene.slot(0, position) * 128] = position;
    expectRight(problem);
  });

  test('other widths run on the CPU', () =>
    expectRight(new GqaProblem({ ranges: [[30, 9]], heads: 5, width: 96 }), CPUS));

  test.skipIf(NO_CUDA)('and are refused on CUDA', () => {
    const problem = new GqaProblem({ ranges: decoding(0), heads: 1, width: 96 });
    expect(() => using(openCuda(), (device) => problem.run(device))).toThrow(/a head is 96 wide, but .* 64 or 128/);
  });
});

describe.each(BACKENDS)('gqa_store_kv on $name', ({ open }) => {
  const EPSILON = 0.01;
  test.each<[string, Partial<GqaCase>, RopeStyle, boolean, boolean]>([
    ['Llama', { width: 64, ropeDim: 64 }, 'interleaved', false, false],
    ['Qwen3', { width: 128, ropeDim: 128 }, 'neox', false, true],
    ['GLM-4.5', { width: 128, ropeDim: 64 }, 'neox', true, true],
    ['a narrow head with everything', { width: 64, ropeDim: 32 }, 'interleaved', true, true],
  ])('as in %s', (_, widths, ropeStyle, hasBiases, hasNorms) => {
    const shape: GqaCase = {
      ranges: [
        [14, 3],
        [40, 1],
      ],
      padding: 1,
      heads: 5,
      groupSize: 3,
      first: 5,
      ...widths,
    };
    const { groups, keyHeads } = headsOf(shape);
    const { width } = groups;
    const scene = new Scene(shape);
    const random = (heads: number): Float32Array => scene.random.floats(heads * width);
    // The model has four key heads, of which this rank holds all but the first.
    const side = (count: number, all: number) => ({
      count,
      input: random(scene.rows.length * count),
      bias: random(all),
      weight: random(1),
    });
    const [query, key, value] = [side(shape.heads, 12), side(keyHeads, 4), side(keyHeads, 4)];

    const run = (device: Device) => {
      const vector = (values: Float32Array) => filled(device, 'f32', values.length, values);
      const inputOf = ({ count, input }: typeof query) => filled(device, 'f32', count * width, input);
      const { paging, cosSin } = scene.place(device);
      const operation: GqaStoreKv = {
        kind: 'gqa_store_kv',
        rows: paging.rows,
        cosSin,
        ropeStyle,
        heads: groups,
        queries: inputOf(query),
        keys: inputOf(key),
        values: inputOf(value),
        biases: hasBiases ? { query: vector(query.bias), key: vector(key.bias), value: vector(value.bias) } : undefined,
        norms: hasNorms ? { query: vector(query.weight), key: vector(key.weight), epsilon: EPSILON } : undefined,
        output: inputOf(query),
        cache: filled(device, 'f16', 2 * keyHeads * width, new Float32Array(scene.slots * 2 * keyHeads * width)),
      };
      runOperations(device, [operation], scene.extent);
      return [
        readFloats(device, operation.output, scene.rows.length - 1),
        readFloats(device, operation.cache),
      ] as const;
    };

    const [[queries, cache], [dueQueries, dueCache]] = [using(open(), run), run(openReference())];
    expect(worstError(queries, dueQueries, width)).toBeLessThan(FLOAT32_ERROR);
    expect(worstError(cache, dueCache, 2 * width)).toBeLessThan(STORED_ERROR);
  });
});
