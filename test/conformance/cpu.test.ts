import { FULL } from '../support/kernels.js';
import { readSpec, sizeIn } from './model-spec.js';
import { ALL_MODELS, type Run, testRuns } from './runs.js';

const preempting = ['--block-size', '16', '--num-gpu-blocks-override', '13'];

const drafting = ['--speculative-config.num_speculative_tokens', '3'];

const QUICK: Run[] = [
  { model: 'glm5-small', ranks: 8 },
  { model: 'glm5-small', ranks: 1, lossy: 'int8' },
  { model: 'glm5-sparse', ranks: 1, lossy: 'fp8' },
  { model: 'glm5-overflow', ranks: 2 },
  { model: 'glm5-sparse', ranks: 2, flags: ['--max-num-batched-tokens', '37', ...preempting] },
  { model: 'glm52-implied-index', ranks: 7 },
  { model: 'glm45', ranks: 4 },
  { model: 'glm5-sparse', ranks: 3, flags: [...drafting, ...preempting] },
  ...['deepseek32', 'glm47-flash', 'every-type'].map((model) => ({ model, ranks: 3 })),
  ...['deepseek2-lite', 'kimi-k2', 'every-iq'].map((model) => ({ model, ranks: 1 })),
];

const each = (models: readonly string[], counts: readonly number[]): Run[] =>
  models.flatMap((model) => counts.map((ranks) => ({ model, ranks })));

const MATRIX: Run[] = [
  ...each(ALL_MODELS, [1, 3, 8]),
  ...each(['glm5-small', 'glm5-tp8', 'glm5-overflow'], [2, 4]),
  ...each(['glm5-sparse'], [5, 16]),
  ...ALL_MODELS.map((model): Run => ({ model, ranks: 1, lossy: 'int8' })),
  // With an FP8 cache this model's p90 is past the limit: docs/fp8-cache.md has the figures.
  ...ALL_MODELS.filter(
    (model) => model !== 'glm52-implied-index' && sizeIn(readSpec(model), 'attention.kv_lora_rank') > 0,
  ).map((model): Run => ({ model, ranks: 1, lossy: 'fp8' })),
  ...['glm5-long', 'glm5-sparse'].flatMap((model) =>
    ['37', '512', '4096'].map((chunk) => ({ model, ranks: 2, flags: ['--max-num-batched-tokens', chunk] })),
  ),
  { model: 'glm5-sparse', ranks: 2, flags: preempting },
  ...['glm5-small', 'glm45', 'deepseek32'].map((model) => ({ model, ranks: 3, flags: drafting })),
  { model: 'glm5-sparse', ranks: 2, flags: [...drafting, ...preempting] },
  { model: 'kimi-k2', ranks: 2, flags: ['--speculative-config', '{"method":"ngram","prompt_lookup_min":1}'] },
];

testRuns('cpu', FULL ? MATRIX : QUICK);
