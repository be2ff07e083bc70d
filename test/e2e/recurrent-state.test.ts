// GLM-5.3-Flash's snapshots, through real servers.
import { expect, onTestFinished, test } from 'vitest';
import { send } from '../api/harness.js';
import { modelPath } from '../support/conformance/synth-model.js';
import { FULL, NO_CUDA } from '../support/kernels.js';
import { Random } from '../support/random.js';
import { metricOf, type RunningServer, startServer, workersOf } from '../support/server.js';
import { temporaryFolder } from '../support/temporary.js';

const text = (seed: number, length: number): number[] => {
  const random = new Random(seed);
  return Array.from({ length }, () => random.below(200));
};

async function serve(flags: string): Promise<RunningServer> {
  const args = `--dtype float16 --max-model-len 320 --max-num-seqs 3 ${flags}`.split(' ');
  const server = await startServer([modelPath('glm5-next-small'), ...args]);
  onTestFinished(async () => void (await server.stop()));
  return server;
}

interface Answer {
  readonly cached: number;
  readonly samples: { readonly tokens: number[]; readonly logprobs: number[] }[];
}

async function ask({ url }: RunningServer, prompt: number[], fields: object = {}): Promise<Answer> {
  const body = {
    prompt,
    max_tokens: 6,
    temperature: 2,
    seed: 1,
    logprobs: 1,
    ignore_eos: true,
    return_token_ids: true,
  };
  const { json } = await send(`${url}/v1/completions`, { ...body, ...fields });
  const choices = json.choices as { token_ids: number[]; logprobs: { token_logprobs: number[] } }[];
  return {
    cached: json.usage.prompt_tokens_details.cached_tokens,
    samples: choices.map(({ token_ids, logprobs }) => ({ tokens: token_ids, logprobs: logprobs.token_logprobs })),
  };
}

test('a next turn, a shared system prompt and further samples start from snapshots, and give the same bits', async () => {
  const server = await serve('--device cpu --tp 2');
  const [system, marked] = [[...text(1, 70), 500], { stop_token_ids: [500] }];
  const first = [...system, ...text(2, 100)];
  const reply = (await ask(server, first, { ...marked, max_tokens: 30 })).samples[0]?.tokens as number[];
  for (const [prompt, cached] of [
    [[...first, ...reply, ...text(3, 20)], 192],
    [[...system, ...text(4, 100)], 64],
  ] as [number[], number][]) {
    const { samples } = await ask(server, prompt, { n: 2, cache_salt: `alone ${cached}` });
    expect(await ask(server, prompt, { n: 2 })).toEqual({ cached, samples });
  }
});

test('preempted sequences go on as they would have alone', async () => {
  const server = await serve('--device cpu --num-gpu-blocks-override 5');
  const askAll = (seed: number): Promise<Answer> => ask(server, text(seed, 60), { max_tokens: 90 });
  const together = await Promise.all([1, 2, 3].map(askAll));
  expect(await metricOf(server, 'vllm:num_preemptions_total')).toBeGreaterThan(0);
  for (const [index, answer] of together.entries()) expect(answer).toEqual(await askAll(index + 1));
});

const SETUPS = [
  '--device cpu --tp 4 -dcp 2',
  ...(FULL && !NO_CUDA ? ['--device cuda --tp 2 --kv-cache-dtype fp8'] : []),
];

test.each(SETUPS)('%s: a snapshot outlives the workers in host memory, and the server on disk', async (setup) => {
  const tiers = `--kv-offloading-size 0.2 --kv-offloading-dir ${temporaryFolder()}`;
  const [server, prompt] = [await serve(`${setup} ${tiers}`), text(1, 140)];
  await ask(server, prompt);
  const onDevice = await ask(server, prompt);
  expect(onDevice.cached).toBe(128);
  process.kill(workersOf(server.pid)[1] as number, 'SIGKILL');
  await server.waitFor(/have restarted/);
  expect(await ask(server, prompt)).toEqual(onDevice);
  expect(await metricOf(server, 'octavo_kv_offload_host_tokens_total')).toBe(128);
  await server.stop();

  const next = await serve(`${setup.replace(/--tp \d( -dcp 2)?/, '--tp 3')} ${tiers}`);
  const fromDisk = await ask(next, prompt);
  expect([fromDisk.cached, await metricOf(next, 'octavo_kv_offload_disk_tokens_total')]).toEqual([128, 128]);
  expect(fromDisk.samples[0]?.logprobs[0]).toBeCloseTo(
    onDevice.samples[0]?.logprobs[0] as number,
    setup.includes('cpu') ? 3 : 1,
  );
});
