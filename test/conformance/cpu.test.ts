import { FULL } from '../support/kernels.js';
import {
  ALL_MODELS,
  each,
  FLASH_MODELS,
  MATRIX,
  MLA_MODELS,
  RANK_COUNTS,
  type Run,
  sharded,
  testRuns,
} from './runs.js';

const preempting = ['--block-size', '16', '--num-gpu-blocks-override', '13'];

const unforced = (run: Run): Run => ({ ...run, unforced: true });

const QUICK: Run[] = [
  { model: 'glm5-small', ranks: 8, unforced: true },
  { model: 'glm5-small', ranks: 1, lossy: 'int8' },
  { model: 'glm52-implied-index', ranks: 1, lossy: 'fp8', drafts: true },
  { model: 'glm5-overflow', ranks: 2 },
  { model: 'glm5-sparse', ranks: 2, unforced: true, flags: ['--max-num-batched-tokens', '37', ...preempting] },
  { model: 'glm52-implied-index', ranks: 7 },
  { model: 'glm45', ranks: 4 },
  { model: 'glm5-sparse', ranks: 3, drafts: true, flags: preempting },
  { model: 'glm52-implied-index', ranks: 6, drafts: true, flags: sharded(3, '--max-num-batched-tokens', '37') },
  { model: 'glm5-sparse', ranks: 4, unforced: true, flags: sharded(4, '--num-gpu-blocks-override', '4') },
  { model: 'glm5-next-small', ranks: 3, drafts: true, flags: ['--max-num-batched-tokens', '37', ...preempting] },
  { model: 'glm5-next-tp8', ranks: 2, unforced: true, flags: sharded(2) },
  ...each(['deepseek32', 'glm47-flash', 'every-type'], [3]),
  ...each(['deepseek2-lite', 'kimi-k2', 'every-iq'], [1]),
];

const BEYOND_THE_MATRIX: Run[] = [
  ...each(ALL_MODELS, RANK_COUNTS).map(unforced),
  ...each(['glm5-small', 'glm5-tp8', 'glm5-overflow'], [2, 4]),
  ...each(['glm5-sparse'], [5, 16]),
  ...ALL_MODELS.map((model): Run => ({ model, ranks: 1, lossy: 'int8' })),
  ...['glm5-long', 'glm5-sparse'].flatMap((model) =>
    ['37', '512', '4096'].map((chunk) => ({ model, ranks: 2, flags: ['--max-num-batched-tokens', chunk] })),
  ),
  ...FLASH_MODELS.flatMap((model) => [
    ...['37', '64', '512'].map((chunk) => ({ model, ranks: 2, flags: ['--max-num-batched-tokens', chunk] })),
    { model, ranks: 2, flags: preempting },
  ]),
  ...[false, true].map((drafts) => ({ model: 'glm5-sparse', ranks: 2, drafts, flags: preempting })),
  ...['glm5-small', 'glm45', 'deepseek32', 'kimi-k2'].map((model) => unforced({ model, ranks: 3, drafts: true })),
];

const SHARDED: Run[] = [
  ...MLA_MODELS.flatMap((model) => [
    ...[2, 4, 8].map((dcp) => ({ model, ranks: 8, flags: sharded(dcp) })),
    { model, ranks: 6, flags: sharded(3) },
  ]),
  { model: 'glm5-sparse', ranks: 4, lossy: 'fp8', drafts: true, flags: sharded(2) },
  { model: 'kimi-k2', ranks: 2, drafts: true, flags: sharded(2, '--max-num-batched-tokens', '9') },
  ...QUICK.filter(({ flags }) => flags?.includes('-dcp')),
];

testRuns('cpu', FULL ? [...SHARDED, ...MATRIX, ...BEYOND_THE_MATRIX] : QUICK);
