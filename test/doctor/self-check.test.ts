import { expect, test } from 'vitest';
import { serveLaunchOnly, uncheckedKernels } from '../launch-only/serve.js';
import { observedEngine } from '../speculation/demo.js';
import { modelPath } from '../support/conformance/synth-model.js';
import { countWork } from '../support/emulator/counters.js';
import { FULL, NO_COUNTERS } from '../support/kernels.js';

test.skipIf(NO_COUNTERS)('the check at start runs every GEMV and GEMM kernel', async () => {
  const { kernels } = await countWork(async () => (await observedEngine({ device: 'cuda' })).engine.close());
  const gemv = ['matmul_gemv', 'route_gemv', 'gate_up_gemv', 'down_gemv'];
  const gemm = ['matmul_gemm', 'route_batch', 'gate_up_gemm', 'down_gemm'];
  const pastDecodingRows = ['route_logits', 'route_top_k', 'moe_sort', 'moe_combine'];
  expect(kernels.map(({ kernel }) => kernel)).toEqual(expect.arrayContaining([...gemv, ...gemm, ...pastDecodingRows]));
});

// Heads and cache formats choose among attention's kernels, and ranks among the collectives.
const SHAPES = [
  ['glm47-flash', '--tp 1'],
  ['glm45', '--tp 2'],
  ...(FULL
    ? [
        ['glm47-flash', '--tp 2 --kv-cache-dtype fp8'],
        ['glm5-tp8', '--tp 1'],
        ['glm5-tp8', '--tp 4 --kv-cache-dtype fp8'],
        ['glm5-long', '--tp 3'],
        ['deepseek32', '--tp 2'],
        ['deepseek2-lite', '--tp 1 --speculative-config.method ngram'],
        ['kimi-k2', '--tp 1 --enforce-eager'],
        ['llama3', '--tp 1'],
        ['glm5-next-small', '--tp 1'],
      ]
    : []),
] as const;

test.skipIf(NO_COUNTERS).each(SHAPES)(
  'the check at start runs every kernel that %s %s launches',
  async (model, flags) => {
    const served = await serveLaunchOnly(modelPath(model), flags.split(' '), {
      prompts: [12_000, 300, 70],
      streams: 256,
    });
    expect(served.serving.kernels.length).toBeGreaterThan(0);
    expect(uncheckedKernels(served)).toEqual([]);
  },
);
