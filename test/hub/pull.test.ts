import { lstatSync, mkdirSync, readdirSync, readFileSync, readlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { HubClient } from '../../src/hub/client.js';
import { chooseParts, type HubModel, parseHubModel } from '../../src/hub/model-name.js';
import { pullModel } from '../../src/hub/pull.js';
import { hubSettings } from '../../src/hub/settings.js';
import { packagePath } from '../../src/package-root.js';
import { send } from '../api/harness.js';
import { Random } from '../support/random.js';
import { runCli, startServer } from '../support/server.js';
import { temporaryFolder } from '../support/temporary.js';
import { COMMIT, sha256, startHub } from './loopback-hub.js';

// No proxy may stand between these tests and their own servers.
process.env.no_proxy = '*';

const bytes = (seed: number) => Buffer.from(new Random(seed).floats(10_000).buffer);
const [FIRST, SECOND] = ['UD-Q4_K_XL/M-UD-Q4_K_XL-00001-of-00002.gguf', 'UD-Q4_K_XL/M-UD-Q4_K_XL-00002-of-00002.gguf'];
const FILES = { [FIRST]: bytes(1), [SECOND]: bytes(2), 'M-Q8_0.gguf': bytes(3), 'README.md': bytes(4) };

async function setUp(files: Record<string, Buffer> = FILES) {
  const hub = await startHub(files);
  const env = {
    HF_ENDPOINT: `${hub.endpoint}/`,
    HF_HOME: temporaryFolder(),
    HF_HUB_CACHE: '',
    HF_HUB_OFFLINE: '',
    HF_TOKEN: 'secret',
  };
  const warnings: string[] = [];
  const progress: number[][] = [];
  const observer = {
    warn: (message: string) => warnings.push(message),
    progress: (...both: number[]) => progress.push(both),
  };
  const pull = (name = 'owner/model:ud-q4_k_xl', more = {}) =>
    pullModel(
      parseHubModel(name) as HubModel,
      hubSettings({ ...env, ...more }),
      observer,
      new AbortController().signal,
    );
  const folder = join(env.HF_HOME, 'hub/models--owner--model');
  const fetched = () => hub.requests.filter(({ host }) => host === 'store');
  return { hub, env, pull, folder, warnings, progress, fetched };
}

test("a quant's parts land in the standard cache, once, and the token goes to the hub alone", async () => {
  const { hub, pull, folder, progress, fetched } = await setUp();
  const path = await pull();
  expect(path).toBe(join(folder, 'snapshots', COMMIT, FIRST));
  expect(readlinkSync(path)).toBe(`../../../blobs/${sha256(bytes(1))}`);
  expect(readFileSync(join(folder, 'snapshots', COMMIT, SECOND))).toEqual(bytes(2));
  expect(readFileSync(join(folder, 'refs/main'), 'utf8')).toBe(COMMIT);
  expect(readdirSync(join(folder, 'blobs'))).toHaveLength(2);
  expect([progress[0], progress.at(-1)]).toEqual([
    [0, 80_000],
    [80_000, 80_000],
  ]);
  expect(new Set(hub.requests.map(({ host, token }) => `${host} ${token}`))).toEqual(
    new Set(['hub Bearer secret', 'store undefined']),
  );
  expect(await pull()).toBe(path);
  expect(fetched()).toHaveLength(2);
});

test('cut connections are resumed, and a 429 is waited out', async () => {
  const { hub, pull, warnings, fetched } = await setUp();
  let refusals = 2;
  hub.cutAfter = 5000;
  hub.interfere = (host, _, response) =>
    host === 'hub' && refusals-- > 0 && !!response.writeHead(429, { 'retry-after': '0' }).end();
  expect(readFileSync(await pull('owner/model:Q8_0'))).toEqual(bytes(3));
  expect(warnings[0]).toMatch(/answered 429; trying again in 0.0 s/);
  expect(fetched().at(-1)?.range).toBe('bytes=35000-');
});

test.each([
  ['sound', bytes(3).subarray(0, 12_345), ['bytes=12345-']],
  ['damaged', Buffer.alloc(12_345), ['bytes=12345-', 'bytes=0-']],
  ['too long', Buffer.alloc(50_000), ['bytes=0-']],
])('what an earlier run left is %s', async (_, left, ranges) => {
  const { pull, folder, fetched } = await setUp();
  mkdirSync(join(folder, 'blobs'), { recursive: true });
  writeFileSync(join(folder, `blobs/${sha256(bytes(3))}.incomplete`), left);
  expect(readFileSync(await pull('owner/model:Q8_0'))).toEqual(bytes(3));
  expect(fetched().map(({ range }) => range)).toEqual(ranges);
});

test('a file of over 50 GB is asked for in smaller ranges', async () => {
  const { hub, env } = await setUp();
  const model = parseHubModel('owner/model') as HubModel;
  const client = new HubClient(hubSettings(env), model, new AbortController().signal, () => {});
  onTestFinished(() => client.close());
  const file = { ...(await client.describe(COMMIT, 'M-Q8_0.gguf')), size: 60e9 };
  hub.interfere = (host, _, response) => host === 'store' && !!response.end();
  for (const from of [0, 2 ** 34, 3 * 2 ** 34]) await client.open(file, from);
  expect(hub.requests.filter(({ host }) => host === 'store').map(({ range }) => range)).toEqual([
    'bytes=0-17179869183',
    'bytes=17179869184-34359738367',
    'bytes=51539607552-',
  ]);
});

test('a cache without links is read as it is, wherever HUGGINGFACE_HUB_CACHE puts it', async () => {
  const { pull, fetched } = await setUp();
  const HUGGINGFACE_HUB_CACHE = temporaryFolder();
  const snapshot = join(HUGGINGFACE_HUB_CACHE, 'models--owner--model/snapshots', COMMIT);
  mkdirSync(join(snapshot, 'UD-Q4_K_XL'), { recursive: true });
  writeFileSync(join(snapshot, FIRST), bytes(1));
  writeFileSync(join(snapshot, SECOND), bytes(2).subarray(0, 100));
  expect(await pull(undefined, { HUGGINGFACE_HUB_CACHE })).toBe(join(snapshot, FIRST));
  expect(fetched().map(({ url }) => url)).toEqual([`/${SECOND}`]);
  expect(lstatSync(join(snapshot, FIRST)).isFile()).toBe(true);
  expect(readFileSync(join(snapshot, SECOND))).toEqual(bytes(2));
  expect(await pull(undefined, { HUGGINGFACE_HUB_CACHE, HF_HUB_OFFLINE: '1' })).toBe(join(snapshot, FIRST));
});

test('an mtp file is no quant of its own, and comes with the model that it is named for', async () => {
  const { pull } = await setUp({ 'M-Q8_0.gguf': bytes(1), 'mtp-M-BF16.gguf': bytes(2), 'mtp-M-Q8_0.gguf': bytes(3) });
  expect(readdirSync(dirname(await pull('owner/model'))).sort()).toEqual(['M-Q8_0.gguf', 'mtp-M-Q8_0.gguf']);
});

test('a model whose mtp file cannot be had is still served', async () => {
  const { hub, pull, warnings } = await setUp({ 'M-Q8_0.gguf': bytes(1), 'mtp-M-Q8_0.gguf': bytes(2) });
  hub.interfere = (host, { url }, response) => host === 'store' && !!url?.includes('mtp') && !!response.end(bytes(9));
  expect(readFileSync(await pull('owner/model'))).toEqual(bytes(1));
  expect(warnings).toEqual([expect.stringMatching(/MTP file could not be downloaded.*wrong checksum/)]);
});

test('two pulls of one file at once both get it', async () => {
  const { pull } = await setUp();
  for (const path of await Promise.all([pull(), pull()])) expect(readFileSync(path)).toEqual(bytes(1));
});

test('wrong bytes are refused, and not kept', async () => {
  const { hub, pull, folder } = await setUp();
  hub.interfere = (host, _, response) => host === 'store' && !!response.end(bytes(9));
  await expect(pull('owner/model:Q8_0')).rejects.toThrow('M-Q8_0.gguf arrived with the wrong checksum');
  expect(readdirSync(join(folder, 'blobs'))).toEqual([]);
});

test('a download that the disk cannot hold never starts', async () => {
  const { hub, pull, fetched } = await setUp();
  const facts = { location: '/', 'x-linked-size': 2 ** 52, 'x-linked-etag': sha256(bytes(3)) };
  hub.interfere = (_, { method }, response) => method === 'HEAD' && !!response.writeHead(302, facts).end();
  await expect(pull('owner/model:Q8_0')).rejects.toThrow(/needs 4194304.0 GiB, and .* free/);
  expect(fetched()).toEqual([]);
});

test('offline, or with the hub down, the cache serves', async () => {
  const { hub, pull, warnings } = await setUp();
  await expect(pull(undefined, { HF_HUB_OFFLINE: '1' })).rejects.toThrow(/not in the cache.*unset HF_HUB_OFFLINE/);
  expect(hub.requests).toEqual([]);
  const path = await pull();
  hub.interfere = (_, __, response) => !!response.writeHead(503, { 'retry-after': '0' }).end();
  expect(await pull(undefined, { HF_HUB_OFFLINE: 'true' })).toBe(path);
  expect(warnings).toEqual([]);
  expect(await pull()).toBe(path);
  expect(warnings.at(-1)).toMatch(/answered 503, so the cached copy is used/);
  await expect(pull('owner/model:Q8_0')).rejects.toThrow(/could not be downloaded: .* answered 503/);
});

test('a gated or unknown repository says so, and no name leads out of the cache', async () => {
  const { hub, pull } = await setUp({ '../../M-Q8_0.gguf': bytes(1) });
  await expect(pull('owner/model')).rejects.toThrow("cannot be a name in the hub's cache");
  await expect(pull('owner/other')).rejects.toThrow(/no file or folder here, and no repository/);
  hub.interfere = (_, __, response) => !!response.writeHead(403, { 'x-error-code': 'GatedRepo' }).end();
  await expect(pull('owner/model', { HF_TOKEN: '' })).rejects.toThrow(/is gated: accept its terms .* set HF_TOKEN/);
});

test('a saved login is used, however its file ends', () => {
  const HF_HOME = temporaryFolder();
  writeFileSync(join(HF_HOME, 'token'), '\ufeffhf_saved\r\n');
  expect([hubSettings({ HF_HOME }).token, hubSettings({ HF_HOME, HF_TOKEN: 'given' }).token]).toEqual([
    'hf_saved',
    'given',
  ]);
});

describe('choosing a quant', () => {
  const files = [
    'm.Q4_K_M.gguf',
    'M-Q4_K.gguf',
    'M-UD-IQ1_S.gguf',
    'BF16/part-00001-of-00002.gguf',
    'mmproj-F16.gguf',
    'a-Q8_0.gguf',
    'b-Q8_0.gguf',
  ];
  const choose = (name: string, among = files) => chooseParts(parseHubModel(name) as HubModel, among, 'it');

  test('goes by the whole name', () => {
    expect(['a/b:Q4_K', 'a/b:q4_k_m', 'a/b:b-Q8_0.gguf'].flatMap((name) => choose(name))).toEqual([
      'M-Q4_K.gguf',
      'm.Q4_K_M.gguf',
      'b-Q8_0.gguf',
    ]);
    expect(choose('a/b:NVFP4', ['M-MXFP4_MOE.gguf', 'M-NVFP4.gguf'])).toEqual(['M-NVFP4.gguf']);
    expect(choose('a/b', ['only.gguf'])).toEqual(['only.gguf']);
  });

  test.each([
    ['a/b:IQ1_S', files, /no quant IQ1_S; .*: BF16, Q4_K, UD-IQ1_S, a-Q8_0, b-Q8_0, Q4_K_M$/],
    ['a/b:Q8_0', files, /several models; .*: a-Q8_0, b-Q8_0$/],
    ['a/b:BF16', files, /lacks the part BF16\/part-00002-of-00002.gguf/],
    ['a/b', ['model.safetensors'], /no GGUF file, only safetensors/],
  ])('refuses %s', (name, among, message) => expect(() => choose(name, among)).toThrow(message));

  test.each(['model.gguf', 'models/m.gguf', './a/b', '/a/b', '~/b', 'a/b/c'])('leaves %s as a path', (name) => {
    expect(parseHubModel(name)).toBeUndefined();
  });
});

test('octavo serve downloads a model and serves it, and pull then prints its path', async () => {
  const parts = readdirSync(packagePath('demo')).filter((name) => name.endsWith('.gguf'));
  const { env, folder } = await setUp(
    Object.fromEntries(parts.map((name) => [name, readFileSync(packagePath(`demo/${name}`))])),
  );
  const model = 'owner/model:Q4_K_M';
  const server = await startServer([model, '--device', 'cpu'], env);
  onTestFinished(async () => void (await server.stop()));
  const { json } = await send(`${server.url}/v1/completions`, {
    model,
    prompt: 'The capital of France is',
    max_tokens: 2,
    temperature: 0,
  });
  expect(json.choices[0].text).toBe(' Paris.');
  expect(server.output()).toMatch(/downloading: 100%/);
  expect(server.output()).not.toContain('secret');
  expect(await runCli(['pull', model], env)).toMatchObject({
    code: 0,
    stdout: `${join(folder, 'snapshots', COMMIT, parts[0] as string)}\n`,
  });
});
