// What a router sees of a real server: the cache's events over ZeroMQ, and the routes that give a request's tokens.
import { join } from 'node:path';
import { decode } from '@msgpack/msgpack';
import { beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { Dealer, Subscriber } from 'zeromq';
import { type Json, send } from '../api/harness.js';
import { modelPath } from '../support/conformance/synth-model.js';
import { Follower } from '../support/engine/follower.js';
import { Random } from '../support/random.js';
import { type RunningServer, runCli, startServer } from '../support/server.js';
import { temporaryFolder } from '../support/temporary.js';

const WAIT = { timeout: 60_000 };

function promptOf(seed: number): number[] {
  const random = new Random(seed);
  return Array.from({ length: 100 }, () => random.below(200));
}

const eventsIn = (payload: Uint8Array): Json[] => (decode(payload, { useBigInt64: true }) as Json)[1];

function follow(follower: Follower, event: Json): void {
  const [medium, blocks, size] = [event.medium, event.block_hashes?.map(String), event.block_size];
  if (event.type === 'AllBlocksCleared') follower.apply({ type: 'cleared' });
  else if (event.type === 'BlockRemoved') follower.apply({ type: 'removed', medium, blocks });
  else {
    expect(event).toMatchObject({ type: 'BlockStored', block_size: 16, lora_id: null });
    const tokens = blocks.map((_, at) => event.token_ids.slice(at * size, (at + 1) * size));
    follower.apply({ type: 'stored', medium, blocks, parent: event.parent_block_hash?.toString(), tokens });
  }
}

async function replayed(endpoint: string, from: bigint): Promise<Buffer[][]> {
  const [socket, number, messages] = [new Dealer({ linger: 0 }), Buffer.alloc(8), [] as Buffer[][]];
  onTestFinished(() => socket.close());
  socket.connect(endpoint);
  number.writeBigUInt64BE(from);
  await socket.send(['', number]);
  for await (const [, ...frames] of socket) {
    if (frames[1]?.readBigInt64BE() === -1n) break;
    messages.push(frames);
  }
  return messages;
}

test('a subscriber learns what each tier holds, and can replay what it missed', async () => {
  const folder = temporaryFolder();
  const [endpoint, replay] = [`ipc://${join(folder, 'events')}`, `ipc://${join(folder, 'replay')}`];
  const config = { enable_kv_cache_events: true, publisher: 'zmq', endpoint, replay_endpoint: replay, topic: 'kv' };
  const flags = '--device cpu --tp 2 -dcp 2 --block-size 16 --max-model-len 128 --num-gpu-blocks-override 4';
  const server = await startServer([
    modelPath('glm5-small'),
    ...`${flags} --kv-offloading-size 0.1 --kv-offloading-dir ${join(folder, 'disk')}`.split(' '),
    `--kv-events-config=${JSON.stringify(config)}`,
  ]);
  onTestFinished(async () => void (await server.stop()));
  const complete = (seed: number, fields: object = {}): Promise<unknown> =>
    send(`${server.url}/v1/completions`, { prompt: promptOf(seed), max_tokens: 28, ignore_eos: true, ...fields });
  await complete(1);

  const [subscriber, live] = [new Subscriber({ linger: 0 }), [] as Buffer[][]];
  onTestFinished(() => subscriber.close());
  const joined = new Promise((resolve) => subscriber.events.on('handshake', resolve));
  subscriber.subscribe('kv');
  subscriber.connect(endpoint);
  await joined;
  void (async () => {
    for await (const frames of subscriber) live.push(frames);
  })();
  await complete(2, { cache_salt: 'secret' });
  await complete(3);

  const held = async (): Promise<number[][]> => {
    const [follower, messages] = [new Follower(), await replayed(replay, 0n)];
    expect(messages.map(([topic, number]) => `${topic} ${number?.readBigUInt64BE()}`)).toEqual(
      messages.map((_, at) => `kv ${at}`),
    );
    expect(live.length).toBeGreaterThan(0);
    expect(live).toEqual(await replayed(replay, live[0]?.[1]?.readBigUInt64BE() ?? 0n));
    for (const event of messages.flatMap((frames) => eventsIn(frames[2] as Buffer))) follow(follower, event);
    return (['GPU', 'CPU', 'STORAGE'] as const).map((medium) =>
      [1, 2, 3].map((seed) => follower.tokensIn(medium, promptOf(seed), 16)),
    );
  };
  const tiers = [96, 0, 96];
  await vi.waitFor(async () => expect(await held()).toEqual([[0, 0, 96], tiers, tiers]), WAIT);
  await fetch(`${server.url}/reset_prefix_cache`, { method: 'POST' });
  await vi.waitFor(async () => expect((await held()).flat()).toEqual(Array(9).fill(0)), WAIT);
  expect((await server.stop()).code).toBe(0);
});

test.each([
  [{ endpoint: 'ipc:///no/such/folder/events' }, /cannot use the endpoint ipc:.*events/],
  [{ publisher: 'kafka' }, /only zmq is served/],
  [{ end_point: 'x' }, /has no key "end_point"/],
])('the events config %j is refused', async (keys, message) => {
  const config = JSON.stringify({ enable_kv_cache_events: true, ...keys });
  const { code, stderr } = await runCli(['serve', '--port', '0', '--device', 'cpu', '--kv-events-config', config]);
  expect([code, stderr]).toEqual([1, expect.stringMatching(message)]);
});

test('under --shutdown-delay, health fails first and requests are still served', async () => {
  const server = await startServer(['--device', 'cpu', '--threads', '1', '--shutdown-delay', '600']);
  onTestFinished(() => void process.kill(server.pid, 'SIGKILL'));
  void server.stop();
  await server.waitFor(/taking new requests for 600 s more/);
  expect((await fetch(`${server.url}/health`)).status).toBe(503);
  expect((await send(`${server.url}/v1/completions`, { prompt: 'a', max_tokens: 1 })).status).toBe(200);
});

describe('the routes for a router', () => {
  let server: RunningServer;
  beforeAll(async () => {
    server = await startServer(['--device', 'cpu', '--threads', '1']);
    return () => server.stop();
  });

  const messages = [{ role: 'user', content: 'Tell me\na story' }];
  const tools = [{ type: 'function', function: { name: 'f', parameters: { type: 'object' } } }];

  test('completions render each prompt', async () => {
    const body = { prompt: ['Once', 'upon a time'], max_tokens: 1 };
    const rendered = (await send(`${server.url}/v1/completions/render`, body)).json;
    const { choices } = (await send(`${server.url}/v1/completions`, { ...body, return_token_ids: true })).json;
    expect(rendered.map((each) => each.token_ids)).toEqual(choices.map((each) => each.prompt_token_ids));
    expect(rendered[1]).toMatchObject({ model: 'demo', sampling_params: { max_tokens: 1 } });
  });

  test('a chat renders as it runs, with its tools', async () => {
    const body = { messages, tools, max_tokens: 1, stream: true };
    const rendered = (await send(`${server.url}/v1/chat/completions/render`, body)).json;
    const ran = await send(`${server.url}/v1/chat/completions`, { ...body, stream: false, return_token_ids: true });
    expect(rendered.token_ids).toEqual(ran.json.prompt_token_ids);
  });

  test.each([
    ['messages', { model: 'demo', messages, max_tokens: 16 }],
    ['responses', { input: 'Tell me\na story', max_output_tokens: 16 }],
  ])('%s render the same tokens as a chat', async (route, body) => {
    const rendered = (await send(`${server.url}/v1/${route}/render`, body)).json;
    expect(rendered.token_ids).toEqual((await send(`${server.url}/tokenize`, { messages })).json.tokens);
  });

  test('what would be refused is not rendered', async () => {
    expect((await send(`${server.url}/v1/chat/completions/render`, { messages, model: 'other' })).status).toBe(404);
    expect((await send(`${server.url}/v1/completions/render`, { prompt: 'a', top_p: 7 })).status).toBe(400);
  });

  test('/load counts an open stream until its client leaves', async () => {
    const load = async (): Promise<number> => (await send(`${server.url}/load`)).json.server_load;
    const leaving = new AbortController();
    const body = JSON.stringify({ prompt: 'a', n: 64, max_tokens: 1000, ignore_eos: true, stream: true });
    expect(await load()).toBe(0);
    const headers = { 'content-type': 'application/json' };
    const response = await fetch(`${server.url}/v1/completions`, {
      method: 'POST',
      headers,
      body,
      signal: leaving.signal,
    });
    expect([response.status, await load()]).toEqual([200, 1]);
    leaving.abort();
    await vi.waitFor(async () => expect(await load()).toBe(0), WAIT);
  });
});
