import fc from 'fast-check';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { FORMATS, RUN_PARAMETERS, writeCalls } from '../support/text/calls.js';
import { DEMO_ANSWERS, DEMO_VOCABULARY } from '../support/text/demo.js';
import { Harness, type Json, type Reply, withHarness } from './harness.js';

const harness = new Harness({ maxModelLen: 200_000 });
beforeAll(() => harness.start());
afterAll(() => harness.close());

const HI = [{ role: 'user', content: 'Hi' }];
const tools = [{ type: 'function', function: { name: 'run', parameters: RUN_PARAMETERS } }];
const CALL = writeCalls('glm47', [{ name: 'run', arguments: { text: '007' } }]);
const chat = (body: object, server: Harness = harness): Promise<Reply> =>
  server.send('/v1/chat/completions', { messages: HI, ...body });

/** What a client makes of a reply, streamed or not. */
function assemble(choices: readonly Json[]): object {
  const reply = { content: '', reasoning: '', calls: [] as string[][], finish: [] as unknown[] };
  for (const { delta, message = delta, finish_reason, stop_reason } of choices) {
    reply.content += message.content ?? '';
    reply.reasoning += message.reasoning ?? '';
    for (const [at, { index = at, function: call }] of (message.tool_calls ?? []).entries()) {
      reply.calls[index] = [call.name ?? reply.calls[index]?.[0], (reply.calls[index]?.[1] ?? '') + call.arguments];
    }
    if (finish_reason) reply.finish.push(finish_reason, stop_reason);
  }
  return reply;
}

test("the demo's conversations give their recorded prompts, here and at /tokenize", async () => {
  await harness.says('');
  for (const { request, promptIds } of DEMO_ANSWERS.chats) {
    expect((await chat({ ...request, return_token_ids: true })).json.prompt_token_ids).toEqual(promptIds);
    expect((await harness.send('/tokenize', request)).json.tokens).toEqual(promptIds);
  }
});

test('a reply holds reasoning under both names, content, calls and usage', async () => {
  await harness.says(`1,2</think>Hello${CALL}`);
  const { json } = await chat({ tools, request_id: 'mine' });
  expect(json).toMatchObject({ id: 'chatcmpl-mine', object: 'chat.completion' });
  expect(json.choices[0]).toMatchObject({
    finish_reason: 'tool_calls',
    message: { role: 'assistant', content: 'Hello', reasoning: '1,2', reasoning_content: '1,2' },
  });
  expect(json.choices[0].message.tool_calls).toEqual([
    { id: expect.stringMatching(/^call_/), type: 'function', function: { name: 'run', arguments: '{"text": "007"}' } },
  ]);
  expect(json.usage.completion_tokens_details).toEqual({ reasoning_tokens: 4 });
  expect((await chat({ tools, include_reasoning: false })).json.choices[0].message.reasoning).toBeNull();
});

test("a stream opens with the role for each choice, and a call's first delta is complete", async () => {
  await harness.says(`</think>${CALL}${CALL}`);
  const { json } = await chat({ tools, stream: true, n: 2 });
  for (const index of [0, 1]) {
    const deltas = json.map(({ choices }: Json) => choices[0]).filter((choice: Json) => choice.index === index);
    expect(deltas[0].delta).toEqual({ role: 'assistant', content: '' });
    const openings = deltas.flatMap(({ delta }: Json) => delta.tool_calls ?? []).filter(({ id }: Json) => id);
    expect(openings).toMatchObject([0, 1].map((at) => ({ index: at, type: 'function', function: { name: 'run' } })));
    expect(deltas.map(({ finish_reason }: Json) => finish_reason).filter(Boolean)).toEqual(['tool_calls']);
  }
});

