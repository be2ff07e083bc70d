// What holds on every protocol: stop strings, budgets, cut-off calls, results, and the origin of a request.
import { request as httpRequest } from 'node:http';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import type { ConstraintDescription } from '../../src/text/matching/constraints.js';
import { writeCalls } from '../support/text/calls.js';
import { permitted } from '../text/grammar/walk.js';
import { Harness, type Json, type Reply, withHarness } from './harness.js';

const harness = new Harness();
beforeAll(() => harness.start());
afterAll(() => harness.close());

const [CHAT, MESSAGES, RESPONSES] = ['/v1/chat/completions', '/v1/messages', '/v1/responses'];
const HI = [{ role: 'user', content: 'Hi' }];
const parameters = { type: 'object', properties: { text: { type: 'string' } } };
const callOf = (name: string, text = 'Oslo'): string => writeCalls('glm47', [{ name, arguments: { text } }]);
const constraintOf = (server: Harness = harness): ConstraintDescription | undefined =>
  server.engine.last.request.constraint as ConstraintDescription;

const BASES: Readonly<Record<string, object>> = {
  [CHAT]: { messages: HI, tools: ['run', 'now'].map((name) => ({ function: { name, parameters } })) },
  [MESSAGES]: { model: 'demo', max_tokens: 99, messages: HI, tools: [{ name: 'run', input_schema: parameters }] },
  [RESPONSES]: { input: HI, tools: ['run', 'now'].map((name) => ({ type: 'function', name, parameters })) },
  '/v1/completions': { prompt: '<|user|></think><|assistant|><think>So' },
};
const send = (path: string, body: object, server: Harness = harness): Promise<Reply> =>
  server.send(path, { ...BASES[path], ...body });

/** The reasoning, the content and the arguments in a stream of any protocol. */
function gathered({ json }: Reply): string[] {
  const pieces = json.map(({ type, choices, delta = choices?.[0].delta ?? {} }: Json) => [
    delta.reasoning ?? delta.thinking ?? (type === 'response.reasoning_text.delta' ? delta : ''),
    delta.content ?? delta.text ?? (type === 'response.output_text.delta' ? delta : ''),
    delta.tool_calls?.[0].function.arguments ?? delta.partial_json ?? (/arguments.delta/.test(type) ? delta : ''),
  ]);
  return [0, 1, 2].map((kind) => pieces.map((piece: string[]) => piece[kind]).join(''));
}

describe.each([CHAT, MESSAGES, RESPONSES])('%s', (path) => {
  test.each([
    ['Oslo', 'In Oslo</think>It is Oslo.', ['In Oslo', 'It is ', '']],
    ['k>It', 'a</think>It', ['a', 'It', '']],
    ['\n\n', 'a\n\nb</think>c \n\n', ['a\n\nb', 'c ', '']],
    ['So Oslo', `</think>So ${callOf('run', 'So Oslo')}`, ['', 'So', '{"text": "So Oslo"}']],
  ])('the stop string %j ends only content', async (stop, text, parts) => {
    await harness.says(text);
    expect(
      gathered(await send(path, { [path === MESSAGES ? 'stop_sequences' : 'stop']: [stop], stream: true })),
    ).toEqual(parts);
  });

  test('a stop token inside a value leaves valid arguments, and no call to run', async () => {
    await harness.says(`</think>${callOf('run', 'a,b')}`);
    const reply = await send(path, { stop_token_ids: await harness.preparer.tokenizer.encode(','), stream: true });
    expect(gathered(reply)[2]).toBe('{"text": "a"}');
    expect(reply.text).not.toMatch(/reason":"tool_|output_item\.done/);
  });
});

test.each<[string, object]>([
  ...Object.keys(BASES).map((path): [string, object] => [path, { thinking_token_budget: 3 }]),
  [CHAT, { thinking: { type: 'enabled', budget_tokens: 3 } }],
  [MESSAGES, { thinking: { type: 'enabled', budget_tokens: 3 } }],
])('%s takes the budget %j, within the cap of the server', async (path, body) => {
  const budgetUnder = async (server: Harness, given: object): Promise<unknown> => {
    await server.says('');
    await send(path, given, server);
    const { shape, closing } = constraintOf(server) ?? {};
    return shape && [shape.budget, shape.thinking, closing];
  };
  const budget = (tokens: number): unknown => [tokens, 'open', [1008]];
  expect([await budgetUnder(harness, body), await budgetUnder(harness, {})]).toEqual([budget(3), undefined]);
  for (const cap of [2, 5]) {
    await withHarness({ settings: { sampling: { thinking_token_budget: cap } } }, async (server) => {
      expect(await budgetUnder(server, body)).toEqual(budget(Math.min(cap, 3)));
      expect(await budgetUnder(server, { thinking_token_budget: -1 })).toEqual(budget(cap));
    });
  }
});

