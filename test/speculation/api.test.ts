// Several tokens a step must read as one token a step does, through the parsers, grammars and stop strings.
import { afterAll, beforeAll, expect, test } from 'vitest';
import { type RunningServer, startServer } from '../support/server.js';
import { answers } from './demo.js';

const THINK_CLOSE_ID = 1008;

let plain: RunningServer;
let drafting: RunningServer;

beforeAll(async () => {
  const common = ['--device', 'cpu', '--dtype', 'float32', '--threads', '1'];
  [plain, drafting] = await Promise.all([
    startServer([...common, '--speculative-config.method', 'none']),
    startServer([...common, '--speculative-config', '{"method":"mtp","num_speculative_tokens":3}']),
  ]);
});
afterAll(() => Promise.all([plain.stop(), drafting.stop()]));

interface Reply {
  readonly choices: {
    readonly message: { readonly content: string | null };
    readonly finish_reason: string;
    readonly token_ids: number[];
  }[];
  readonly completionTokens: number;
}

async function ask({ url }: RunningServer, request: object): Promise<Reply> {
  const response = await fetch(`${url}/v1/chat/completions`, {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: JSON.stringify({ model: 'demo', temperature: 0, max_tokens: 64, ...request }),
  });
  const text = await response.text();
  expect(response.status, text).toBe(200);
  const { choices, usage } = JSON.parse(text, (key, value) => (key === 'id' ? undefined : value));
  return { choices, completionTokens: usage.completion_tokens };
}

async function counter({ url }: RunningServer, name: string, label: string = ''): Promise<number> {
  const lines = (await (await fetch(`${url}/metrics`)).text()).split('\n');
  return Number(lines.find((line) => line.startsWith(`vllm:${name}{`) && line.includes(label))?.split(' ')[1]);
}

const acceptedSoFar = (): Promise<number> => counter(drafting, 'spec_decode_num_accepted_tokens_total');

/** Also requires that drafts had a part in it. */
async function sameReply(request: object): Promise<Reply> {
  const before = await acceptedSoFar();
  const [expected, actual] = await Promise.all([ask(plain, request), ask(drafting, request)]);
  expect(actual).toEqual(expected);
  expect(await acceptedSoFar()).toBeGreaterThan(before);
  return actual;
}

const chat = (index: number): object => answers.chats[index]?.request as object;

test('reasoning and tool calls are parsed alike', async () => {
  for (const { request } of answers.chats) await sameReply(request);
});

test.each(['3', ', 4', '5,', '6, 7'])('the stop string %j ends the text within a step', async (stop) => {
  const { choices } = await sameReply({ ...chat(5), stop });
  const whole = '1, 2, 3, 4, 5, 6, 7, 8, 9, 10.';
  expect(choices[0]?.message.content).toBe(whole.slice(0, whole.indexOf(stop)));
});

test.each([6, 7, 8, 9])('max_tokens of %i is met exactly', async (tokens) => {
  expect((await sameReply({ ...chat(5), max_tokens: tokens })).completionTokens).toBe(tokens);
});

test('grammars hold, in every sample', async () => {
  const regex = { structured_outputs: { regex: 'The capital of Japan is (Kyoto|Osaka)\\.' } };
  const { choices } = await sameReply({ ...chat(0), ...regex, n: 3, temperature: 1, top_p: 0.9, seed: 5 });
  for (const { message } of choices) expect(message.content).toMatch(/^The capital of Japan is (Kyoto|Osaka)\.$/);
  await sameReply({ ...chat(9), tool_choice: 'required' });
});

test.each([0, 1, 2, 3, 4, 5])('a thinking budget of %i is met exactly, in every sample', async (budget) => {
  for (const more of [{}, { structured_outputs: { regex: 'The capital of Japan is .*' } }]) {
    const request = { ...chat(0), ...more, n: 2, thinking_token_budget: budget, return_token_ids: true };
    const { choices } = await sameReply(request);
    expect(choices.map(({ token_ids: ids }) => ids.indexOf(THINK_CLOSE_ID))).toEqual([budget, budget]);
  }
});

test('drafts are accepted under a grammar, and dropped where it forbids them', async () => {
  const regex = '1, 2, 3, 4, 6, 7, 8, 9, 10\\.';
  const request = { ...chat(5), chat_template_kwargs: { enable_thinking: false }, structured_outputs: { regex } };
  const before = await acceptedSoFar();
  expect((await sameReply(request)).choices[0]?.message.content).toBe(regex.replace('\\', ''));
  expect((await acceptedSoFar()) - before).toBeGreaterThan(8);
});

test('the metrics add up', async () => {
  await sameReply(chat(5));
  const read = (name: string, label?: string): Promise<number> => counter(drafting, `spec_decode_num_${name}`, label);
  const [drafts, drafted, accepted] = await Promise.all([
    read('drafts_total'),
    read('draft_tokens_total'),
    acceptedSoFar(),
  ]);
  const byPlace = await Promise.all([0, 1, 2].map((at) => read('accepted_tokens_per_pos_total', `position="${at}"`)));
  expect(byPlace.reduce((sum, count) => sum + count)).toBe(accepted);
  expect([drafts, ...byPlace]).toEqual([drafts, ...byPlace].sort((a, b) => b - a));
  expect(drafted).toBeGreaterThan(Math.max(accepted, 2 * drafts));
  expect(drafted).toBeLessThanOrEqual(3 * drafts);
  expect(await counter(plain, 'spec_decode_num_drafts_total')).toBe(0);
});
