import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { stepLimits } from '../../src/engine/planning/step-limits.js';
import { graphBytes } from '../../src/model/memory.js';
import { withMtp } from '../../src/model/mtp-block.js';
import { openEdited, writeEdited } from '../model/edited-model.js';
import { FULL, NO_COUNTERS } from '../support/kernels.js';
import { runCli } from '../support/server.js';
import { type Served, serveLaunchOnly, uncheckedKernels, type Workload } from './serve.js';

const MODEL = 'plan-glm5-full';
const CONTEXT = 202_752;
const USUAL: Workload = { prompts: [20_000, 3000], streams: 40 };

/** An illegal launch ends the server, and so fails the workload. */
async function expectSound(flags: string, workload: Workload, model: string = MODEL): Promise<Served> {
  const served = await serveLaunchOnly(
    writeEdited(model),
    ['--tp', '8', ...flags.split(' ').filter(Boolean)],
    workload,
  );
  expect(served.memoryShare).toBeLessThanOrEqual(Number(/utilization (\S+)/.exec(flags)?.[1] ?? 0.92));
  expect(served.serving.graphsMade).toBe(0);
  expect(uncheckedKernels(served)).toEqual([]);
  return served;
}

describe.skipIf(NO_COUNTERS)('GLM-5 at full size, with launches checked and not run', () => {
  test('prefills its whole context and decodes, in graphs that are as large as planned', async () => {
    const { serving, memoryShare, metrics } = await expectSound('', { prompts: [CONTEXT - 8], streams: 256 });
    expect(memoryShare).toBeGreaterThan(0.91);
    expect(serving.graphLaunches).toBeGreaterThan(0);
    const domains = serving.kernels.filter(({ syncDomain }) => syncDomain === 'remote').map(({ kernel }) => kernel);
    expect([...new Set(domains)]).toEqual([expect.stringMatching(/^all_reduce_two_(shot|level)$/)]);

    const measured = Number(/^octavo_rank_memory_bytes\{.*kind="graphs".*\} (\S+)$/m.exec(metrics)?.[1]);
    const limits = stepLimits({ rows: 8192, sequences: 256, pageSize: 64, length: CONTEXT }, 154_880, true);
    const planned = graphBytes(withMtp(openEdited(MODEL)), limits);
    expect(measured).toBeLessThanOrEqual(planned);
    expect(measured).toBeGreaterThan(0.8 * planned);
  });

  test.runIf(FULL).each<[string, Workload]>([
    ['--max-num-seqs 4096 --max-num-queued-seqs 8192', { prompts: [9000], streams: 4096 }],
    [
      '--max-num-batched-tokens 131072 --kv-cache-dtype fp8 --gpu-memory-utilization 0.98',
      { prompts: [131_072], streams: 8 },
    ],
    [
      '--max-num-batched-tokens 131072 --kv-cache-dtype fp8 --gpu-memory-utilization 0.98 --no-enable-dbo',
      { prompts: [131_072], streams: 8 },
    ],
    [
      `--max-model-len ${CONTEXT} --block-size 4096 --gpu-memory-utilization 1 --kv-offloading-size 0.5`,
      { prompts: [CONTEXT - 8], streams: 40 },
    ],
    ['--block-size 16 --speculative-config.num_speculative_tokens 16', { ...USUAL, streams: 256 }],
    ['--speculative-config.method ngram --speculative-config.num_speculative_tokens 16', USUAL],
    ['--max-logprobs -1', { prompts: [200], streams: 0, fields: { logprobs: 154_880 } }],
    ['--enforce-eager --weight-prefetch-mib 1024 --dbo-prefill-token-threshold 2', USUAL],
    ['--tp 16', USUAL],
    ['--tp 16 -dcp 16 --autotune-seconds 3000', USUAL],
    ['--autotune-seconds 3000 --all-reduce ring', USUAL],
  ])('%s', async (flags, workload) => {
    await expectSound(flags, workload);
  });

  test.runIf(FULL)('-dcp 8 in FP8 holds over 4.2 million tokens, as inspect says', async ({ annotate }) => {
    const flags = '-dcp 8 --kv-cache-dtype fp8';
    const { metrics } = await expectSound(flags, { prompts: [CONTEXT - 8, 3000], streams: 256 });
    const labelOf = (name: string): number =>
      Number(new RegExp(`cache_config_info.*${name}="(\\d+)"`).exec(metrics)?.[1]);
    const held = labelOf('block_size') * labelOf('num_gpu_blocks');
    const { stdout } = await runCli(['inspect', writeEdited(MODEL), ...`--tp 8 --json ${flags}`.split(' ')]);
    const planned = JSON.parse(stdout).fit.cacheTokens;
    await annotate(`${held} tokens held, of ${planned} planned`);
    expect(held).toBeGreaterThanOrEqual(4.2e6);
    expect(held / planned).toBeGreaterThan(0.95);
    expect(held).toBeLessThanOrEqual(planned);
  });

  test.runIf(FULL)("GLM-5.2's shape serves a million tokens, on the shards that it takes for them", async () => {
    const types = Array.from({ length: 79 }, (_, layer) => layer < 3 || layer % 4 === 2 || layer === 78);
    const metadata = { 'glm-dsa.context_length': 2 ** 20, 'glm-dsa.attention.indexer.types': types };
    const flags = ['--tp', '8', '--max-model-len', String(2 ** 20)];
    const served = await serveLaunchOnly(writeEdited(MODEL, { metadata }), flags, {
      prompts: [2 ** 20 - 8],
      streams: 8,
    });
    expect(served.metrics).toContain('block_size="256"');
    expect(served.memoryShare).toBeLessThanOrEqual(0.92);
    expect(uncheckedKernels(served)).toEqual([]);
  });

  test.runIf(FULL).each(['h100', 'rtx-3060', 'h100,rtx-pro-6000'])('on the cards %s', async (cards) => {
    vi.stubEnv('OCTAVO_EMULATOR_CARDS', cards);
    onTestFinished(() => void vi.unstubAllEnvs());
    await expectSound('', { ...USUAL, streams: 256 });
  });

  // GLM-5's activations for that many rows would fill two cards, so a model with its attention and a short width runs.
  test.runIf(FULL)('--max-num-batched-tokens 1048576 is refused for its memory, and runs where it fits', async () => {
    const flag = '--max-num-batched-tokens 1048576';
    const { code, stderr } = await runCli([
      'serve',
      writeEdited(MODEL),
      '--port',
      '0',
      '--tp',
      '8',
      ...flag.split(' '),
    ]);
    expect([code, stderr]).toEqual([1, expect.stringContaining('does not fit')]);
    await expectSound(flag, { prompts: Array(8).fill(180_000), streams: 8 }, 'glm5-long');
  });
});

describe.runIf(FULL && !NO_COUNTERS)('GLM-5.3-Flash at full size, with launches checked and not run', () => {
  test.each<[string, Workload]>([
    ['--tp 4', { prompts: [200_000, 3000], streams: 256 }],
    [
      '--tp 4 -dcp 4 --kv-cache-dtype fp8 --max-num-batched-tokens 40000 --speculative-config.num_speculative_tokens 16',
      { ...USUAL, prompts: [50_000] },
    ],
  ])('%s', async (flags, workload) => {
    await expectSound(flags, workload, 'plan-glm5-next-full');
  });
});

describe.runIf(FULL && !NO_COUNTERS)('with experts in host memory, as inspect advises', () => {
  test.each([
    [MODEL, 4],
    ['plan-glm5-next-full', 1],
  ])('%s on %i cards holds 128K tokens', async (model, ranks) => {
    const { stdout } = await runCli(['inspect', writeEdited(model), '--tp', String(ranks), '--json']);
    const flags = `--tp ${ranks} ${JSON.parse(stdout).advice.flags}`;
    const { serving } = await expectSound(flags, { prompts: [131_000], streams: 40 }, model);
    expect(serving.graphLaunches).toBeGreaterThan(0);
  });
});
