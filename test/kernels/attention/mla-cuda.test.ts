import { describe, expect, test } from 'vitest';
import { type MlaCase, MlaProblem } from '../../support/attention/mla-problem.js';
import { decoding, part } from '../../support/attention/scene.js';
import {
  FULL,
  NO_CUDA,
  openCpu,
  openCuda,
  readFloats,
  runOperations,
  using,
  worstError,
} from '../../support/kernels.js';

// Queries, weights, partial means and the output each round to 2^-11, and a head's worst value of 512 is some four
// times its typical one.
const FLOAT16_ERROR = 16 * 2 ** -11;

function expectMatchesCpu(problem: MlaProblem): void {
  const expected = using(openCpu(), (device) => problem.run(device));
  const actual = using(openCuda(), (device) => problem.run(device));
  expect(worstError(actual, expected, problem.kvLoraRank)).toBeLessThan(FLOAT16_ERROR);
}

describe.skipIf(NO_CUDA)('mla_attention on CUDA matches the CPU', () => {
  const cases: Record<string, MlaCase> = {
    'one key': { ranges: decoding(0), heads: 1 },
    "GLM-5's decode at 8 ranks, as a graph": {
      ranges: decoding(2500),
      heads: 8,
      topK: 2048,
      pageSize: 64,
      context: 202_752,
    },
    "GLM-5's batch on both sides of top-k": {
      ranges: decoding(2047, 2048, 15, 16, 65, 900, 64),
      heads: 8,
      topK: 2048,
      padding: 1,
    },
    "GLM-5's prefill across top-k": { ranges: [[2038, 17]], heads: 8, topK: 2048, pageSize: 64 },
    'a long dense row beside a short one': { ranges: decoding(5, 4200), heads: 16, context: 163_840 },
    '11 heads': { ranges: decoding(3, 130, 77), heads: 11, padding: 2, pageSize: 32 },
    '128 heads': { ranges: decoding(70, 20, 1), heads: 128 },
    '25 heads in a batch': { ranges: decoding(...Array.from({ length: 40 }, (_, row) => 2 * row)), heads: 25 },
    'top-k 1': { ranges: [[0, 20]], heads: 2, topK: 1 },
    'a selection that ends inside a tile': { ranges: decoding(500, 76), heads: 3, topK: 77 },
    'prompts and decoding rows in one step': {
      ranges: [
        [90, 1],
        [3, 1],
        [5, 70],
        [0, 2],
        [0, 1],
        [40, 11],
      ],
      heads: 8,
      topK: 64,
      padding: 4,
    },
    'bands of 24 rows, split among blocks': {
      ranges: [
        [7, 1],
        [50, 48],
      ],
      heads: 1,
    },
    'bands of 20 heads': { ranges: [[0, 19]], heads: 20 },
    '24 heads, which need no bands': { ranges: [[0, 17]], heads: 24 },
    'more rows than split-KV takes': {
      ranges: [
        [4100, 1],
        [0, 150],
        [0, 120],
      ],
      heads: 2,
    },
    'queries past float16': { ranges: decoding(70), heads: 4, gain: 1e9 },
    'tiny queries': { ranges: decoding(70), heads: 4, gain: 1e-9 },
    'a flat softmax': { ranges: decoding(300), heads: 4, sharpness: 0 },
    ...(FULL && {
      "a chunk of GLM-5's prefill": { ranges: [[1900, 300]], heads: 8, topK: 2048, pageSize: 64 },
      "DeepSeek's batch": { ranges: decoding(9000, ...Array.from({ length: 255 }, (_, row) => row)), heads: 16 },
      'a dense chunk': { ranges: [[0, 1200]], heads: 8 },
    }),
  };
  test.each(Object.entries(cases))('%s', (_, shape) => expectMatchesCpu(new MlaProblem(shape)));

  test('scores that climb by hundreds from tile to tile', () => {
    const problem = new MlaProblem({ ranges: [[180, 18]], heads: 2 });
    problem.qRope.fill(0);
    problem.qAbsorbed.fill(0);
    for (let column = 0; column < 36; column++) problem.qAbsorbed[column * 512] = column % 2 ? 64 : -64;
    for (let position = 0; position < 198; position++) problem.cache[problem.scene.slot(0, position) * 576] = position;
    expectMatchesCpu(problem);
  });

  test("values at float16's limit stay finite", () => {
    const problem = new MlaProblem({ ranges: decoding(200), heads: 8, sharpness: 1e-4 });
    for (let position = 0; position <= 200; position++) {
      part(problem.cache, problem.scene.slot(0, position), 576).fill(65_504, 0, 512);
    }
    expectMatchesCpu(problem);
  });
});

describe.skipIf(NO_CUDA)('mla_attention on CUDA', () => {
  test('gives the same bits on every launch', () =>
    using(openCuda(), (device) => {
      const problem = new MlaProblem({ ranges: decoding(300, 1000), heads: 4 });
      const operation = problem.place(device);
      const [first, second] = [0, 1].map(() => {
        device.write(operation.output, new Float32Array(problem.qAbsorbed.length).fill(Number.NaN));
        runOperations(device, [operation], problem.scene.extent);
        return readFloats(device, operation.output);
      });
      expect(worstError(second as Float32Array, first as Float32Array)).toBe(0);
    }));

  test('keeps a NaN to its own head', () => {
    const problem = new MlaProblem({ ranges: [[100, 16]], heads: 2 });
    problem.qAbsorbed[5 * 512 + 300] = Number.NaN;
    const output = using(openCuda(), (device) => problem.run(device));
    const spoiled = Array.from({ length: 32 }, (_, column) => column).filter((column) =>
      part(output, column, 512).some(Number.isNaN),
    );
    expect(spoiled).toEqual([5]);
  });

  test('refuses another latent width by name', () => {
    const problem = new MlaProblem({ ranges: decoding(0), heads: 1, kvLoraRank: 256 });
    expect(() => using(openCuda(), (device) => problem.run(device))).toThrow(/the latent is 256 wide.*need 512/);
  });
});
