import { setImmediate as nextTurn } from 'node:timers/promises';
import { afterAll, beforeAll, expect, test, vi } from 'vitest';
import { EngineDeadError } from '../../src/engine/errors.js';
import { Harness, type Json } from './harness.js';

const harness = new Harness({ settings: { enablePerRequestMetrics: true, trustRequestChatTemplate: true } });
beforeAll(async () => {
  await harness.start();
  harness.engine.cachedTokens = 1;
  harness.engine.stats = (at) => ({
    startedAt: at + 0.25,
    firstTokenAt: at + 1,
    lastTokenAt: at + 2.25,
    preemptions: 2,
    acceptedDrafts: 3,
  });
});
afterAll(() => harness.close());

const BODY = {
  model: 'demo',
  max_tokens: 6,
  max_output_tokens: 6,
  messages: [{ role: 'user', content: 'Hi' }],
  prompt: [5, 6],
  input: 'Hi',
};

let sent = 0;
async function lineOf(path: string, body: object): Promise<Json> {
  const id = `line-${sent++}`;
  await harness.send(path, body, { 'x-request-id': id });
  const line = () => harness.log.split('\n').find((text) => text.includes(`"${id}"`) && text.includes('"outcome"'));
  return JSON.parse(await vi.waitUntil(line, { timeout: 60_000 }));
}

test.each([false, true])("a request's line has its tokens and times (stream: %s)", async (stream) => {
  harness.engine.script = () => ({ tokens: [70] });
  const line = await lineOf('/v1/completions', { ...BODY, stream });
  expect(line).toMatchObject({
    msg: 'POST /v1/completions 200',
    outcome: 'ok',
    finishReason: 'length',
    promptTokens: 2,
    cachedTokens: 1,
    outputTokens: 6,
    queueMs: 250,
    preemptions: 2,
    acceptedDrafts: 3,
  });
  expect(line.firstTokenMs).toBeGreaterThanOrEqual(1000);
});

test.each(['/v1/chat/completions', '/v1/messages', '/v1/responses'])(
  '%s: a stream that fails is logged so',
  async (path) => {
    const beforeStep = (step: number) => (step < 2 ? nextTurn() : Promise.reject(new EngineDeadError('rank 3 died')));
    harness.engine.script = () => ({ tokens: [70], beforeStep });
    expect(await lineOf(path, { ...BODY, stream: true })).toMatchObject({
      msg: `POST ${path} 503`,
      outcome: 'failed',
      reason: 'rank 3 died',
      outputTokens: 2,
    });
  },
);

test.each([
  [{ temperature: 9 }, 'temperature must be <= 2'],
  [{ model: 'a "private": word' }, 'the model "…" does not exist; this server has demo, alias'],
  [{ chat_template: '{{ raise_exception(messages[0].content) }}' }, 'the chat template failed'],
])('a refusal is logged with its reason, and none of the text that caused it: %j', async (fields, reason) => {
  expect(await lineOf('/v1/chat/completions', { ...BODY, ...fields })).toMatchObject({ outcome: 'refused', reason });
});

test('--enable-per-request-metrics adds the timings of a single sequence to its reply', async () => {
  harness.engine.script = () => ({ tokens: [70] });
  const metrics = Object.fromEntries(
    Object.entries({
      queue_time_ms: 250,
      time_to_first_token_ms: 750,
      generation_time_ms: 1250,
      mean_itl_ms: 250,
      tokens_per_second: 3,
    }).map(([name, value]) => [name, expect.closeTo(value)]),
  );
  const reply = async (path: string, fields: object = {}) => (await harness.send(path, { ...BODY, ...fields })).json;
  for (const path of ['/v1/completions', '/v1/chat/completions']) {
    expect((await reply(path)).metrics).toEqual(metrics);
    expect((await reply(path, { stream: true, stream_options: { include_usage: true } })).at(-1).metrics).toEqual(
      metrics,
    );
    expect((await reply(path, { n: 2 })).metrics).toBeNull();
  }
  expect((await reply('/v1/responses')).metrics).toEqual(metrics);
  expect((await reply('/v1/responses', { stream: true })).at(-1).response.metrics).toEqual(metrics);
});
