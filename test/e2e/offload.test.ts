// The prefix cache in host memory and on disk, through real servers.
import { readdirSync, readFileSync, rmSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { headerOf } from '../../src/engine/offload/block-file.js';
import { send } from '../api/harness.js';
import { modelPath } from '../support/conformance/synth-model.js';
import { FULL, NO_CUDA } from '../support/kernels.js';
import { Random } from '../support/random.js';
import { metricOf, type RunningServer, runCli, startServer, workersOf } from '../support/server.js';
import { temporaryFolder } from '../support/temporary.js';

/** Past glm5-sparse's top-k of 64. Whole pages of up to 32 tokens hold all but the last 4. */
const [LENGTH, CACHED] = [100, 96];

const promptOf = (seed: number): number[] => {
  const random = new Random(seed);
  return Array.from({ length: LENGTH }, () => random.below(200));
};

async function serve(model: string, flags: string): Promise<RunningServer> {
  const args = `--dtype float16 --block-size 16 --max-model-len 128 ${flags}`.split(' ');
  const server = await startServer([modelPath(model), ...args]);
  onTestFinished(async () => void (await server.stop()));
  return server;
}

interface Answer {
  readonly cached: number;
  readonly logprobs: number[];
  readonly drafts: number[];
}

async function ask(server: RunningServer, seed: number, fields: object = {}): Promise<Answer> {
  const counts = (): Promise<number[]> =>
    Promise.all(['draft', 'accepted'].map((kind) => metricOf(server, `vllm:spec_decode_num_${kind}_tokens_total`)));
  const before = await counts();
  const body = { prompt: promptOf(seed), max_tokens: 8, temperature: 2, seed: 1, logprobs: 1, ignore_eos: true };
  const { json } = await send(`${server.url}/v1/completions`, { ...body, ...fields });
  return {
    cached: json.usage.prompt_tokens_details.cached_tokens,
    logprobs: json.choices[0].logprobs.token_logprobs,
    drafts: (await counts()).map((count, at) => count - (before[at] as number)),
  };
}

const restored = (server: RunningServer, tier: string): Promise<number> =>
  metricOf(server, `octavo_kv_offload_${tier}_tokens_total`);
const filesIn = (folder: string): string[] => readdirSync(folder).map((name) => join(folder, name));

const DRAFTS = '-sc.num_speculative_tokens 2';
const SETUPS = [
  ['glm5-sparse', `--device cpu --tp 4 -dcp 2 --num-gpu-blocks-override 4 ${DRAFTS}`],
  ['glm45', '--device cpu --tp 3 --num-gpu-blocks-override 8'],
  ['glm5-sparse', `--device cuda --tp 2 --kv-cache-dtype fp8 --num-gpu-blocks-override 8 ${DRAFTS}`],
  ...(FULL ? [['glm5-sparse', `--device cuda --tp 2 -dcp 2 --num-gpu-blocks-override 4 ${DRAFTS}`]] : []),
  ...(FULL ? [['qwen3', '--device cuda --tp 2 --num-gpu-blocks-override 8']] : []),
].filter(([, flags]) => !NO_CUDA || !flags?.includes('cuda')) as [string, string][];

test.each(SETUPS)('%s %s: either tier gives the bits and the drafts of a hit on the device', async (model, setup) => {
  const flags = `${setup} --kv-offloading-size 0.1 --kv-offloading-dir ${temporaryFolder()}`;
  const server = await serve(model, flags);
  expect((await ask(server, 1)).cached).toBe(0);
  const onDevice = await ask(server, 1);
  expect([onDevice.cached, await restored(server, 'host')]).toEqual([CACHED, 0]);
  await ask(server, 2, { max_tokens: 28 });
  expect(await ask(server, 1)).toEqual(onDevice);
  expect(await restored(server, 'host')).toBe(CACHED);

  await server.stop();
  const next = await serve(model, flags);
  expect(await ask(next, 1)).toEqual(onDevice);
  expect(await restored(next, 'disk')).toBe(CACHED);
});

test('the host tier outlives the workers', async () => {
  const server = await serve('glm5-sparse', `--device cpu --tp 2 --kv-offloading-size 0.1 ${DRAFTS}`);
  await ask(server, 1);
  const before = await ask(server, 1);
  process.kill(workersOf(server.pid)[1] as number, 'SIGKILL');
  await server.waitFor(/have restarted/);
  expect(await ask(server, 1)).toEqual(before);
  expect(await restored(server, 'host')).toBe(CACHED);
});

describe('the disk tier', () => {
  const on = (folder: string, more: string = '--tp 1'): string => `--device cpu --kv-offloading-dir ${folder} ${more}`;

  async function filled(model: string, flags?: string): Promise<{ folder: string; answer: Answer }> {
    const folder = join(temporaryFolder(), 'new', 'kv');
    const server = await serve(model, on(folder, flags));
    const answer = await ask(server, 1);
    await server.stop();
    return { folder, answer };
  }

  function expectClose({ logprobs }: Answer, expected: Answer): void {
    for (const [at, logprob] of logprobs.entries()) expect(logprob).toBeCloseTo(expected.logprobs[at] as number, 1);
  }

  test.each([
    ['glm5-small', '--tp 2 -dcp 2', '--tp 3'],
    ['glm45', '--tp 3', '--tp 2'],
  ])('of %s outlives a change from %s to %s', async (model, before, after) => {
    const { folder, answer } = await filled(model, before);
    const again = await ask(await serve(model, on(folder, after)), 1);
    expect(again.cached).toBe(CACHED);
    expectClose(again, answer);
  });

  test('is private, keeps salts and models apart, and is cleared by a reset', async () => {
    const { folder } = await filled('glm5-small');
    expect([folder, ...filesIn(folder)].map((path) => statSync(path).mode & 0o077)).toEqual(Array(7).fill(0));
    writeFileSync(join(folder, 'notes.txt'), 'mine');
    const [server, other] = await Promise.all([serve('glm5-small', on(folder)), serve('glm5-overflow', on(folder))]);
    expect((await ask(other, 1)).cached).toBe(0);
    await other.stop();
    expect((await ask(server, 1, { cache_salt: 'a' })).cached).toBe(0);
    expect((await ask(server, 1)).cached).toBe(CACHED);
    expect((await fetch(`${server.url}/reset_prefix_cache`, { method: 'POST' })).status).toBe(200);
    expect(readdirSync(folder)).toEqual(['notes.txt']);
    expect((await ask(server, 1)).cached).toBe(0);
  });

  test('files that are cut, damaged, swapped or gone cost only computing again', async () => {
    const { folder, answer } = await filled('glm5-small');
    const [first, second, third, fourth, fifth] = filesIn(folder) as [string, string, string, string, string];
    writeFileSync(`${fifth}.1234.partial`, 'half');
    writeFileSync(third, readFileSync(first));
    truncateSync(first, 1000);
    writeFileSync(
      second,
      readFileSync(second).map((byte, at) => (at === 5000 ? byte ^ 1 : byte)),
    );
    const server = await serve('glm5-small', on(folder));
    rmSync(fourth);
    const again = await ask(server, 1);
    expect(again.cached).toBeLessThanOrEqual(32);
    expectClose(again, answer);
    expect(server.output()).toContain('the disk cache cannot read');
    await server.stop();
    expect(filesIn(folder).filter((path) => !path.endsWith('.kv'))).toEqual([]);
  });

  test('a write that fails leaves nothing behind, and the requests go on', async () => {
    const folder = temporaryFolder();
    const server = await serve('glm5-small', on(folder));
    rmSync(folder, { recursive: true });
    await ask(server, 1);
    await server.waitFor(/the disk cache cannot write/);
    expect((await ask(server, 1)).cached).toBe(CACHED);
  });

  test('keeps within its size, across servers too', async () => {
    const { folder } = await filled('glm5-small');
    const limit = 4.5 * statSync(filesIn(folder)[0] as string).size;
    const server = await serve('glm5-small', on(folder, `--kv-offloading-disk-size ${limit / 2 ** 30}`));
    // It has kept the start of the conversation, and not its newest files.
    expect((await ask(server, 1)).cached).toBe(64);
    await ask(server, 2);
    await server.stop();
    expect(filesIn(folder)).toHaveLength(4);
  });

  test("version 1's bytes", () => {
    const label = { identity: 'i'.repeat(64), key: 'k'.repeat(65), tokens: Int32Array.of(1, 258) };
    const header = headerOf(label, Buffer.from('block'));
    // The checksum is from Python's zlib.
    expect(header.toString('latin1')).toBe(
      `OCTAVOKV\x01\0\0\0\x15\xbc\x45\xc7${label.identity}${label.key}\0\0\0\x01\0\0\0\x02\x01\0\0`,
    );
  });
});

test.each([
  ['glm5-small', '--tp 4 -dcp 3', /does not divide --tp 4/],
  ['qwen3', '--tp 2 -dcp 2', /needs latent attention/],
  ['glm5-small', '--kv-offloading-size 100000', /is more than the .* that is free/],
  ['glm5-small', '--kv-offloading-disk-size 1', /needs --kv-offloading-dir/],
  ['glm5-small', '--kv-offloading-dir /dev/null/kv', /--kv-offloading-dir \/dev\/null\/kv cannot be used/],
  [
    'glm5-small',
    '--tp 2 --num-gpu-blocks-override 2 --max-model-len 128',
    /even with -dcp 2, the cache holds 64 tokens/,
  ],
])('%s %s is refused', async (model, flags, message) => {
  const { code, stderr } = await runCli([
    'serve',
    modelPath(model),
    '--port',
    '0',
    '--device',
    'cpu',
    ...flags.split(' '),
  ]);
  expect([code, stderr]).toEqual([1, expect.stringMatching(message)]);
});

test('a context that does not fit takes the fewest shards that hold it', async () => {
  const server = await serve('glm5-small', '--device cpu --tp 4 --num-gpu-blocks-override 4');
  expect(server.output()).toContain('sharded with --decode-context-parallel-size 2');
  expect((await ask(server, 1)).logprobs).toHaveLength(8);
});
