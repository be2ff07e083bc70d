// The scripted engine heeds no grammar, so each reply here meets only the check at its end.
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import type { ConstraintDescription } from '../../src/text/matching/constraints.js';
import { writeCalls } from '../support/text/calls.js';
import { permitted } from '../text/grammar/walk.js';
import { Harness, type Reply } from './harness.js';

const harness = new Harness();
beforeAll(() => harness.start());
afterAll(() => harness.close());

const CHAT = '/v1/chat/completions';
const messages = [{ role: 'user', content: 'Hi' }];
const SET = { type: 'object', properties: { ids: { type: 'array', uniqueItems: true } }, required: ['ids'] };
const [GOOD, BAD] = [{ ids: [1, 2] }, { ids: [1, 1] }];
const THOUGHT = '<think>Hmm</think>';
const callOf = (name: string, given: object): string => writeCalls('glm47', [{ name, arguments: { ...given } }]);
const constraint = (): ConstraintDescription | undefined =>
  harness.engine.last.request.constraint as ConstraintDescription;
const allowedNow = (...texts: string[]): string[] => permitted(constraint()?.grammar ?? expect.unreachable(), texts);

interface Tool {
  readonly name: string;
  readonly parameters?: object;
  readonly strict?: boolean;
}

interface Protocol {
  readonly path: string;
  readonly base: object;
  format(schema: object): object;
  tools(tools: Tool[], isForced: boolean): object;
  /** What a stream says only of a reply, or a call, that is whole. */
  readonly done: RegExp;
}

const chat: Protocol = {
  path: CHAT,
  base: { messages },
  format: (schema) => ({ response_format: { type: 'json_schema', json_schema: { schema } } }),
  tools: (tools, isForced) => ({
    tools: tools.map((tool) => ({ function: tool })),
    tool_choice: isForced ? 'required' : 'auto',
  }),
  done: /"finish_reason":"/,
};
const PROTOCOLS: Protocol[] = [
  chat,
  {
    path: '/v1/responses',
    base: { input: messages },
    format: (schema) => ({ text: { format: { type: 'json_schema', schema } } }),
    tools: (tools, isForced) => ({
      tools: tools.map((tool) => ({ type: 'function', ...tool })),
      tool_choice: isForced ? 'required' : 'auto',
    }),
    done: /response\.completed|function_call_arguments\.done/,
  },
  {
    path: '/v1/messages',
    base: { model: 'demo', max_tokens: 200, messages },
    format: (schema) => ({ output_config: { format: { type: 'json_schema', schema } } }),
    tools: (tools, isForced) => ({
      tools: tools.map(({ parameters, ...tool }) => ({ ...tool, input_schema: parameters })),
      tool_choice: { type: isForced ? 'any' : 'auto' },
    }),
    done: /message_stop|"content_block_stop","index":1}\n\n$/,
  },
];

async function answer({ path, base }: Protocol, body: object, text: string): Promise<Reply> {
  await harness.says(text);
  return harness.send(path, { ...base, ...body });
}

async function expectVerdicts(
  protocol: Protocol,
  body: object,
  good: string,
  bad: string,
  cause: RegExp,
): Promise<void> {
  expect((await answer(protocol, body, good)).status).toBe(200);
  const refused = await answer(protocol, body, bad);
  expect([refused.status, refused.json.error.message]).toEqual([400, expect.stringMatching(cause)]);
  expect((await answer(protocol, { ...body, stream: true }, good)).text).toMatch(protocol.done);
  const broken = await answer(protocol, { ...body, stream: true }, bad);
  expect(JSON.stringify(broken.json.at(-1))).toMatch(cause);
  expect(broken.text).not.toMatch(protocol.done);
}

describe.each(PROTOCOLS)('$path', (protocol) => {
  test('an answer that misses its schema is an error that names the keyword', async () => {
    const [good = '', bad = ''] = [GOOD, BAD].map((value) => THOUGHT + JSON.stringify(value));
    await expectVerdicts(protocol, protocol.format(SET), good, bad, /uniqueItems at \/ids/);
  });

  test.each([
    ['strict', true, false],
    ['forced', false, true],
  ])('so are the arguments of a %s call', async (_, strict, isForced) => {
    const body = protocol.tools([{ name: 'save', parameters: SET, strict }], isForced);
    const [good, bad] = [THOUGHT + callOf('save', GOOD), THOUGHT + callOf('save', BAD)];
    await expectVerdicts(protocol, body, good, bad, /save.*uniqueItems/);
  });

  test('under auto, a strict tool alone is bound, and a request without one has no constraint', async () => {
    const plain = { name: 'plain', parameters: SET };
    await answer(protocol, protocol.tools([plain], false), 'Hello');
    expect(constraint()).toBeUndefined();
    const body = protocol.tools([plain, { name: 'save', parameters: SET, strict: true }], false);
    expect((await answer(protocol, body, callOf('plain', BAD))).status).toBe(200);
    const good = ['Hello', `Yes ${callOf('save', GOOD)}`, callOf('plain', { other: 1 })];
    expect(allowedNow(...good, callOf('save', { other: 1 }))).toEqual(good);
  });

  test('a schema that makes no sense fails a request only if its tool is called, or is the only one', async () => {
    const odd = { name: 'odd', parameters: { properties: { a: { $ref: '#/nowhere' } } }, strict: true };
    const body = protocol.tools([odd, { name: 'save', parameters: SET }], true);
    await expectVerdicts(protocol, body, callOf('save', GOOD), THOUGHT + callOf('odd', { a: 1 }), /odd.*\$ref must be/);
    const before = harness.engine.generations.length;
    expect((await answer(protocol, protocol.tools([odd], true), '')).json.error.message).toMatch(/\$ref must be/);
    expect(harness.engine.generations).toHaveLength(before);
  });
});

