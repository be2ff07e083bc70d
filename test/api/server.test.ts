import { once } from 'node:events';
import { type ClientRequest, type IncomingMessage, request } from 'node:http';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, expect, test, vi } from 'vitest';
import { ENDPOINTS } from '../../src/api/endpoints.js';
import { EngineDeadError, QueueFullError } from '../../src/engine/errors.js';
import { UserError } from '../../src/errors.js';
import { GRAMMAR_REFUSAL } from '../../src/text/grammar/grammar.js';
import { Harness, type Json, withHarness } from './harness.js';

const harness = new Harness({ maxModelLen: 1_000_000, http: { enableRequestIdHeaders: true, rootPath: '/proxy' } });
beforeAll(() => harness.start());
afterAll(() => harness.close());

const PATIENCE = { timeout: 120_000, interval: 20 };
const MESSAGES = {
  model: 'demo',
  max_tokens: 9,
  messages: [{ role: 'user', content: 'Hi' }],
  prompt: 'Hi',
  input: 'Hi',
};

function open(body: object): ClientRequest {
  const client = request(`${harness.url}/v1/completions`, { method: 'POST', agent: false });
  return client.on('error', () => {}).end(JSON.stringify({ prompt: 'a', max_tokens: 900_000, ...body }));
}

test('health is 503 while loading and when the engine is stalled or dead, and metrics always answer', async () => {
  const status = async (path: string, body?: object): Promise<number> => (await harness.send(path, body)).status;
  harness.loading = true;
  expect([await status('/health'), await status('/v1/completions', MESSAGES), await status('/metrics')]).toEqual([
    503, 503, 200,
  ]);
  harness.loading = false;
  for (const [state, expected] of [
    ['stalled', 503],
    ['dead', 503],
    ['ready', 200],
  ] as const) {
    harness.engine.state = state;
    expect(await harness.send('/ping')).toMatchObject({ status: expected, text: '' });
  }
});

test('the small routes, with and without the root path', async () => {
  const { data } = (await harness.send('/proxy/v1/models')).json;
  expect(data).toMatchObject(
    ['demo', 'alias'].map((id) => ({ id, root: '/models/demo.gguf', max_model_len: 1_000_000 })),
  );
  expect((await harness.send('/v1/models/alias')).json).toEqual(data[1]);
  expect((await harness.send('/version')).json.version).toMatch(/^\d+\.\d+/);
  const { eos_token: prompt, chat_template: template } = (await harness.send('/tokenizer_info')).json;
  expect(template).toContain('[gMASK]');
  expect((await harness.send('/tokenize', { prompt, return_token_strs: true })).json).toEqual({
    count: 1,
    max_model_len: 1_000_000,
    tokens: [1000],
    token_strs: ['<|endoftext|>'],
  });
  expect((await harness.send('/detokenize', { tokens: [815, 1000] })).json).toEqual({ prompt: 'Hi<|endoftext|>' });
  expect([(await harness.send('/reset_prefix_cache', '')).status, harness.engine.resets]).toEqual([200, 1]);
  expect((await harness.send('/nowhere')).json.error).toMatchObject({ type: 'NotFoundError', code: 404 });
  expect((await harness.send('/v1/models/%zz')).json.error.code).toBe(400);
});

test('the OpenAPI document holds each body schema', async () => {
  const { paths } = (await harness.send('/openapi.json')).json;
  for (const { path, body } of ENDPOINTS) {
    const { properties } = paths[path].post.requestBody.content['application/json'].schema;
    expect(Object.keys(properties)).toEqual(Object.keys((body as Json).properties));
  }
});

test.each([
  ['', /expected a value but the text ends/],
  ['{"prompt": "a",}', /character 15/],
  ['[]', /JSON object/],
  [`{"x": ${'['.repeat(500)}`, /limit of 128 levels/],
])('the body %# is a 400', async (body, message) => {
  expect(await harness.send('/v1/completions', body)).toMatchObject({
    status: 400,
    text: expect.stringMatching(message),
  });
});