test.each(FORMATS)(
  '%s: streamed pieces join to the whole reply, whatever the tokens, steps and stops',
  async (toolFormat) => {
    await withHarness({ settings: { templateOptions: { toolFormat } } }, async (server) => {
      const words = fc.string({ unit: fc.constantFrom(...'a <"\n好👋', '</think>', 'The'), maxLength: 6 });
      const stop = fc.array(fc.constantFrom('好👋', 'a a', '\n"', 'k>T', 'count'), { maxLength: 2 });
      const steps = fc.array(fc.integer({ min: 1, max: 9 }), { minLength: 1 });
      const limits = fc.record({
        stop,
        max_tokens: fc.integer({ min: 1, max: 900 }),
        stream_interval: fc.integer({ min: 1, max: 3 }),
      });
      const property = fc.asyncProperty(
        words,
        words,
        words,
        limits,
        steps,
        async (thought, said, text, body, sizes) => {
          const calls = [
            { name: 'run', arguments: { text, count: 1 } },
            { name: 'run', arguments: {} },
          ];
          const output = `${thought}</think>${said}${writeCalls(toolFormat, calls)}`;
          await server.says(output, { steps: [1000] });
          const whole = await chat({ tools, ...body }, server);
          await server.says(output, { steps: sizes });
          const streamed = await chat(
            { tools, ...body, stream: true, stream_options: { include_usage: true } },
            server,
          );
          expect(assemble(streamed.json.flatMap(({ choices }: Json) => choices))).toEqual(assemble(whole.json.choices));
          expect(streamed.json.at(-1).usage).toEqual(whole.json.usage);
        },
      );
      await fc.assert(property, { seed: 8, numRuns: process.env.OCTAVO_TEST_FULL ? 200 : 15 });
    });
  },
);

test('the parser sees markers that are control tokens', async () => {
  const types = DEMO_VOCABULARY.types.map((type) => (type === 4 ? 3 : type));
  await withHarness({ vocabulary: { ...DEMO_VOCABULARY, types } }, async (server) => {
    await server.says(`a</think><sop>${CALL}`);
    const reply = assemble((await chat({ tools }, server)).json.choices);
    expect(reply).toMatchObject({ reasoning: 'a', content: '', calls: [['run', '{"text": "007"}']] });
  });
});

test.each<[object, string, number, boolean]>([
  [{ tool_choice: 'required' }, 'tool_calls', 2, true],
  [{ tool_choice: { type: 'function', function: { name: 'run' } } }, 'stop', 1, true],
  [{ parallel_tool_calls: false }, 'tool_calls', 1, false],
  [{ tool_choice: 'none' }, 'stop', 0, false],
  [{ tools: [] }, 'stop', 0, false],
  [{ max_tokens: 10 }, 'length', 1, false],
])('%j finishes with %s', async (body, finish, calls, constrained) => {
  await harness.says(`</think>${CALL}${CALL}`);
  const [choice] = (await chat({ tools, ...body })).json.choices;
  expect([choice.finish_reason, choice.message.tool_calls?.length ?? 0]).toEqual([finish, calls]);
  expect(harness.engine.last.request.constraint !== undefined).toBe(constrained);
});

test('history is normalised for the template', async () => {
  const call = { id: 'a', type: 'function', function: { name: 'run', arguments: '{"2": 1.0, "1": "x"}' } };
  const parts = ['a', 'b'].map((text) => ({ type: 'text', text }));
  await chat({
    messages: [
      { role: 'developer', content: parts, name: null },
      { role: 'assistant', content: null, reasoning: 'one', tool_calls: [call] },
      { role: 'tool', tool_call_id: 'a', content: parts },
      { role: 'assistant', content: 'c', reasoning_content: 'two', tool_calls: null },
    ],
  });
  expect(harness.prompt).toBe(
    '[gMASK]<sop><|system|>a\nb<|assistant|><think>one</think><tool_call>run<arg_key>2</arg_key><arg_value>1.0</arg_value>' +
      '<arg_key>1</arg_key><arg_value>x</arg_value></tool_call><|observation|><tool_response>a\nb</tool_response>' +
      '<|assistant|><think>two</think>c<|assistant|><think>',
  );
});

test('a tool message of 131,072 Z arrives whole, and the output gets the room that is left', async () => {
  const { status } = await chat({ messages: [...HI, { role: 'tool', content: 'Z'.repeat(131_072) }] });
  expect([status, harness.prompt.includes(`>${'Z'.repeat(131_072)}<`)]).toEqual([200, true]);
  const { prompt, maxTokens } = harness.engine.last.request;
  expect(prompt.length + maxTokens).toBe(200_000);
});

