import { describe } from 'vitest';
import { FULL, NO_CUDA } from '../support/kernels.js';
import { ALL_MODELS, each, FLASH_MODELS, MATRIX, MLA_MODELS, type Run, sharded, testRuns } from './runs.js';

/** Steps of an odd size, each run in two halves. */
const OVERLAP = ['--dbo-prefill-token-threshold', '16', '--max-num-batched-tokens', '75'];

const QUICK: Run[] = [
  { model: 'glm5-small', ranks: 8, tokens: 48, unforced: true },
  { model: 'glm52-implied-index', ranks: 2, drafts: true, flags: OVERLAP },
  { model: 'glm5-sparse', ranks: 2, drafts: true, flags: sharded(2, ...OVERLAP) },
  { model: 'glm5-next-small', ranks: 1, drafts: true, tokens: 100 },
];

const BEYOND_THE_MATRIX: Run[] = [
  ...each(['glm5-small', 'glm5-tp8', 'glm5-overflow'], [1, 8]).map((run) => ({ ...run, unforced: true })),
  { model: 'glm5-sparse', ranks: 2, flags: ['--enforce-eager', '--max-num-batched-tokens', '37'] },
  { model: 'glm5-sparse', ranks: 3, flags: OVERLAP },
  { model: 'glm5-sparse', ranks: 4, drafts: true, flags: ['--all-reduce', 'two-level', '--all-reduce-pull', 'on'] },
  ...FLASH_MODELS.flatMap((model) => [
    { model, ranks: 3, flags: ['--max-num-batched-tokens', '37'] },
    { model, ranks: 1, flags: ['--max-num-batched-tokens', '64', '--num-gpu-blocks-override', '4'] },
    { model, ranks: 1, unforced: true, flags: ['--max-num-batched-tokens', '512'] },
  ]),
  { model: 'deepseek2-lite', ranks: 2, flags: ['--n-cpu-moe', '14'] },
  { model: 'glm5-sparse', ranks: 3, drafts: true, flags: ['--n-cpu-moe', '2', ...OVERLAP] },
  { model: 'glm45', ranks: 2, flags: OVERLAP },
  { model: 'qwen3', ranks: 3, flags: OVERLAP },
  { model: 'glm5-sparse', ranks: 2, drafts: true, flags: ['--block-size', '16', '--num-gpu-blocks-override', '13'] },
  { model: 'glm5-sparse', ranks: 2, drafts: true, flags: OVERLAP },
];

const SHARDINGS: Readonly<Record<string, Partial<Run>>> = {
  'glm5-long': { ranks: 4, flags: ['-dcp', '4'] },
  'glm5-sparse': { ranks: 4, drafts: true, flags: sharded(2, ...OVERLAP, '--all-reduce-pull', 'on') },
  // One rank has no heads.
  'glm52-implied-index': { ranks: 6, flags: sharded(3, '--max-num-batched-tokens', '37') },
  'glm52-shared-index': { flags: sharded(2, '--devices', '0,0') },
  'glm5-next-small': { drafts: true, flags: sharded(2, '--dbo-prefill-token-threshold', '16') },
  'glm5-next-tp8': { lossy: 'fp8' },
  'glm5-tp8': { ranks: 8, flags: sharded(8) },
  'glm47-flash': { ranks: 3, flags: sharded(3) },
  deepseek32: { drafts: true, flags: sharded(2, '--num-gpu-blocks-override', '7') },
};

const SHARDED: Run[] = [
  ...MLA_MODELS.map((model) => ({ model, ranks: 2, flags: sharded(2), ...SHARDINGS[model] })),
  { model: 'glm5-sparse', ranks: 2, lossy: 'fp8', flags: sharded(2) },
];

/** What tuning may choose in place of the defaults. */
const CANDIDATES = [
  '',
  '--all-reduce push --weight-prefetch-stride 32',
  '--all-reduce two-shot --dependent-launch off',
  '--all-reduce two-level --weight-prefetch-mib 16',
  '--all-reduce ring --weight-prefetch-mib 0',
  '--all-reduce ring --dbo-prefill-token-threshold 16',
  '--all-reduce-pull on --dbo-prefill-token-threshold 16 --weight-prefetch-stride 64',
];

/** The runs take them in turn. Their number is a prime, so each meets every rank count, cache format and draft. */
const TUNED_MATRIX = MATRIX.map((run, index): Run => {
  const candidate = CANDIDATES[index % CANDIDATES.length] as string;
  const flags = run.ranks < 4 ? candidate.replace('two-level', 'host') : candidate;
  return { ...run, flags: flags.split(' ').filter(Boolean) };
});

/** The whole matrix takes hours on the virtual GPU, so `test:full` takes one run of each model, going round the cases. */
const ONE_OF_EACH = ALL_MODELS.flatMap((name, index) => {
  const runs = TUNED_MATRIX.filter(({ model }) => model === name);
  return runs[(5 * index) % runs.length] ?? [];
});

const runs = process.env.OCTAVO_TEST_MATRIX
  ? TUNED_MATRIX
  : FULL
    ? [...SHARDED, ...ONE_OF_EACH, ...BEYOND_THE_MATRIX]
    : QUICK;

describe.skipIf(NO_CUDA)('on CUDA', () => testRuns('cuda', runs));
