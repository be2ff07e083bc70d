import { describe, expect, test } from 'vitest';
import { NO_CUDA } from '../support/kernels.js';
import { runCli, startServer } from '../support/server.js';

const TWO_GPUS = ['--device', 'cuda', '--tp', '2', '--max-model-len', '64', '--max-num-seqs', '2'];
const SILENT_LINK = { OCTAVO_EMULATOR_FAULTS: 'peer-silent:1-0' };

const NO_EMULATOR = NO_CUDA || process.env.OCTAVO_TEST_GPU === 'real';

async function expectToServe(env: NodeJS.ProcessEnv, logged: RegExp): Promise<void> {
  const server = await startServer(TWO_GPUS, env);
  try {
    const response = await fetch(`${server.url}/v1/completions`, {
      method: 'POST',
      headers: { 'content-type': 'application/json' },
      body: JSON.stringify({ prompt: 'The capital of France is', max_tokens: 2, temperature: 0 }),
    });
    expect(await response.json()).toMatchObject({ choices: [{ text: ' Paris.' }] });
    expect(server.output()).toMatch(logged);
  } finally {
    await server.stop();
  }
}

test.skipIf(NO_EMULATOR)('graphs that one GPU cannot make are logged, and the server answers without them', () =>
  expectToServe(
    { OCTAVO_EMULATOR_FAULTS: 'graph-fails:1@1' },
    /only 0 of \d+ CUDA graphs could be made .*OUT_OF_MEMORY/,
  ),
);

describe.skipIf(NO_EMULATOR)('a peer link that never delivers', () => {
  test('is logged with its remedy, and the server answers through host memory', () =>
    expectToServe(SILENT_LINK, /through host memory.*what GPU 1 wrote never reached GPU 0.*iommu=off/));

  test('ends --all-reduce peer with one line', async () => {
    const { code, stderr } = await runCli(['serve', ...TWO_GPUS, '--all-reduce', 'peer', '--port', '0'], SILENT_LINK);
    expect(code).toBe(1);
    expect(stderr).toMatch(/^octavo: --all-reduce peer fails\. .*never reached GPU 0.*\n$/);
  });
});