test('a body may have a byte order mark, a __proto__ key and any content type', async () => {
  const body = '\ufeff{"__proto__": {"n": 2}, "prompt": "a"}\r\n';
  const { json } = await harness.send('/v1/completions', body, { 'content-type': 'application/x-www-form-urlencoded' });
  expect(json.choices).toHaveLength(1);
});

test('a body past the limit is refused from its length alone', async () => {
  const client = request(`${harness.url}/v1/completions`, { method: 'POST', headers: { 'content-length': 65 << 20 } });
  client.on('error', () => {}).flushHeaders();
  const [response] = (await once(client, 'response')) as [IncomingMessage];
  expect([response.statusCode, String(await response.toArray())]).toEqual([413, expect.stringContaining('64 MiB')]);
  client.destroy();
});

test('a huge prompt is prepared off the event loop, and refused for its length', async () => {
  await withHarness({}, async (small) => {
    const local = vi.spyOn(small.preparer, 'prepare');
    const { json } = await small.send('/v1/chat/completions', {
      messages: [{ role: 'user', content: 'Z'.repeat(20 << 20) }],
    });
    expect([json.error.param, local.mock.calls.length]).toEqual(['input_tokens', 0]);
    await small.send('/v1/completions', MESSAGES);
    expect(local).toHaveBeenCalledOnce();
  });
});

test.each([true, false])(
  'a client that leaves (stream: %s) cancels its request, even before the first token',
  async (stream) => {
    const before = harness.engine.generations.length;
    harness.engine.script = () => ({ tokens: [0], beforeStep: () => new Promise(() => {}) });
    const client = open({ stream });
    await vi.waitFor(() => expect(harness.engine.generations.length).toBe(before + 1), PATIENCE);
    expect(harness.engine.last.cancelled).toBe(false);
    client.destroy();
    await vi.waitFor(() => expect(harness.engine.last.cancelled).toBe(true), PATIENCE);
  },
);

test('a client that does not read stops its own stream and no other', async () => {
  harness.engine.script = () => ({ tokens: [0], steps: [50] });
  const client = open({ stream: true, logprobs: 20 });
  const [response] = (await once(client, 'response')) as [IncomingMessage];
  const slow = harness.engine.last;
  for (let steps = -1; steps !== slow.steps; ) {
    steps = slow.steps;
    expect((await harness.send('/v1/completions', MESSAGES)).status).toBe(200);
  }
  const { steps } = slow;
  // The whole stream would be 18,000 steps and 200 MB; the sockets' buffers hold a few megabytes.
  expect(steps).toBeLessThan(2000);
  response.resume();
  await vi.waitFor(() => expect(slow.steps).toBeGreaterThan(steps), PATIENCE);
  client.destroy();
});

test("a full queue is a 429 with Retry-After, and queues none of the request's prompts", async () => {
  harness.engine.script = ({ prompt }) => {
    if (prompt[0] === 2) throw new QueueFullError('the queue is full');
    return { tokens: [0] };
  };
  const before = harness.engine.generations.length;
  const { status, headers } = await harness.send('/v1/completions', { prompt: [[1], [2]], stream: true });
  expect([status, headers.get('retry-after'), harness.engine.generations.length]).toEqual([429, '1', before]);
});