test('template variables: the request over its effort over the server, with either name for the switch', async () => {
  const chatTemplate = '{{ thinking }} {{ enable_thinking }} {{ reasoning_effort }} {{ tools | tojson }}';
  await withHarness({ settings: { chatTemplate, templateVariables: '{"thinking": false}' } }, async (server) => {
    const prompt = async (fields: string): Promise<string> => {
      const body = `{"messages": ${JSON.stringify(HI)}, "max_tokens": 1, "return_prompt_text": true${fields}}`;
      return (await server.send('/v1/chat/completions', body)).json.prompt_text.toLowerCase();
    };
    expect(await prompt('')).toBe('false false  null');
    expect(await prompt(', "reasoning_effort": "low"')).toBe('true true low null');
    expect(await prompt(', "reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": true}')).toBe(
      'true true none null',
    );
    expect(await prompt(', "chat_template_kwargs": {"thinking": true, "reasoning_effort": 1.0}')).toBe(
      'true true 1.0 null',
    );
    expect((await chat({ tools }, server)).json.error.message).toMatch(/--tool-call-parser/);
    const tool = '{"type": "function", "function": {"name": "é", "parameters": {"b": null, "1": 1e-07}}}';
    expect(await prompt(`, "tool_choice": "none", "tools": [${tool}]`)).toBe(`false false  [${tool}]`);
  });
});

test('an open message is continued, and echoed on request', async () => {
  await harness.says(' Paris.');
  const messages = [...HI, { role: 'assistant', content: 'It is' }];
  const { json } = await chat({
    messages,
    continue_final_message: true,
    echo: true,
    max_completion_tokens: 9,
    max_tokens: 1,
  });
  expect(harness.prompt.endsWith('</think>It is')).toBe(true);
  expect(json.choices[0].message.content).toBe('It is Paris.');
});

test("logprobs give each token's true bytes", async () => {
  await harness.says('👋');
  const { content } = (await chat({ logprobs: true, top_logprobs: 2, max_tokens: 4 })).json.choices[0].logprobs;
  expect(Buffer.from(content.flatMap(({ bytes }: Json) => bytes)).toString()).toBe('👋');
  expect(content[0].top_logprobs.map(({ logprob }: Json) => logprob)).toEqual([-0.5, -1.5]);
});

test.each<[object, string, RegExp]>([
  [{ messages: [] }, 'messages', /empty/],
  [{ messages: [{ role: 'robot' }] }, 'messages[0].role', /one of system/],
  [{ messages: [{ role: 'user', content: [{ type: 'text', text: 1 }] }] }, 'messages[0].content[0].text', /string/],
  [{ messages: [{ role: 'user', content: [{ type: 'image_url' }] }] }, 'messages[0].content[0]', /image_url/],
  [{ tools: [{ type: 'function' }] }, 'tools[0].function', /required/],
  [{ tools, tool_choice: { function: { name: 'other' } } }, 'tool_choice', /not among/],
  [{ tools, tool_choice: 'any' }, 'tool_choice', /one of none/],
  [{ tool_choice: 'required' }, 'tool_choice', /no tools/],
  [{ tools, tool_choice: { function: { name: 'run' } }, guided_regex: 'a' }, 'structured_outputs', /named/],
  [{ top_logprobs: 1 }, 'top_logprobs', /logprobs/],
  [{ max_tokens: 0 }, 'max_tokens', />= 1/],
  [{ continue_final_message: true, add_generation_prompt: true }, 'continue_final_message', /both/],
  [{ chat_template: 'x' }, 'chat_template', /--trust-request-chat-template/],
  [{ response_format: { type: 'json_schema' } }, 'response_format.json_schema', /schema/],
  [{ structured_outputs: { regex: 'a'.repeat(1 << 20) } }, 'structured_outputs', /limit is 1048576/],
])('bad request %# is a 400 that names its field', async (body, param, message) => {
  const { status, json } = await chat(body);
  expect([status, json.error]).toMatchObject([400, { param, message: expect.stringMatching(message) }]);
});