const completions = { ...chat, path: '/v1/completions', base: { prompt: 'Hi', max_tokens: 50 } };

test('completions are checked too, under each name of a schema', async () => {
  const [good = '', bad = ''] = [GOOD, BAD].map((value) => JSON.stringify(value));
  const forms = [{ guided_json: SET }, { json_schema: SET }, { response_format: { type: 'json_object', schema: SET } }];
  for (const body of forms) await expectVerdicts(completions, body, good, bad, /uniqueItems/);
});

test("a structural tag's schemas are checked, in the older form too", async () => {
  const structures = [{ begin: '<f>', schema: SET, end: '</f>' }];
  const body = { response_format: { type: 'structural_tag', structures, triggers: ['<f'] } };
  const [good = '', bad = ''] = [GOOD, BAD].map((value) => `${THOUGHT}a<f>${JSON.stringify(value)}</f>b`);
  await expectVerdicts(chat, body, good, bad, /uniqueItems/);
});

test('a stop string that cuts a value short is an error, and a reply that max_tokens cuts is not', async () => {
  const json = THOUGHT + JSON.stringify(GOOD);
  const forced = chat.tools([{ name: 'save', parameters: SET }], true);
  const cut = async (body: object, text: string): Promise<string> =>
    (await answer(chat, body, text)).json.error?.message;
  expect(await cut({ ...chat.format(SET), stop: '2' }, json)).toMatch(/stop string .* not JSON/);
  expect(await cut({ ...forced, stop: ['2', 'save'] }, callOf('save', GOOD))).toBeUndefined();
  expect(await cut({ ...forced, stop: '\n' }, `${THOUGHT}\n${callOf('save', GOOD)}`)).toMatch(/lacks the call/);
  expect((await answer(chat, { ...chat.format(SET), max_tokens: 8 }, json)).json.choices[0].finish_reason).toBe(
    'length',
  );
  const shown = { ...chat.format(SET), include_stop_str_in_output: true, skip_special_tokens: false };
  expect((await answer(chat, shown, json)).json.choices[0].message.content).toBe(
    `${JSON.stringify(GOOD)}<|endoftext|>`,
  );
});

test('with a format and tools, the answer is a call or is in the format, whatever its strings hold', async () => {
  const body = { ...chat.format(SET), ...chat.tools([{ name: 'save' }], false) };
  const json = JSON.stringify({ ids: [callOf('save', {})] });
  expect((await answer(chat, body, THOUGHT + json)).json.choices[0].message).toMatchObject({ content: json });
  expect((await answer(chat, body, callOf('save', {}))).json.choices[0].finish_reason).toBe('tool_calls');
});

test('values without types are read by nullable and additionalProperties', async () => {
  const parameters = {
    properties: { a: { type: 'string', nullable: true } },
    additionalProperties: { type: 'string' },
  };
  const reply = await answer(
    chat,
    chat.tools([{ name: 'save', parameters }], true),
    callOf('save', { a: null, b: '1' }),
  );
  expect(JSON.parse(reply.json.choices[0].message.tool_calls[0].function.arguments)).toEqual({ a: null, b: '1' });
});

test("llama.cpp's grammar and vLLM's structured_outputs bind on each of OpenAI's routes", async () => {
  for (const protocol of [completions, ...PROTOCOLS.slice(0, 2)]) {
    for (const body of [{ grammar: 'root ::= "\\x61b"' }, { structured_outputs: { choice: ['ab'] } }]) {
      await answer(protocol, body, 'ab');
      expect(allowedNow('ab', 'a')).toEqual(['ab']);
    }
    await answer(protocol, { grammar: '' }, 'ab');
    expect(constraint()).toBeUndefined();
    expect((await answer(protocol, { grammar: 'root ::= "a"', json_schema: {} }, 'a')).status).toBe(400);
  }
});

test('a pattern that takes for ever fails its own reply, and holds up no other', async () => {
  await harness.says(`${THOUGHT}"${'a'.repeat(60)}"`);
  let isOver = false;
  const slow = harness.send(CHAT, { messages, ...chat.format({ not: { pattern: '^(a+)+b' } }) }).finally(() => {
    isOver = true;
  });
  const quick = await harness.send(CHAT, { messages, ...chat.format({ type: 'string' }) });
  expect([quick.status, isOver]).toEqual([200, false]);
  expect((await slow).json.error.message).toMatch(/limit of 5 seconds: a pattern/);
});
