// What one client can do to the others. Results and counts alone: the soak and bench:scaling do the timing.
import { once } from 'node:events';
import { type IncomingMessage, request } from 'node:http';
import { connect, type Socket } from 'node:net';
import { text } from 'node:stream/consumers';
import fc from 'fast-check';
import { afterAll, afterEach, beforeAll, expect, test, vi } from 'vitest';
import { jsonPieces, lazily, rawJson } from '../../src/api/json-pieces.js';
import { MemoryBudget } from '../../src/api/memory-budget.js';
import { LogprobList } from '../../src/engine/requests/logprob-list.js';
import { Harness, withHarness } from './harness.js';

const harness = new Harness({ maxModelLen: 100_000 });
beforeAll(() => harness.start());
afterAll(() => harness.close());
afterEach(() => void vi.useRealTimers());

const PATIENCE = { timeout: 120_000, interval: 20 };
const never = (): Promise<void> => new Promise(() => {});

function post(body: string, length = body.length): string {
  return `POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: ${length}\r\n\r\n${body}`;
}

function socketTo({ url }: Harness): Socket {
  return connect(Number(new URL(url).port), '127.0.0.1').on('error', () => {});
}

test('the pieces of any JSON value join to what JSON.stringify gives', () => {
  fc.assert(
    fc.property(fc.jsonValue(), (value) => {
      const lazy = { left: undefined, raw: lazily([value, value], rawJson), deep: lazily([value], (item) => item) };
      expect([...jsonPieces(lazy)].join('')).toBe(JSON.stringify({ raw: [value, value], deep: [value] }));
    }),
    { seed: 1 },
  );
});

test('a list of logprobs gives back what it was given, up to when it was asked', () => {
  const logprobs = (token: number) => {
    const top = Array.from({ length: token % 4 }, (_, at) => ({ token: 2_097_119 - at, logprob: -at - 0.25 }));
    return {
      token,
      logprob: -0.5,
      rank: 150_000,
      top,
      logprobTokens: [{ token: 3, logprob: Number.NEGATIVE_INFINITY }],
    };
  };
  const [list, more] = [new LogprobList(), new LogprobList()];
  for (let token = 0; token < 50; token++) (token < 20 ? list : more).push(logprobs(token));
  const early = list[Symbol.iterator]();
  list.append(more);
  expect([...list]).toEqual(Array.from({ length: 50 }, (_, token) => logprobs(token)));
  expect([...early]).toHaveLength(20);
});

test('a full budget ends the stalled, then the heavy, then the largest that has not started', () => {
  const budget = new MemoryBudget(() => 1600);
  const ended: string[] = [];
  const open = (name: string, bytes: number, state = {}) => {
    const lease = Object.assign(
      budget.open(({ failure }) => ended.push(`${name} ${failure.status}`)),
      state,
    );
    budget.charge(lease, bytes, true);
    return lease;
  };
  const streams = Array.from({ length: 8 }, () => open('stream', 100, { hasStarted: true }));
  open('stalled', 20, { isStalled: true });
  open('heavy', 200, { hasStarted: true });
  open('upload', 90);
  for (let count = 0; count < 8; count++) open('small', 50, { hasStarted: count > 0 });
  expect(ended).toEqual(['stalled 429', 'heavy 429', 'upload 429']);
  open('late', 60);
  open('alone too large', 1201);
  // Those that run may still grow.
  for (const stream of streams) budget.charge(stream, 50, false);
  expect(ended.slice(3)).toEqual(['late 429', 'alone too large 400']);
});

test.each([
  ['/v1/completions', { prompt: 'a', n: 128, max_tokens: 50_000, logprobs: 20, ignore_eos: true }],
  ['/v1/chat/completions', { messages: [{ role: 'user', content: 'a' }], n: 128, min_tokens: 50_000 }],
])('%s: a whole reply that is sure to pass the budget is refused before it starts', async (path, body) => {
  const before = harness.engine.generations.length;
  const { status, json } = await harness.send(path, body);
  expect([status, harness.engine.generations.length]).toEqual([400, before]);
  expect(json.error.message).toMatch(/limit of \d+ MiB of memory/);
});

