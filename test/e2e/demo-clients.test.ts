// The demo model's recorded answers, through the official clients, streamed and not.
import Anthropic from '@anthropic-ai/sdk';
import OpenAI from 'openai';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { send } from '../api/harness.js';
import { type RunningServer, startServer } from '../support/server.js';
import { DEMO_ANSWERS, type DemoChat } from '../support/text/demo.js';
import { type Answer, type Clients, PROTOCOLS } from './protocols.js';

const KEY = 'test-key';
let server: RunningServer;
let clients: Clients;

beforeAll(async () => {
  server = await startServer(['--device', 'cpu', '--tp', '2', '--threads', '1', '--api-key', KEY]);
  const options = { apiKey: KEY, maxRetries: 0, timeout: 900_000 };
  clients = {
    openai: new OpenAI({ ...options, baseURL: `${server.url}/v1` }),
    anthropic: new Anthropic({ ...options, baseURL: server.url }),
  };
});
afterAll(() => server?.stop());

const post = (path: string, body: object) => send(server.url + path, body, { 'x-api-key': KEY });

function expectAnswer(answer: Answer, { expect: expected, promptIds }: DemoChat): void {
  const { reasoning, content = '', contentStartsWith: start, tool_calls: calls = [] } = expected;
  expect(start ? answer.content.slice(0, start.length) : answer.content).toBe(start ?? content);
  expect(answer).toMatchObject({ reasoning: reasoning ?? '', calls, promptTokens: promptIds.length });
  expect(answer.finish).toBe(expected.finish_reason);
}

describe.each([false, true])('stream: %s', (stream) => {
  test('completions', async () => {
    for (const { prompt, max_tokens, text, finish_reason } of DEMO_ANSWERS.completions) {
      const reply = await clients.openai.completions.create({
        model: 'demo',
        prompt,
        max_tokens,
        temperature: 0,
        stream,
      });
      const choices = [];
      for await (const chunk of 'choices' in reply ? [reply] : reply) choices.push(...chunk.choices);
      expect([choices.map((choice) => choice.text).join(''), choices.at(-1)?.finish_reason]).toEqual([
        text,
        finish_reason,
      ]);
    }
  });

  describe.each(Object.entries(PROTOCOLS))('%s', (_, ask) => {
    test('every conversation', async () => {
      const run = async (chat: DemoChat): Promise<void> => expectAnswer(await ask(clients, chat.request, stream), chat);
      await Promise.all(DEMO_ANSWERS.chats.map(run));
    });

    test("a tool's round trip, with the reply handed back as it came", async () => {
      const chat = DEMO_ANSWERS.chats.find(({ expect: { tool_calls: calls } }) => calls?.length === 1) as DemoChat;
      const answer = await (await ask(clients, chat.request, stream)).answerCall('12');
      expect(answer.content).toMatch(/^It is 12 degrees in /);
    });
  });
});

const question = (content: string) => ({
  model: 'demo',
  temperature: 0,
  max_tokens: 80,
  messages: [{ role: 'user' as const, content }],
});
const CAPITAL = question('What is the capital of Japan?');

test('a JSON schema binds the answer after free reasoning', async () => {
  const schema = {
    type: 'object',
    properties: { city: { enum: ['Tokyo', 'Lima'] }, big: { type: 'boolean' } },
    required: ['city', 'big'],
  };
  const { choices } = await clients.openai.chat.completions.parse({
    ...CAPITAL,
    n: 2,
    response_format: { type: 'json_schema', json_schema: { name: 'answer', schema } },
  });
  const parsed = { city: expect.stringMatching(/^(Tokyo|Lima)$/), big: expect.any(Boolean) };
  const choice = { finish_reason: 'stop', message: { reasoning: 'The user asks about Japan.', parsed } };
  expect(choices).toMatchObject([choice, choice]);
});

test('a choice, a pattern and a thinking budget are enforced side by side, and a bad pattern is a 400', async () => {
  const [choice, pattern, budget, bad] = await Promise.all([
    post('/v1/completions', {
      prompt: 'The capital of France is',
      temperature: 0,
      structured_outputs: { choice: [' Rome', ' Paris'] },
    }),
    post('/v1/completions', { prompt: 'Hi', seed: 1, guided_regex: '[一-龥]{2}-\\d{3}' }),
    post('/v1/chat/completions', { ...CAPITAL, thinking_token_budget: 2 }),
    post('/v1/completions', { prompt: 'Hi', stream: true, guided_regex: '(a' }),
  ]);
  expect(choice.json.choices[0]).toMatchObject({ text: ' Paris', finish_reason: 'stop' });
  expect(pattern.json.choices[0].text).toMatch(/^[一-龥]{2}-\d{3}$/);
  expect(budget.json.choices[0].message.reasoning).toBe('The user');
  expect([bad.status, bad.json.error.message]).toEqual([400, expect.stringMatching(/cannot be enforced/)]);
});

test('a named tool is called although the model would call another', async () => {
  const { request } = DEMO_ANSWERS.chats.find(({ request: { tools } }) => tools?.length === 2) as DemoChat;
  const tool_choice = { type: 'function', function: { name: 'set_timer' } };
  const { json } = await post('/v1/chat/completions', { ...request, temperature: 0, max_tokens: 60, tool_choice });
  const [call, other] = json.choices[0].message.tool_calls;
  expect([call.function.name, other]).toEqual(['set_timer', undefined]);
  expect(JSON.parse(call.function.arguments)).toEqual({ minutes: expect.any(Number), loud: expect.any(Boolean) });
});

test('every bit of a 64-bit seed counts, and the same seed gives the same text', async () => {
  const sample = async (seed: string): Promise<string> => {
    const body = `{"prompt": "zq", "temperature": 2, "max_tokens": 24, "ignore_eos": true, "seed": ${seed}}`;
    return (await send(`${server.url}/v1/completions`, body, { 'x-api-key': KEY })).json.choices[0].text;
  };
  const first = await sample('9223372036854775807');
  expect(await sample('9223372036854775807')).toBe(first);
  expect(await sample('9223372036854775806')).not.toBe(first);
});

test('the prefix cache shows in usage and metrics, is kept apart by salt, and can be reset', async () => {
  const prompt = Array.from({ length: 200 }, (_, at) => at);
  const cached = async (cache_salt: string): Promise<number> =>
    (await post('/v1/completions', { prompt, max_tokens: 1, cache_salt })).json.usage.prompt_tokens_details
      .cached_tokens;
  expect(await cached('a')).toBe(0);
  expect(await cached('a')).toBeGreaterThanOrEqual(128);
  expect(await cached('b')).toBe(0);
  await post('/reset_prefix_cache', {});
  expect(await cached('a')).toBe(0);
  const { text } = await send(`${server.url}/metrics`);
  for (const name of [
    'vllm:prefix_cache_hits_total',
    'vllm:generation_tokens_total',
    'octavo_rank_step_seconds_count',
  ]) {
    expect(text).toMatch(new RegExp(`^${name}\\{.*\\} [1-9]`, 'm'));
  }
});
