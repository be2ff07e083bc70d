import { describe, expect, test } from 'vitest';
import { type IndexerCase, IndexerProblem } from '../../support/attention/indexer-problem.js';
import { decoding } from '../../support/attention/scene.js';
import { openCpu, using } from '../../support/kernels.js';
import { BACKENDS, CPUS } from './devices.js';

describe('indexer_top_k keeps exactly the best, with ties to the lower position', () => {
  const cases: Record<string, IndexerCase> = {
    'one key too many': { ranges: decoding(16), heads: 4, topK: 16 },
    'top-k 1': { ranges: decoding(1, 9, 300), heads: 5, topK: 1 },
    'one long row': { ranges: decoding(2999), heads: 32, topK: 64, pageSize: 64 },
    'a padded batch in a wide page table': {
      ranges: decoding(3, 170, 1029, 64),
      heads: 8,
      topK: 64,
      padding: 2,
      context: 202_752,
    },
    'a prompt that crosses top-k among decoding rows': {
      ranges: [
        [290, 1],
        [5, 37],
        [0, 3],
        [250, 14],
      ],
      heads: 12,
      topK: 16,
    },
    'NeoX RoPE, 64 heads': { ranges: [[100, 3]], heads: 64, topK: 37, ropeStyle: 'neox' },
    'three distinct keys': { ranges: decoding(200, 1500), heads: 4, topK: 50, distinctKeys: 3 },
    'a threshold among the zeros of a negative weight': { ranges: decoding(90, 900), heads: 1, topK: 20, weight: -1 },
    'a threshold among negative scores': { ranges: decoding(90, 900), heads: 20, topK: 20, weight: -1 },
    'all scores zero': { ranges: decoding(40, 700), heads: 4, topK: 16, weight: -0 },
    'queries past float16': { ranges: decoding(130), heads: 4, topK: 16, gain: 2 ** 40 },
    'tiny queries': { ranges: decoding(130), heads: 4, topK: 16, gain: 2 ** -40 },
  };
  test.each(Object.entries(cases))('%s', (_, shape) => {
    const problem = new IndexerProblem(shape);
    const expected = problem.expected();
    for (const { name, open } of [...BACKENDS, { name: 'one thread', open: openCpu }]) {
      expect(
        using(open(), (device) => problem.run(device)),
        name,
      ).toEqual(expected);
    }
  });

  test.each(CPUS)('other widths on $name', ({ open }) => {
    const problem = new IndexerProblem({ ranges: [[60, 4]], heads: 3, topK: 9, width: 96, ropeDim: 32 });
    expect(using(open(), (device) => problem.run(device))).toEqual(problem.expected());
  });
});

describe.each(BACKENDS)('indexer_top_k on $name', ({ open, narrows }) => {
  test.each(['interleaved', 'neox'] as const)('drops no key that is better by more than rounding (%s)', (ropeStyle) => {
    const problem = new IndexerProblem({ ranges: [[1200, 2]], heads: 32, topK: 64, values: 'reals', ropeStyle });
    // Scores spread over about 50. Rounding a query to float16 moves one by about 2^-12 of that.
    const rounding = narrows ? 0.05 : 1e-4;
    for (const [row, slots] of using(open(), (device) => problem.run(device)).entries()) {
      const keys = problem.scored(row);
      const kept = keys.filter(({ slot }) => slots.includes(slot));
      const dropped = keys.filter(({ slot }) => !slots.includes(slot));
      expect(kept.map(({ slot }) => slot)).toEqual(slots);
      const worstKept = Math.min(...kept.map(({ score }) => score));
      expect(Math.max(...dropped.map(({ score }) => score))).toBeLessThan(worstKept + rounding);
    }
  });

  test("selects distinct keys of the row's own from scores that are not finite", () => {
    const problem = new IndexerProblem({ ranges: decoding(50, 600, 600), heads: 4, topK: 16 });
    problem.queries.fill(Number.NaN, 0, 200);
    problem.queries.fill(Infinity, 600, 900);
    problem.queries.fill(3e38, 1100, 1400);
    for (const [row, slots] of using(open(), (device) => problem.run(device)).entries()) {
      expect(
        problem
          .scored(row)
          .map(({ slot }) => slot)
          .filter((slot) => slots.includes(slot)),
      ).toEqual(slots);
    }
  });
});
