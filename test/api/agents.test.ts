// The protocols of coding agents: /v1/messages and /v1/responses.
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { RUN_PARAMETERS, writeCalls } from '../support/text/calls.js';
import { Harness, type Json, type Reply } from './harness.js';

const harness = new Harness();
beforeAll(() => harness.start());
afterAll(() => harness.close());

const callOf = (name: string, given: Json): string => writeCalls('glm47', [{ name, arguments: given }]);
const CALL = callOf('run', { text: 'x' });
const HISTORY =
  '[gMASK]<sop><|system|>Tools: run<|system|>Be brief.<|user|>Hi<|assistant|><think>Hmm</think>So' +
  `${CALL}<|observation|><tool_response>12</tool_response><|system|>Later<|user|>And?<|assistant|>`;

/** The stream's event types, less repeats, once each `event:` line is seen to match its data. */
function typesOf({ text, json }: Reply): string[] {
  const types: string[] = json.map(({ type }: Json) => type);
  expect([...text.matchAll(/^event: (.*)$/gm)].map(([, type]) => type)).toEqual(types);
  expect(text).not.toContain('[DONE]');
  return types.filter((type, at) => type !== types[at - 1]);
}

describe('/v1/messages', () => {
  const tools = [
    { name: 'run', input_schema: RUN_PARAMETERS },
    { type: 'web_search_20250305', name: 'web_search' },
  ];
  const request = { model: 'demo', max_tokens: 99, messages: [{ role: 'user', content: 'Hi' }], tools };
  const send = (body: object): Promise<Reply> => harness.send('/v1/messages?beta=true', { ...request, ...body });

  test('history loses the billing header, and keeps later system turns in place', async () => {
    const text = (words: string): object => ({ type: 'text', text: words, cache_control: { type: 'ephemeral' } });
    const said = [
      { type: 'thinking', thinking: 'Hmm', signature: '?' },
      { type: 'redacted_thinking', data: '?' },
      text('So'),
    ];
    const body = {
      system: [text('x-anthropic-billing-header: cch=123;'), text('Be brief.')],
      thinking: { type: 'disabled' },
      messages: [
        { role: 'user', content: 'Hi' },
        { role: 'assistant', content: [...said, { type: 'tool_use', id: 'a', name: 'run', input: { text: 'x' } }] },
        { role: 'user', content: [{ type: 'tool_result', tool_use_id: 'a', content: [text('12')] }] },
        { role: 'system', content: 'Later' },
        { role: 'user', content: [text('And?')] },
      ],
    };
    await send(body);
    expect(harness.prompt).toBe(`${HISTORY}</think>`);
    const counted = await harness.send('/v1/messages/count_tokens', { ...request, ...body, max_tokens: undefined });
    expect(counted.json).toEqual({ input_tokens: harness.engine.last.request.prompt.length });
  });

  test('a reply is blocks, with numbers as the model wrote them and cached tokens apart', async () => {
    await harness.says(
      'Hmm</think>So<tool_call>run<arg_key>count</arg_key><arg_value>9007199254740993</arg_value></tool_call>',
    );
    harness.engine.cachedTokens = 3;
    const { json, text } = await send({ n: 5 });
    harness.engine.cachedTokens = 0;
    expect(json).toMatchObject({
      content: [
        { type: 'thinking', thinking: 'Hmm' },
        { type: 'text', text: 'So' },
        { type: 'tool_use', name: 'run' },
      ],
      stop_reason: 'tool_use',
      usage: { input_tokens: harness.engine.last.request.prompt.length - 3, cache_read_input_tokens: 3 },
    });
    expect([text.includes('9007199254740993'), harness.engine.last.request.n]).toEqual([true, 1]);
  });

  test('a stream opens and closes each block', async () => {
    await harness.says(`Hmm</think>${CALL}`);
    const reply = await send({ stream: true });
    const block = ['content_block_start', 'content_block_delta', 'content_block_stop'];
    expect(typesOf(reply)).toEqual(['message_start', ...block, ...block, 'message_delta', 'message_stop']);
    expect(reply.text).toContain('signature_delta');
  });

  test('endings: a stop sequence, and a call that is cut off', async () => {
    await harness.says(`</think>1, 2${CALL}`);
    expect((await send({ stop_sequences: [','] })).json).toMatchObject({
      stop_reason: 'stop_sequence',
      stop_sequence: ',',
    });
    expect((await send({ max_tokens: 12 })).json).toMatchObject({
      stop_reason: 'max_tokens',
      content: [{ text: '1, 2' }],
    });
  });

  test('a deferred tool is shown once a result refers to it, or at once beside a hosted search', async () => {
    const deferred = [{ name: 'find' }, ...['run', 'now'].map((name) => ({ name, defer_loading: true }))];
    const found = { type: 'tool_result', content: [{ type: 'tool_reference', tool_name: 'run' }] };
    await send({ tools: deferred, messages: [{ role: 'user', content: [found] }] });
    expect(harness.prompt).toContain('Tools: find run<|observation|><tool_response>[Now available: run]<');
    await send({ tools: [...deferred, { type: 'tool_search_tool_regex_20251119', name: 'search' }] });
    expect(harness.prompt).toContain('Tools: find run now<');
  });

  test("documents and search results are read, and hosted tools' records are skipped", async () => {
    const inner = [{ type: 'text', text: 'inner' }];
    const pdf = { type: 'document', source: { type: 'base64', media_type: 'application/pdf', data: 'JVBE' } };
    const content = [
      {
        type: 'tool_result',
        is_error: true,
        content: [pdf, { type: 'search_result', title: 'T', source: 'S', content: inner }],
      },
      {
        type: 'document',
        title: 'Title',
        context: null,
        source: { type: 'text', media_type: 'text/plain', data: 'plain' },
      },
      { type: 'document', source: { type: 'content', content: inner } },
      { type: 'server_tool_use', name: 'web_fetch', input: {} },
      { type: 'web_fetch_tool_result', content: { type: 'web_fetch_result' } },
    ];
    await send({ messages: [{ role: 'user', content }] });
    expect(harness.prompt).toMatch(
      /response>\[The call failed\]\n\[The document here was left out.*\]\nT\nS\ninner<\/tool_response><\|user\|>Title\nplain\ninner<\|a/,
    );
  });

  test('thinking that is omitted comes back in its signature', async () => {
    await harness.says('Hmm</think>So');
    const thinking = { type: 'adaptive', display: 'omitted' };
    const [whole, streamed] = [await send({ thinking }), await send({ thinking, stream: true })];
    expect(whole.text + streamed.text).not.toContain('Hmm');
    expect(streamed.text).toContain(whole.json.content[0].signature);
    await send({ messages: [{ role: 'assistant', content: whole.json.content }, ...request.messages] });
    expect(harness.prompt).toContain('<think>Hmm</think>So<|user|>');
  });

  test.each<[object, number, string, RegExp]>([
    [{ max_tokens: 5000 }, 400, 'invalid_request_error', /prompt is too long: \d+ tokens > 2048/],
    [{ max_tokens: null }, 400, 'invalid_request_error', /max_tokens is required/],
    [{ messages: [{ role: 'user', content: [{ type: 'image' }] }] }, 400, 'invalid_request_error', /"image"/],
    [{ model: 'other' }, 404, 'not_found_error', /other/],
  ])("%j fails in Anthropic's shape", async (body, status, type, message) => {
    expect(await send(body)).toMatchObject({
      status,
      json: { type: 'error', error: { type, message: expect.stringMatching(message) } },
    });
  });
});