test('a reply too large for one turn arrives whole, and the same streamed in one chunk', async () => {
  harness.engine.script = () => ({ tokens: [70, 71, 72], steps: [100] });
  const body = { prompt: Array(300).fill(64), echo: true, n: 2, max_tokens: 400, logprobs: 20 };
  const whole = await harness.send('/v1/completions', body);
  expect([whole.headers.get('transfer-encoding'), whole.json.choices[1].logprobs.tokens.length]).toEqual([
    'chunked',
    700,
  ]);
  const chunks = (await harness.send('/v1/completions', { ...body, stream: true, stream_interval: 1000 })).json;
  const own = chunks.flatMap(({ choices }) => choices).filter(({ index }) => index === 1);
  for (const [name, values] of Object.entries(whole.json.choices[1].logprobs))
    expect(own.flatMap(({ logprobs }) => logprobs[name])).toEqual(values);
  const small = await harness.send('/v1/completions', { prompt: 'a' });
  expect(small.headers.get('content-length')).toBe(String(small.text.length));
});

test('the prompts of a batch share their lists and their grammar', async () => {
  await harness.says('a');
  const lists = { logit_bias: { 5: 1 }, bad_words: ['no'], guided_regex: 'a' };
  await harness.send('/v1/completions', { prompt: ['a', 'b'], user: 'u'.repeat(9000), ...lists });
  const [first, second] = harness.engine.generations.slice(-2).map(({ request }) => request);
  for (const name of ['sampling', 'constraint', 'stopTokens'] as const) expect(first?.[name]).toBe(second?.[name]);
  expect(first?.constraint).toBeDefined();
});

test('closing a connection cancels every request that was pipelined on it', async () => {
  harness.engine.script = () => ({ tokens: [0], beforeStep: never });
  const [before, socket] = [harness.engine.generations.length, socketTo(harness)];
  socket.resume().write(post('{"prompt":"a","stream":true}').repeat(3));
  const cancelled = () => harness.engine.generations.slice(before).map((generation) => generation.cancelled);
  await vi.waitFor(() => expect(cancelled()).toEqual([false, false, false]), PATIENCE);
  socket.destroy();
  await vi.waitFor(() => expect(cancelled()).toEqual([true, true, true]), PATIENCE);
});

test('an upload that stalls gets a 408 that names the limit', async () => {
  vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] });
  const socket = socketTo(harness);
  socket.write(post('{"prompt":', 1000));
  const reply = text(socket);
  await vi.waitFor(() => expect(vi.getTimerCount()).toBe(1), PATIENCE);
  vi.advanceTimersByTime(31_000);
  expect(await reply).toMatch(/^HTTP\/1.1 408.*limit of 30 seconds/s);
});

test('a body of no declared length is held to the same limit', async () => {
  const client = request(`${harness.url}/v1/completions`, { method: 'POST', agent: false }).on('error', () => {});
  const responded = once(client, 'response') as Promise<[IncomingMessage]>;
  client.write(Buffer.alloc((64 << 20) + 1, ' '));
  const [response] = await responded;
  expect([response.statusCode, await text(response)]).toEqual([413, expect.stringContaining('limit of 64 MiB')]);
  client.destroy();
});

test('uploads that fill the budget are ended, and a small request beside them is served', async () => {
  await withHarness({}, async (server) => {
    const part = Buffer.alloc(50 << 20, ' ');
    const sockets = Array.from({ length: 5 }, () => socketTo(server).resume());
    for (const socket of sockets) socket.write(post('', 60 << 20), () => socket.write(part));
    await vi.waitFor(() => expect(server.log.match(/POST \S+ 429/g)).toHaveLength(2), PATIENCE);
    expect(server.log).toContain('open requests have reached the limit of 256 MiB of memory');
    expect((await server.send('/v1/completions', { prompt: 'a' })).status).toBe(200);
    for (const socket of sockets) socket.destroy();
  });
});