test.each([
  ['/v1/completions', /data: \{"error":\{"message":"rank 3 died".*\n\ndata: \[DONE\]\n\n$/],
  ['/v1/messages', /event: error\ndata: .*rank 3 died.*\n\n$/],
  ['/v1/responses', /event: response.failed\ndata: .*rank 3 died.*\n\n$/],
])('%s: an engine that dies ends a stream with an error event, and fails any other request', async (path, ending) => {
  const beforeStep = (step: number): Promise<void> =>
    step < 2 ? nextTurn() : Promise.reject(new EngineDeadError('rank 3 died'));
  await harness.says('1, 2, 3', { beforeStep });
  expect((await harness.send(path, { ...MESSAGES, stream: true })).text).toMatch(ending);
  expect((await harness.send(path, MESSAGES)).status).toBe(503);
});

test("a grammar that is refused is a 400, before a stream's headers", async () => {
  await harness.says('a', { beforeStep: () => Promise.reject(new UserError(`${GRAMMAR_REFUSAL}no`)) });
  expect((await harness.send('/v1/completions', { ...MESSAGES, stream: true, guided_regex: '(' })).status).toBe(400);
});

test('an idle stream gets keep-alives in the form that its clients notice', async () => {
  await withHarness({ http: { sseKeepAliveInterval: 0.01 } }, async (server) => {
    await server.says('', { beforeStep: () => sleep(60) });
    const streamed = async (path: string): Promise<string> =>
      (await server.send(path, { ...MESSAGES, stream: true })).text;
    expect(await streamed('/v1/chat/completions')).toMatch(/^: keep-alive\n\n/);
    expect(await streamed('/v1/messages')).toContain('event: ping\n');
    expect((await streamed('/v1/responses')).match(/event: response.in_progress/g)?.length).toBeGreaterThan(1);
  });
});

test('a plain request id is carried through, and any other is replaced', async () => {
  await harness.says('a');
  const plain = await harness.send('/v1/completions', MESSAGES, { 'x-request-id': 'bench-7' });
  expect([plain.json.id, plain.headers.get('x-request-id')]).toEqual(['cmpl-bench-7', 'bench-7']);
  await vi.waitFor(() => expect(harness.log).toMatch(/"reqId":"bench-7".*POST \/v1\/completions 200/), PATIENCE);
  const odd = await harness.send('/v1/completions', { ...MESSAGES, stream: true }, { 'x-request-id': 'a "b"' });
  expect(odd.headers.get('x-request-id')).toMatch(/^[0-9a-f]{32}$/);
});

test('a key guards every route but health and metrics, and the log holds neither keys nor prompts', async () => {
  const http = { apiKey: ['first-key', 'second-key'], allowedOrigins: ['http://app.test'], enableLogRequests: true };
  await withHarness({ http }, async (server) => {
    const { paths } = (await server.send('/openapi.json', undefined, { 'x-api-key': 'first-key' })).json;
    const open: string[] = [];
    for (const path of [...Object.keys(paths), '/nowhere', '/health/../version', '/%76ersion']) {
      const { status } = await server.send(`${path}?key=first-key`, paths[path]?.post && {}, {
        authorization: 'Bearer first',
      });
      if (status !== 401) open.push(path);
    }
    expect(open).toEqual(['/health', '/ping', '/metrics']);
    expect((await server.send('/v1/messages', {})).json.error.type).toBe('authentication_error');

    const headers = { authorization: 'bearer second-key', origin: 'http://app.test' };
    const reply = await server.send('/v1/completions', { prompt: 'private words', stream: true }, headers);
    expect([reply.status, reply.headers.get('access-control-allow-origin')]).toEqual([200, 'http://app.test']);
    await server.send('/v1/completions', { prompt: 'a', model: 'private words' }, headers);
    const preflight = (origin: string): Promise<Response> =>
      fetch(`${server.url}/v1/completions`, {
        method: 'OPTIONS',
        headers: { origin, 'access-control-request-method': 'POST' },
      });
    expect((await preflight('http://app.test')).status).toBe(204);
    expect((await preflight('http://other.test')).headers.get('access-control-allow-origin')).toBeNull();
    expect(server.log).toContain('"promptTokens"');
    expect(server.log).not.toMatch(/-key|private/);
  });
});

test("a trusted request's template is used, and one that exhausts its limits harms no other request", async () => {
  await withHarness({ settings: { trustRequestChatTemplate: true } }, async (server) => {
    const chat = (source: string) => server.send('/v1/chat/completions', { ...MESSAGES, chat_template: source });
    expect((await chat('{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}')).status).toBe(400);
    expect([(await chat('<{{ messages[0].content }}>')).status, server.prompt]).toEqual([200, '<Hi>']);
  });
});