describe('/v1/responses', () => {
  const run = { type: 'function', name: 'run', parameters: RUN_PARAMETERS };
  const send = (body: object): Promise<Reply> =>
    harness.send('/v1/responses', { input: 'Hi', tools: [run, { type: 'web_search' }], store: false, ...body });

  test("one turn's items fold into one message", async () => {
    await harness.says('');
    await send({
      instructions: 'Be brief.',
      input: [
        { role: 'user', content: [{ type: 'input_text', text: 'Hi' }] },
        { type: 'reasoning', summary: [], content: [{ type: 'reasoning_text', text: 'Hmm' }], encrypted_content: null },
        { type: 'message', role: 'assistant', content: [{ type: 'output_text', text: 'So' }] },
        { type: 'function_call', call_id: 'a', name: 'run', arguments: '{"text":"x"}' },
        { type: 'function_call_output', call_id: 'a', output: '12' },
        { type: 'message', role: 'developer', content: 'Later' },
        { role: 'user', content: 'And?' },
      ],
    });
    expect(harness.prompt).toBe(`${HISTORY}<think>`);
  });

  test('a stream gives each item whole when it is done, and ends with usage', async () => {
    await harness.says(`Hmm</think>So${CALL}`);
    const reply = await send({ stream: true });
    const text = (name: string): string[] => [
      'content_part.added',
      `${name}.delta`,
      `${name}.done`,
      'content_part.done',
    ];
    const items = [
      text('reasoning_text'),
      text('output_text'),
      ['function_call_arguments.delta', 'function_call_arguments.done'],
    ];
    const expected = [
      'created',
      'in_progress',
      ...items.flatMap((item) => ['output_item.added', ...item, 'output_item.done']),
      'completed',
    ];
    expect(typesOf(reply)).toEqual(expected.map((type) => `response.${type}`));
    expect(reply.json.map(({ sequence_number: at }: Json) => at)).toEqual([...reply.json.keys()]);
    const { output, usage, id } = reply.json.at(-1).response;
    expect(reply.json.filter(({ type }: Json) => type.endsWith('item.done')).map(({ item }: Json) => item)).toEqual(
      output,
    );
    expect(output[2]).toMatchObject({
      type: 'function_call',
      name: 'run',
      arguments: '{"text": "x"}',
      status: 'completed',
    });
    expect([id.slice(0, 5), usage.total_tokens]).toEqual(['resp_', usage.input_tokens + usage.output_tokens]);
  });

  test('namespaces and custom tools are flat for the model, and restored for the client', async () => {
    const calls = callOf('mcp__x__run', { text: '1' }) + callOf('apply_patch', { input: '  *** a\n' });
    await harness.says(`</think>${calls}`);
    const tools = [
      { type: 'namespace', name: 'mcp__x', tools: [run] },
      { type: 'custom', name: 'apply_patch' },
    ];
    const { output } = (await send({ tools })).json;
    expect(output).toMatchObject([
      { type: 'function_call', namespace: 'mcp__x', name: 'run', arguments: '{"text": "1"}' },
      { type: 'custom_tool_call', name: 'apply_patch', input: '  *** a\n' },
    ]);
    await send({ tools, input: [...output, { type: 'custom_tool_call_output', output: 'ok' }] });
    expect(harness.prompt).toContain(`Tools: mcp__x__run apply_patch<|assistant|></think>${calls}<|observation|>`);
  });

  test("the client's tool search is a call, and the tools that it finds or that an item adds can be called", async () => {
    const search = {
      type: 'tool_search',
      execution: 'client',
      parameters: { properties: { limit: { type: 'number' } } },
    };
    const found = { type: 'namespace', name: 'mcp__x', tools: [{ ...run, defer_loading: true }] };
    const input = [
      { type: 'additional_tools', role: 'developer', tools: [search, found] },
      { role: 'user', content: 'Hi' },
    ];
    await harness.says(`</think>${callOf('tool_search', { limit: 1 })}`);
    const reply = await send({ input, stream: true });
    expect(harness.prompt).toContain('Tools: run tool_search<|user|>');
    expect(typesOf(reply).slice(2, -1)).toEqual(['response.output_item.added', 'response.output_item.done']);
    const { item } = reply.json.at(-2);
    expect(item).toMatchObject({ type: 'tool_search_call', execution: 'client', arguments: { limit: 1 } });

    await harness.says(`</think>${callOf('mcp__x__run', { text: '1' })}`);
    const result = { type: 'tool_search_output', call_id: item.call_id, execution: 'client', tools: [found] };
    const { output } = (await send({ input: [...input, item, result] })).json;
    expect(harness.prompt).toContain('Tools: run tool_search mcp__x__run<|user|>');
    expect(harness.prompt).toContain(
      `${callOf('tool_search', { limit: 1 })}<|observation|><tool_response>[Now available: mcp__x__run]`,
    );
    expect(output).toMatchObject([{ namespace: 'mcp__x', name: 'run', arguments: '{"text": "1"}' }]);
  });

  test("another agent's message is a user's turn", async () => {
    const message = (...content: object[]): object => ({
      type: 'agent_message',
      author: '/root',
      recipient: '/root/a',
      content,
    });
    const task = { type: 'encrypted_content', encrypted_content: 'Count.' };
    await send({ input: [message({ type: 'input_text', text: 'Sender: /root' }, task), message(task)] });
    expect(harness.prompt).toContain(
      '<|user|>Sender: /root\nCount.<|user|>[From the agent /root]\nCount.<|assistant|>',
    );
  });

  test('reasoning comes back in encrypted_content alone', async () => {
    await harness.says('Hmm</think>So');
    const [thought, said] = (await send({ include: ['reasoning.encrypted_content'] })).json.output;
    await send({ input: [{ ...thought, content: undefined }, said] });
    expect(harness.prompt).toContain('<think>Hmm</think>So');
  });

  test.each([1, 4, 99])("logprobs are those of the text's tokens, at %i a step", async (step) => {
    await harness.says(`Hmm</think>It is <so> 👋\n${CALL}`, { steps: [step] });
    const body = { include: ['message.output_text.logprobs'], top_logprobs: 2 };
    const { text, logprobs } = (await send(body)).json.output[1].content[0];
    expect(Buffer.from(logprobs.flatMap(({ bytes }: Json) => bytes)).toString()).toBe(text);
    expect(logprobs[0].top_logprobs.map(({ logprob }: Json) => logprob)).toEqual([-0.5, -1.5]);
    const deltas = (await send({ ...body, stream: true })).json.filter(({ type }: Json) =>
      type.endsWith('output_text.delta'),
    );
    expect(deltas.flatMap((event: Json) => event.logprobs)).toEqual(logprobs);
  });

  test('a call that is cut off is never done', async () => {
    await harness.says(`</think>${CALL}`);
    const reply = await send({ stream: true, max_output_tokens: 8 });
    expect(typesOf(reply)).not.toContain('response.output_item.done');
    expect(reply.json.at(-1).response).toMatchObject({ status: 'incomplete', output: [{ status: 'incomplete' }] });
  });

  test('overflow has the code that Codex looks for, and state is refused', async () => {
    const failed = (await send({ stream: true, max_output_tokens: 5000 })).json.at(-1);
    expect(failed).toMatchObject({ type: 'response.failed', response: { error: { code: 'context_length_exceeded' } } });
    expect(await send({ max_output_tokens: 5000 })).toMatchObject({
      status: 400,
      json: { error: { code: 'context_length_exceeded' } },
    });
    expect((await send({ previous_response_id: 'resp_1' })).json.error.param).toBe('previous_response_id');
  });
});
