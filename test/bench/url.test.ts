import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import type { AgentReport } from '../../src/bench/url/agents.js';
import { apiRoot, type Stream } from '../../src/bench/url/client.js';
import { type DriveSettings, drive, type UrlReport } from '../../src/bench/url/drive.js';
import { figuresOf } from '../../src/bench/url/figures.js';
import { plotUrlReport } from '../../src/bench/url/plot.js';
import { runCli, startServer } from '../support/server.js';
import { temporaryFolder } from '../support/temporary.js';

interface Asked {
  readonly prompt: string;
  readonly max_tokens: number;
  readonly ignore_eos?: boolean;
  readonly key: string | undefined;
}

const event = (data: object): string => `data: ${JSON.stringify(data)}\r\n\r\n`;
const TOKEN = event({ choices: [{ text: 'x' }] });

/** A word is two tokens, and a template adds ten. */
function answer({ prompt, max_tokens }: Asked, response: ServerResponse): void {
  const usage = { prompt_tokens: 10 + 2 * prompt.split(' ').length, completion_tokens: max_tokens };
  response.end(`: hello\r\n\r\n${TOKEN.repeat(max_tokens)}${event({ choices: [], usage })}data: [DONE]\r\n\r\n`);
}

async function mock(reply: typeof answer = answer): Promise<{ url: string; asked: Asked[] }> {
  const asked: Asked[] = [];
  const server = createServer(async (request, response) => {
    if (request.url === '/v1/models') return void response.end('{"data": [{"id": "mock"}]}');
    const body: Asked = { ...JSON.parse(await text(request)), key: request.headers.authorization };
    asked.push(body);
    reply(body, response);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, asked };
}

function driveOne(url: string, changes: Partial<DriveSettings> = {}): Promise<UrlReport> {
  const loads = [{ concurrency: 2, promptLength: 50, outputLength: 3 }];
  return drive({ targets: [{ url }], loads, rounds: 1, seed: 1, chat: false, timeoutSeconds: 600, ...changes });
}

test('figures follow from the times of the chunks', () => {
  const stream = (arrivals: number[], outputTokens: number, cachedTokens: number): Stream => ({
    sentAt: 1000,
    arrivals,
    promptTokens: 100,
    outputTokens,
    cachedTokens,
  });
  expect(figuresOf([[stream([1100, 1110, 1120, 1150], 4, 0), stream([1200, 1500], 6, 40)]], 0)).toEqual({
    requests: 2,
    promptTokens: 100,
    outputTokens: 5,
    prefillTokensPerSecond: 800,
    decodeTokensPerSecond: 10,
    outputTokensPerSecond: 20,
    firstTokenMs: { p50: 100, p99: 200 },
    betweenTokensMs: { p50: 10, p99: 300 },
  });
  expect(figuresOf([[stream([1100], 9, 0)]], 0)).toMatchObject({ decodeTokensPerSecond: undefined });
});

test.each([
  'localhost:81',
  'http://localhost:81/',
  'http://localhost:81/v1/',
  'http://localhost:81/v1/chat/completions',
])('%s names the root of an API', (url) => expect(apiRoot(url)).toBe('http://localhost:81/v1'));

test('our own server is compared with a peer, which alone gets its key', async () => {
  const [ours, peer] = await Promise.all([startServer(['--device', 'cpu', '--threads', '1']), mock()]);
  onTestFinished(async () => void (await ours.stop()));
  const output = join(temporaryFolder(), 'figures.json');
  const load = ['--concurrency', '1,2', '--input-len', '64', '--output-len', '6', '--rounds', '1', '--seed', '1'];
  const keys = ['--api-key', 'first', '--peer-api-key', 'second'];
  const { code, stdout, stderr } = await runCli(['bench', ours.url, peer.url, ...load, ...keys, '--output', output]);
  expect(code, stdout + stderr).toBe(0);
  expect(stdout).toMatch(/### demo at [^#]+### mock at [^#]+### The first over the second/);
  expect((JSON.parse(readFileSync(output, 'utf8')) as UrlReport).loads).toMatchObject(
    [1, 2].map((requests) => ({ outcomes: [0, 1].map(() => ({ requests, outputTokens: 6 })) })),
  );
  expect(new Set(peer.asked.map(({ key }) => key))).toEqual(new Set(['Bearer second']));
  expect((await driveOne(ours.url, { chat: true })).loads[0]?.outcomes).toMatchObject([{ outputTokens: 3 }]);
});

test('agents that take turns find their histories cached, and miss them on a server without a prefix cache', async () => {
  const flags = ['--device', 'cpu', '--threads', '1'];
  const servers = await Promise.all([startServer(flags), startServer([...flags, '--no-enable-prefix-caching'])]);
  onTestFinished(async () => void (await Promise.all(servers.map((server) => server.stop()))));
  const output = join(temporaryFolder(), 'figures.json');
  const load = '--agents 3 --turns 3 --input-len 200 --turn-len 20 --output-len 4 --seed 1'.split(' ');
  const { code, stdout, stderr } = await runCli([
    'bench',
    ...servers.map(({ url }) => url),
    ...load,
    '--output',
    output,
  ]);
  expect(code, stdout + stderr).toBe(0);
  expect(stdout).toContain('History cached');
  const [cached, cold] = (JSON.parse(readFileSync(output, 'utf8')) as AgentReport).servers.map(({ turns }) => turns);
  expect(cached?.map(({ cachedShare }) => cachedShare && cachedShare.least > 0.85)).toEqual([undefined, true, true]);
  expect(cold?.map(({ cachedShare }) => cachedShare?.mean)).toEqual([undefined, 0, 0]);
  const lengths = cached?.map(({ promptTokens }) => promptTokens) ?? [];
  expect(lengths[2]).toBeGreaterThan((lengths[0] as number) + 30);
});

test('prompts are all different, and as long in tokens as was asked', async () => {
  const { url, asked } = await mock();
  expect((await driveOne(url, { rounds: 2 })).loads[0]?.outcomes).toMatchObject([{ requests: 4, promptTokens: 50 }]);
  expect(new Set(asked.map(({ prompt }) => prompt.slice(0, 30))).size).toBe(asked.length);
});

test('a strict server that counts nothing is measured, with notes', async () => {
  const { url } = await mock(({ ignore_eos }, response) => {
    if (ignore_eos) response.writeHead(400).end('unknown field: ignore_eos');
    else response.end(`${TOKEN}${TOKEN}data: [DONE]\n\n`);
  });
  const { servers, loads } = await driveOne(url);
  expect(servers[0]?.notes.join()).toMatch(/refuses ignore_eos.*reports no usage/);
  expect(loads[0]?.outcomes).toMatchObject([{ promptTokens: 50, outputTokens: 2 }]);
});

test.each<[string, (response: ServerResponse) => unknown]>([
  ['answered 400: too long', (response) => response.writeHead(400).end('too long')],
  ['failed in mid-stream', (response) => response.end(TOKEN + event({ error: 'no' }))],
  ['ended a stream before', (response) => response.end(TOKEN)],
  ['streamed no text', (response) => response.end('{}')],
  ['not JSON', (response) => response.end('data: <html>\n\n')],
  ['aborted', (response) => response.write(TOKEN, () => response.destroy())],
])('one load fails with "%s", and the next is still measured', async (message, fail) => {
  const { url } = await mock((asked, response) => (asked.max_tokens === 3 ? fail(response) : answer(asked, response)));
  const loads = [3, 4].map((outputLength) => ({ concurrency: 2, promptLength: 20, outputLength }));
  expect((await driveOne(url, { loads })).loads.map(({ outcomes }) => outcomes[0])).toMatchObject([
    { error: expect.stringContaining(message) },
    { outputTokens: 4 },
  ]);
});

test('the plot has a point for each speed of each server, none for a load that failed, and names as text', async () => {
  const [ours, peer] = await Promise.all([mock(), mock()]);
  const [plot, output] = ['speed.svg', 'figures.json'].map((name) => join(temporaryFolder(), name)) as [string, string];
  const load = `--concurrency 1,2,4 --input-len 64,128 --output-len 6 --rounds 1 --plot ${plot} --output ${output}`;
  expect((await runCli(['bench', ours.url, peer.url, ...load.split(' ')])).code).toBe(0);
  const report = JSON.parse(readFileSync(output, 'utf8'));
  expect(readFileSync(plot, 'utf8')).toBe(plotUrlReport(report));

  for (const load of report.loads) {
    const rate = 100 * load.concurrency;
    const figures = { outputTokensPerSecond: rate, decodeTokensPerSecond: rate, prefillTokensPerSecond: rate };
    load.outcomes = [figures, load.concurrency === 4 ? { error: 'no' } : figures];
  }
  report.servers[0].model = '<script>&';
  const svg = plotUrlReport(report);
  const heights = [...svg.matchAll(/<circle [^>]*cy="([\d.]+)"/g)].map(([, y]) => Number(y));
  expect(heights.slice(0, 5)).toEqual([127.5, 85, 0, 127.5, 85]);
  expect(heights).toHaveLength(3 * (5 + 4));
  expect(svg).toContain('&#60;script&#62;&#38;');
});

test('a silent server is given up', async () => {
  const { url } = await mock(() => undefined);
  await expect(driveOne(url, { timeoutSeconds: 0.05 })).rejects.toThrow('was silent for 0.05 s');
});

test.each([
  ['', 'give one URL'],
  ['ftp://localhost', 'not an HTTP URL'],
  ['--concurency 2', 'did you mean --concurrency?'],
  ['--concurrency 0', 'numbers from 1 to 4096'],
  ['--kernels', 'needs --rank-share'],
  ['localhost:81 --plot speed.png', 'should end in .svg'],
  ['--rank-share --input_len 8', '--input-len cannot go with --rank-share'],
  ['--rank-share --output .', 'it is a folder'],
])('bench %s is refused', async (args, message) => {
  const { code, stderr } = await runCli(['bench', ...args.split(' ').filter(Boolean)]);
  expect([code, stderr]).toEqual([1, expect.stringContaining(message)]);
});
