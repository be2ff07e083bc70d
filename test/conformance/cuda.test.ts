import { describe } from 'vitest';
import { FULL, NO_CUDA } from '../support/kernels.js';
import { ALL_MODELS, type Run, testRuns } from './runs.js';

/** Steps of an odd size, each run in two halves. */
const HALVED = ['--dbo-prefill-token-threshold', '16', '--max-num-batched-tokens', '75'];

const QUICK: Run[] = [
  { model: 'glm5-small', ranks: 8, tokens: 48 },
  { model: 'glm52-implied-index', ranks: 2, tokens: 128, flags: HALVED },
];

const CORE = ['glm5-small', 'glm5-tp8', 'glm5-overflow'];

/** Float16 flips near-ties in these two, and other runs of them miss the limit: docs/testing.md has the figures. */
const NEAR_TIES: Run[] = [
  { model: 'deepseek2-lite', ranks: 3 },
  { model: 'glm52-implied-index', ranks: 2, tokens: 128 },
];

const MATRIX: Run[] = [
  ...CORE.flatMap((model) => [1, 8].map((ranks) => ({ model, ranks }))),
  // The kernels' own tests cover glm5-long's top-k of 2,048.
  ...ALL_MODELS.filter((model) => !CORE.includes(model) && model !== 'glm5-long').map(
    (model, index) => NEAR_TIES.find((run) => run.model === model) ?? { model, ranks: 2 + (index % 2) },
  ),
  { model: 'glm5-sparse', ranks: 2, flags: ['--enforce-eager', '--max-num-batched-tokens', '37'] },
  { model: 'glm5-sparse', ranks: 3, flags: HALVED },
  { model: 'glm45', ranks: 2, flags: HALVED },
  { model: 'qwen3', ranks: 3, flags: HALVED },
  { model: 'glm5-overflow', ranks: 1, lossy: 'fp8' },
  { model: 'glm5-sparse', ranks: 2, lossy: 'fp8' },
  {
    model: 'glm5-sparse',
    ranks: 2,
    tokens: 96,
    flags: ['-sc', '{"num_speculative_tokens":2}', '--block-size', '16', '--num-gpu-blocks-override', '9'],
  },
  { model: 'glm5-sparse', ranks: 2, tokens: 96, flags: ['-sc', '{"num_speculative_tokens":2}', ...HALVED] },
];

describe.skipIf(NO_CUDA)('on CUDA', () => testRuns('cuda', FULL ? MATRIX : QUICK));
