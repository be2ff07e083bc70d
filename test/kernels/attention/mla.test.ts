import { describe, expect, test } from 'vitest';
import { type MlaCase, MlaProblem } from '../../support/attention/mla-problem.js';
import { decoding } from '../../support/attention/scene.js';
import { openCpu, using, worstError } from '../../support/kernels.js';
import { CPUS } from './devices.js';

// Float32 sums of 576 products leave about 1e-6 in a score, and the worst of a row is some ten times that.
const FLOAT32_ERROR = 5e-5;

describe('mla_attention on the CPU matches float64', () => {
  const cases: Record<string, MlaCase> = {
    'one key': { ranges: decoding(0), heads: 1 },
    'one row split among threads': { ranges: decoding(700), heads: 8 },
    'short rows beside a long one, and padding': { ranges: decoding(3, 400, 16), heads: 7, padding: 1, pageSize: 64 },
    'a prompt that crosses top-k among decoding rows': {
      ranges: [
        [90, 1],
        [5, 20],
        [0, 3],
      ],
      heads: 3,
      topK: 16,
    },
    'a selection split among threads': { ranges: decoding(500), heads: 2, topK: 200 },
    '128 heads': { ranges: decoding(20), heads: 128 },
    'other widths': { ranges: [[30, 9]], heads: 5, kvLoraRank: 96, ropeDim: 32, topK: 33 },
    'queries past float16': { ranges: decoding(70), heads: 4, gain: 1e9 },
  };
  test.each(Object.entries(cases))('%s', (_, shape) => {
    const problem = new MlaProblem(shape);
    const expected = problem.expected();
    for (const { name, open } of [...CPUS, { name: 'one thread', open: openCpu }]) {
      const actual = using(open(), (device) => problem.run(device));
      expect(worstError(actual, expected, problem.kvLoraRank), name).toBeLessThan(FLOAT32_ERROR);
    }
  });

  test('a width that is no multiple of 32 is refused', () => {
    const problem = new MlaProblem({ ranges: decoding(0), heads: 2, kvLoraRank: 48 });
    expect(() => using(openCpu(), (device) => problem.run(device))).toThrow(/the latent is 48 wide/);
  });
});