test('a budget holds with no reasoning parser, and heeds no tag of an earlier turn', async () => {
  await withHarness({ settings: { templateOptions: { thinks: false } } }, async (server) => {
    await send(CHAT, { thinking_token_budget: 3, max_tokens: 1 }, server);
    expect(constraintOf(server)?.shape).toMatchObject({ thinking: 'open', budget: 3 });
    await send('/v1/completions', { thinking_token_budget: 3, prompt: '<think><|assistant|>' }, server);
    expect(constraintOf(server)?.shape.thinking).toBe('possible');
  });
});

test('a call that a limit cut off comes back as far as it went', async () => {
  await harness.says(`</think>${callOf('run', 'a,b,c')}`);
  const max = (await harness.preparer.tokenizer.encode('</think><tool_call>run<arg_key>text</arg_key><arg_value>a,'))
    .length;
  const { message } = (await send(CHAT, { max_tokens: max })).json.choices[0];
  const { output } = (await send(RESPONSES, { max_output_tokens: max })).json;
  const use = { type: 'tool_use', name: 'run', input: message.tool_calls[0].function.arguments };
  const histories = {
    [CHAT]: { messages: [...HI, message] },
    [RESPONSES]: { input: [...HI, ...output] },
    [MESSAGES]: { messages: [...HI, { role: 'assistant', content: [use] }] },
  };
  for (const [path, body] of Object.entries(histories)) {
    expect([(await send(path, body)).status, harness.prompt]).toEqual([
      200,
      expect.stringContaining(callOf('run', 'a,')),
    ]);
  }
});

test('results take the order of their calls, and an image in one becomes a note', async () => {
  const [ids, answers] = [
    ['a', 'b'],
    (image: string): [string, unknown][] => [
      ['b', [{ type: image }]],
      ['a', 'A'],
    ],
  ];
  const histories = {
    [CHAT]: {
      messages: [
        { role: 'assistant', tool_calls: ids.map((id) => ({ id, function: { name: 'run' } })) },
        ...answers('image_url').map(([id, content]) => ({ role: 'tool', tool_call_id: id, content })),
      ],
    },
    [MESSAGES]: {
      messages: [
        { role: 'assistant', content: ids.map((id) => ({ type: 'tool_use', id, name: 'run' })) },
        ...answers('image').map(([id, content]) => ({
          role: 'user',
          content: [{ type: 'tool_result', tool_use_id: id, content }],
        })),
      ],
    },
    [RESPONSES]: {
      input: [
        ...ids.map((id) => ({ type: 'function_call', call_id: id, name: 'run' })),
        ...answers('input_image').map(([id, output]) => ({ type: 'function_call_output', call_id: id, output })),
      ],
    },
  };
  for (const [path, body] of Object.entries(histories)) {
    expect((await send(path, body)).status).toBe(200);
    expect(harness.prompt).toContain('<tool_response>A</tool_response><tool_response>[The image here was left out');
  }
});

test.each<[string, (mode: string, names: string[]) => object]>([
  [
    CHAT,
    (mode, names) => ({
      allowed_tools: { mode, tools: names.map((name) => ({ type: 'function', function: { name } })) },
    }),
  ],
  [
    RESPONSES,
    (mode, names) => ({ mode, tools: [{ type: 'web_search' }, ...names.map((name) => ({ type: 'function', name }))] }),
  ],
])('%s shows every tool, and lets only the allowed ones be called', async (path, choice) => {
  const allowing = (mode: string, ...names: string[]): Promise<Reply> =>
    send(path, { tool_choice: { type: 'allowed_tools', ...choice(mode, names) } });
  for (const mode of ['auto', 'required']) {
    await harness.says(`</think>${callOf('now')}`);
    expect([(await allowing(mode, 'now')).status, harness.prompt]).toEqual([
      200,
      expect.stringContaining('Tools: run now'),
    ]);
    const allowed = permitted(constraintOf()?.grammar ?? expect.unreachable(), [callOf('now'), callOf('run'), 'Hello']);
    expect(allowed).toEqual(mode === 'auto' ? [callOf('now'), 'Hello'] : [callOf('now')]);
  }
  expect((await allowing('auto', 'run')).json.error.message).toMatch(/calls "now", which tool_choice does not allow/);
  expect((await allowing('auto', 'other')).json.error.message).toMatch(/"other", which is not among/);
  await allowing('auto');
  expect(harness.engine.last.request.sampling.bannedSequences).toContainEqual([1009]);
});

test("chat takes thinking, and an assistant's refusal", async () => {
  const messages = [...HI, { role: 'assistant', content: null, refusal: 'No.' }, ...HI];
  for (const thinking of [{ type: 'disabled' }, false]) {
    await send(CHAT, { messages, thinking });
    expect(harness.prompt).toMatch(/<\/think>No\.<\|user\|>Hi<\|assistant\|><\/think>$/);
    expect((await harness.send('/tokenize', { ...BASES[CHAT], messages, thinking })).json.tokens).toEqual(
      harness.engine.last.request.prompt,
    );
  }
});

