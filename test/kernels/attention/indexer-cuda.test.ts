import { describe, expect, test } from 'vitest';
import { type IndexerCase, IndexerProblem } from '../../support/attention/indexer-problem.js';
import { decoding } from '../../support/attention/scene.js';
import { FULL, NO_CUDA, openCpu, openCuda, using } from '../../support/kernels.js';

const GLM5 = { heads: 32, topK: 2048, pageSize: 64 } as const;

describe.skipIf(NO_CUDA)('indexer_top_k on CUDA keeps the keys that the CPU does', () => {
  const cases: Record<string, IndexerCase> = {
    "GLM-5's decode, as a graph": { ...GLM5, ranges: decoding(2047, 2048, 5000), padding: 1, context: 202_752 },
    "GLM-5's decode at 40,000 keys, chosen by ranges": { ...GLM5, ranges: decoding(39_999) },
    "GLM-5's prefill across top-k": { ...GLM5, ranges: [[2035, 23]] },
    'a top-k above 2,048': { ranges: decoding(3001, 7000), heads: 4, topK: 3001 },
    'each length around the change to ranges': { ranges: [[250, 40]], heads: 4, topK: 16, distinctKeys: 40 },
    'more ties than there is room for candidates': { ranges: decoding(9000), heads: 4, topK: 16, distinctKeys: 3 },
    'more chunks than one round lists': { ranges: decoding(270_000), heads: 4, topK: 16, pageSize: 256 },
    'a top-k above the folded maxima': { ranges: decoding(70_000), heads: 4, topK: 4100, pageSize: 256 },
    'a batch in several slices of a million positions': {
      ranges: decoding(...Array.from({ length: 60 }, (_, row) => 10 + 7 * row)),
      heads: 4,
      topK: 16,
      context: 2 ** 20,
      pageSize: 256,
    },
    'a prompt in several slices': { ranges: [[9, 70]], heads: 4, topK: 16, context: 2 ** 20, pageSize: 256 },
    ...(FULL && {
      "GLM-5's whole context": { ...GLM5, ranges: decoding(202_751) },
      "GLM-5.2's whole context": { ...GLM5, heads: 4, ranges: decoding(2 ** 20 - 1) },
      "DeepSeek-V3.2's prefill": { ...GLM5, heads: 64, ropeStyle: 'neox', ranges: [[4000, 130]] },
    }),
  };
  test.each(Object.entries(cases))('%s', (_, shape) => {
    const problem = new IndexerProblem(shape);
    const run = problem.run.bind(problem);
    expect(using(openCuda(), run)).toEqual(using(openCpu(), run));
  });
});

test.skipIf(NO_CUDA).each([
  { shape: { heads: 4, width: 96 }, message: /an index key is 96 wide.*need 128/ },
  { shape: { heads: 65 }, message: /65 heads.*at most 64/ },
])('indexer_top_k on CUDA refuses $shape by name', ({ shape, message }) => {
  const problem = new IndexerProblem({ ranges: decoding(20), topK: 16, ...shape });
  expect(() => using(openCuda(), (device) => problem.run(device))).toThrow(message);
});