test('each protocol has a way to keep earlier thinking, which reaches the template', async () => {
  const chatTemplate = '{{ clear_thinking }}{% for m in messages %}{{ m.reasoning_content }}{% endfor %}';
  const turn = (thinking: string): object[] => [
    ...HI,
    { role: 'assistant', content: [{ type: 'thinking', thinking }] },
  ];
  const keeping = (keep: unknown): object => ({
    messages: [...turn('1'), ...turn('2'), ...HI],
    context_management: { edits: [{ type: 'clear_thinking_20251015', keep }] },
  });
  await withHarness({ settings: { chatTemplate } }, async (server) => {
    await server.says('');
    for (const [path, body, prompt] of [
      [CHAT, { thinking: { clear_thinking: false } }, 'False'],
      [RESPONSES, { reasoning: { context: 'current_turn' } }, 'True'],
      [MESSAGES, keeping('all'), 'False12'],
      [MESSAGES, keeping({ type: 'thinking_turns', value: 1 }), 'False2'],
    ] as const) {
      expect([(await send(path, { ...body, tools: [] }, server)).status, server.prompt]).toEqual([200, prompt]);
    }
  });
});

test.each([MESSAGES, RESPONSES])("%s takes vLLM's fields", async (path) => {
  await send(path, {
    seed: 7,
    min_tokens: 2,
    ignore_eos: true,
    logit_bias: { 5: 1 },
    max_output_tokens: 3,
    guided_regex: 'a',
  });
  expect(harness.engine.last.request).toMatchObject({
    minTokens: 2,
    stopTokens: [],
    sampling: { seed: 7n, logitBias: new Map([[5, 1]]) },
    constraint: { grammar: { kind: 'either' } },
  });
});

test.each<[string, object, RegExp]>([
  [CHAT, { functions: [{ name: 'f' }] }, /^functions is not supported: use tools/],
  [CHAT, { function_call: { name: 'f' } }, /^function_call/],
  [CHAT, { messages: [{ role: 'assistant', function_call: { name: 'f' } }] }, /^function_call/],
  [CHAT, { modalities: ['text', 'audio'] }, /^modalities/],
  [CHAT, { web_search_options: {} }, /^web_search_options/],
  [CHAT, { structured_outputs: { json_object: true, whitespace_pattern: ' ' } }, /^whitespace_pattern/],
  ['/v1/completions', { best_of: 2 }, /best_of/],
  [MESSAGES, { mcp_servers: [{}] }, /^mcp_servers/],
  [MESSAGES, { context_management: { edits: [{ type: 'compact_20260112' }] } }, /compact_20260112/],
  [MESSAGES, { messages: [{ role: 'user', content: [{ type: 'document', source: { type: 'base64' } }] }] }, /document/],
  [RESPONSES, { prompt: { id: 'p' } }, /stored prompt/],
  [RESPONSES, { truncation: 'auto', max_output_tokens: 5000 }, /too long.*truncation/],
  [RESPONSES, { input: [{ type: 'item_reference', id: 'rs_1' }] }, /set store: false/],
  [RESPONSES, { input: [{ id: 'rs_1' }] }, /set store: false/],
])('%s refuses %j', async (path, body, message) => {
  const { status, json } = await send(path, body);
  expect([status, json.error.message]).toEqual([400, expect.stringMatching(message)]);
});

test('a page may call only from an origin that is allowed', async () => {
  // Unlike fetch, this sends any Host, and no content type.
  const statusOf = (server: Harness, headers: Record<string, string>): Promise<number | undefined> =>
    new Promise((resolve, reject) => {
      const outgoing = httpRequest(`${server.url}/reset_prefix_cache`, { method: 'POST', headers }, (response) =>
        resolve(response.resume().statusCode),
      );
      outgoing.on('error', reject).end('{}');
    });
  const origin = 'https://elsewhere.example';
  const foreign = [
    { origin },
    { origin: 'null' },
    { origin: 'http://127.0.0.1:1' },
    { origin: 'http://a.example', host: 'a.example' },
  ];
  for (const headers of foreign)
    expect(await statusOf(harness, { ...headers, 'content-type': 'text/plain' })).toBe(403);
  expect(harness.engine.resets).toBe(0);
  for (const headers of [{}, { origin: harness.url }]) expect(await statusOf(harness, headers)).toBe(200);
  for (const [listed, status] of [
    [origin, 200],
    ['*', 200],
    ['https://app.example', 403],
  ] as const) {
    await withHarness({ http: { allowedOrigins: [listed] } }, async (server) => {
      expect(await statusOf(server, { origin })).toBe(status);
    });
  }
});
