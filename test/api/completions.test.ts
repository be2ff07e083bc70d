import { afterAll, beforeAll, expect, test } from 'vitest';
import { DEMO_VOCABULARY } from '../support/text/demo.js';
import { Harness, type Json, type Reply, withHarness } from './harness.js';

const harness = new Harness();
beforeAll(() => harness.start());
afterAll(() => harness.close());

const complete = (body: object): Promise<Reply> => harness.send('/v1/completions', { prompt: 'Hi', ...body });

test('a reply has the fields that clients read', async () => {
  await harness.says(' Paris.');
  harness.engine.cachedTokens = 1;
  const { json } = await complete({
    model: 'alias',
    prompt: 'The capital of France is',
    user: 'me',
    unknown: 1,
    n: null,
  });
  harness.engine.cachedTokens = 0;
  expect(json).toEqual({
    id: expect.stringMatching(/^cmpl-[0-9a-f]{32}$/),
    object: 'text_completion',
    created: expect.closeTo(Date.now() / 1000, -3),
    model: 'demo',
    service_tier: null,
    system_fingerprint: null,
    kv_transfer_params: null,
    choices: [
      {
        index: 0,
        text: ' Paris.',
        logprobs: null,
        finish_reason: 'stop',
        stop_reason: null,
        token_ids: null,
        prompt_token_ids: null,
        prompt_logprobs: null,
      },
    ],
    usage: { prompt_tokens: 5, completion_tokens: 3, total_tokens: 8, prompt_tokens_details: { cached_tokens: 1 } },
  });
  expect(harness.engine.last.request).toMatchObject({ maxTokens: 16, n: 1, stopTokens: [1000, 1004, 1006] });
});

test.each([
  ['Hi', [[815]]],
  [
    ['Hi', '1'],
    [[815], [16]],
  ],
  [[7], [[7]]],
  [
    [[7, 8], [9]],
    [[7, 8], [9]],
  ],
])('the prompt %j gives n choices for each of its prompts, in order', async (prompt, ids) => {
  const { json } = await complete({ prompt, n: 2, return_token_ids: true });
  const expected = ids.flatMap((tokens) => [tokens, tokens]).map((tokens, index) => [index, tokens]);
  expect(json.choices.map((choice: Json) => [choice.index, choice.prompt_token_ids])).toEqual(expected);
  expect(json.usage.prompt_tokens).toBe(ids.flat().length);
});

test('a stream has a chunk for each step, no half character, then usage and [DONE]', async () => {
  await harness.says('a👋');
  const { json, text, headers } = await complete({ stream: true, stream_options: { include_usage: true } });
  expect(headers.get('content-type')).toContain('text/event-stream');
  expect(json.map(({ choices }: Json) => choices[0]?.text)).toEqual(['a', '', '', '', '👋', '', undefined]);
  expect(json.map(({ choices }: Json) => choices[0]?.finish_reason).slice(-3)).toEqual([null, 'stop', undefined]);
  expect(json.at(-1).usage.completion_tokens).toBe(6);
  expect(new Set(json.map(({ id, created }: Json) => id + created)).size).toBe(1);
  expect(text).toMatch(/^(data: [^\r\n]+\n\n)+$/);
  expect(text.endsWith('data: [DONE]\n\n')).toBe(true);
});

test('stream_interval groups tokens, and continuous usage counts them', async () => {
  await harness.says('1,2,3,');
  const options = { include_usage: true, continuous_usage_stats: true };
  const { json } = await complete({ stream: true, stream_interval: 4, stream_options: options });
  expect(json.map(({ choices, usage }: Json) => [choices[0]?.text, usage.completion_tokens])).toEqual([
    ['1', 1],
    [',2,3', 5],
    [',', 7],
    [undefined, 7],
  ]);
});

test('--enable-force-include-usage puts the usage in every chunk, and none of the output in the one that opens a chat', () =>
  withHarness({ settings: { enableForceIncludeUsage: true } }, async (forced) => {
    await forced.says('1,2');
    const body = { messages: [{ role: 'user', content: 'Hi' }], stream: true };
    const counts = (await forced.send('/v1/chat/completions', body)).json.map(
      ({ usage }: Json) => usage.completion_tokens,
    );
    expect([counts[0], counts.at(-1)]).toEqual([0, 4]);
    expect(counts).toEqual(counts.toSorted());
  }));

test.each([
  [{ stop: ', 3' }, '1, 2', ', 3', 7],
  [{ stop: [', 3'], include_stop_str_in_output: true }, '1, 2, 3', ', 3', 7],
  [{ stop: [', 4x', '9'] }, '1, 2, 3, 4', null, 11],
  [{ stop: ',', min_tokens: 2 }, '1, 2', ',', 5],
  [{ stop_token_ids: [17] }, '1, ', 17, 4],
])('%j stops where it should, although one step holds every token', async (body, text, reason, tokens) => {
  await harness.says('1, 2, 3, 4', { steps: [100] });
  const { json } = await complete(body);
  expect(json.choices[0]).toMatchObject({ text, finish_reason: 'stop', stop_reason: reason });
  expect(json.usage.completion_tokens).toBe(tokens);
});

test('a stop string ends the sample in the engine', async () => {
  await harness.says('1, 2, 3, 4');
  await complete({ stop: '2', n: 2 });
  expect(harness.engine.last).toMatchObject({ stopped: [0, 1], steps: 4 });
});

test('control tokens are hidden unless asked for, and ignore_eos keeps only the stops of the request', async () => {
  await harness.says('a<sop><think>');
  const body = { ignore_eos: true, stop_token_ids: [5], max_tokens: 5 };
  expect((await complete(body)).json.choices[0]).toMatchObject({ text: 'a<think>a', finish_reason: 'length' });
  expect(harness.engine.last.request.stopTokens).toEqual([5]);
  const shown = await complete({ ...body, skip_special_tokens: false });
  expect(shown.json.choices[0].text).toBe('a<sop><think><|endoftext|>a');
});

test('echo with logprobs covers the prompt and then the output, even an EOS', async () => {
  await harness.says('');
  const { json } = await complete({ prompt: [[64, 65]], echo: true, logprobs: 2, max_tokens: 1 });
  expect(json.choices[0].text).toBe('ab');
  expect(json.choices[0].logprobs).toEqual({
    tokens: ['a', 'b', '<|endoftext|>'],
    token_logprobs: [null, -0.5, -0.5],
    top_logprobs: [null, { b: -0.5, c: -1.5 }, { '<|endoftext|>': -0.5, '[gMASK]': -1.5 }],
    text_offset: [0, 1, 2],
  });
  const alone = await complete({
    prompt: 'a!',
    echo: true,
    logprobs: 0,
    max_tokens: 0,
    return_tokens_as_token_ids: true,
  });
  expect(alone.json.choices[0].logprobs.top_logprobs).toEqual([null, { 'token_id:0': -0.5 }]);
});

test('tokens that share a text keep the larger logprob, and minus infinity is -9999', async () => {
  harness.engine.script = () => ({ tokens: [172] });
  const { json } = await complete({ logprobs: 3, max_tokens: 1, logprob_token_ids: [64] });
  expect(json.choices[0].logprobs.top_logprobs).toEqual([{ '\ufffd': -0.5, a: -9999 }]);
});

test('prompt_logprobs maps ids to their logprob, rank and text', async () => {
  const { json } = await complete({ prompt: [0, 64], prompt_logprobs: 2, max_tokens: 1 });
  expect(json.choices[0].prompt_logprobs).toEqual([
    null,
    { 64: { logprob: -0.5, rank: 1, decoded_token: 'a' }, 65: { logprob: -1.5, rank: 2, decoded_token: 'b' } },
  ]);
});

test('odd tokens survive: __proto__ is a key, offsets count code points, and BOS counts although text lacks it', async () => {
  const tokens = DEMO_VOCABULARY.tokens.with(1013, '__proto__').with(1014, '😀');
  await withHarness({ vocabulary: { ...DEMO_VOCABULARY, tokens, addBos: true } }, async (odd) => {
    await odd.says('__proto__😀');
    const body = { prompt: 'a', echo: true, logprobs: 0, stream: true };
    const { json, text } = await odd.send('/v1/completions', body);
    expect(text).toContain('{"__proto__":-0.5}');
    expect(json.flatMap(({ choices }: Json) => choices[0].logprobs.text_offset)).toEqual([0, 7, 8, 17, 18]);
    expect(json[0].choices[0].text).toBe('a__proto__');
    await odd.send('/v1/completions', { prompt: ['[gMASK]a', 'a'], add_special_tokens: false });
    expect(odd.engine.generations.slice(1).map(({ request }) => request.prompt)).toEqual([[1001, 64], [64]]);
  });
});

test.each([
  [
    { temperature: 1e-6, top_k: 5, top_p: 0.5, min_p: 0.1 },
    { temperature: 0, topK: 0, topP: 1, minP: 0 },
  ],
  [
    { temperature: 0.001, top_k: -1, seed: -1 },
    { temperature: 0.01, topK: 0, seed: undefined },
  ],
  [
    { presence_penalty: -2, frequency_penalty: 2, repetition_penalty: 3 },
    { presencePenalty: -2, frequencyPenalty: 2, repetitionPenalty: 3 },
  ],
  [
    { logit_bias: { 5: 500, 6: -0.5 }, allowed_token_ids: [1, 1, 2] },
    {
      logitBias: new Map([
        [5, 100],
        [6, -0.5],
      ]),
      allowedTokens: [1, 2],
    },
  ],
  [{ bad_words: ['a'] }, { bannedSequences: [[64], [259]] }],
])('%j reaches the engine', async (body, sampling) => {
  await complete(body);
  expect(harness.engine.last.request.sampling).toMatchObject(sampling);
});

test.each(['9223372036854775807', '-9223372036854775808', '9007199254740993'])(
  'the seed %s keeps all 64 bits',
  async (seed) => {
    await harness.send('/v1/completions', `{"prompt": "a", "seed": ${seed}, "cache_salt": "s", "priority": -3}`);
    expect(harness.engine.last.request).toMatchObject({
      sampling: { seed: BigInt(seed) },
      cacheSalt: 's',
      priority: -3,
    });
  },
);

test("the server's sampling defaults lie under the request's, and its cap over them", async () => {
  await withHarness({ settings: { sampling: { temperature: 0.6, top_p: 0.9, max_new_tokens: 3 } } }, async (tuned) => {
    await tuned.send('/v1/completions', { prompt: 'a', top_p: 0.5, max_tokens: 9999 });
    expect(tuned.engine.last.request).toMatchObject({ maxTokens: 3, sampling: { temperature: 0.6, topP: 0.5 } });
  });
});

test.each([
  [{ truncate_prompt_tokens: 2 }, [3, 4]],
  [{ truncate_prompt_tokens: 2, truncation_side: 'right' }, [1, 2]],
  [{ truncate_prompt_tokens: -1, max_tokens: 2045, stop_token_ids: [172] }, [2, 3, 4]],
])('%j truncates the prompt', async (body, prompt) => {
  await complete({ prompt: [1, 2, 3, 4], ...body });
  expect(harness.engine.last.request.prompt).toEqual(prompt);
});

test('a prompt and its output may fill the context, and one token more is refused in the words that clients look for', async () => {
  await harness.says('');
  expect((await complete({ prompt: Array(2040).fill(1), max_tokens: 8 })).status).toBe(200);
  const { status, json } = await complete({ prompt: Array(2040).fill(1), max_tokens: 9, stream: true });
  expect([status, json.error]).toEqual([
    400,
    {
      message:
        'prompt is too long: 2049 tokens > 2048 maximum (maximum context length is 2048 tokens; input 2040, output 9)',
      type: 'BadRequestError',
      param: 'input_tokens',
      code: 400,
    },
  ]);
});

test.each<[object, string, RegExp]>([
  [{ prompt: null }, 'prompt', /required/],
  [{ prompt: '' }, 'prompt', /empty/],
  [{ prompt: [] }, 'prompt', /empty/],
  [{ prompt: [[1], []] }, 'prompt', /empty/],
  [{ prompt: 7 }, 'prompt', /string or array/],
  [{ prompt: [1, 'a'] }, 'prompt', /mixes/],
  [{ prompt: [[1], [2, 0.5]] }, 'prompt[1][1]', /integer/],
  [{ prompt: [1024] }, 'prompt', /token id 1024/],
  [{ prompt: [-1] }, 'prompt', /token id -1/],
  [{ prompt: Array(2049).fill('a') }, 'prompt', /limit is 2048/],
  [{ prompt: Array(100).fill('a'), n: 100 }, 'n', /limit is 4096/],
  [{ n: 129 }, 'n', /<= 128/],
  [{ max_tokens: '5' }, 'max_tokens', /integer/],
  [{ max_tokens: 0 }, 'max_tokens', /echo/],
  [{ min_tokens: 17 }, 'min_tokens', /more than max_tokens/],
  [{ temperature: 2.5 }, 'temperature', /<= 2/],
  [{ top_p: 0 }, 'top_p', /> 0/],
  [{ seed: 1e19 }, 'seed', /64-bit/],
  [{ stop: '' }, 'stop', /empty/],
  [{ stop: ['a', ''] }, 'stop[1]', /empty/],
  [{ stop: Array(257).fill('a') }, 'stop', /limit of 256/],
  [{ stop: 'a'.repeat(1025) }, 'stop', /limit is 1024/],
  [{ logprobs: 21 }, 'logprobs', /limit is 20/],
  [{ logprobs: -1 }, 'logprobs', /limit is 20/],
  [{ logit_bias: { a: 1 } }, 'logit_bias', /token ids/],
  [{ logit_bias: { 5000: 1 } }, 'logit_bias', /token id 5000/],
  [{ stream_options: {} }, 'stream_options', /stream/],
  [{ stream: true, prompt_logprobs: 1 }, 'prompt_logprobs', /streamed/],
  [{ cache_salt: '' }, 'cache_salt', /empty/],
  [{ suffix: 'x' }, 'suffix', /not supported/],
  [{ use_beam_search: true }, 'use_beam_search', /not supported/],
  [{ guided_regex: 'a', guided_choice: ['a'] }, 'structured_outputs', /one output format/],
  [{ guided_json: { properties: { a: { multipleOf: 0 } } } }, 'structured_outputs', /multipleOf/],
])('bad request %# is a 400 that names its field, and never reaches the engine', async (body, param, message) => {
  const before = harness.engine.generations.length;
  const { status, json } = await complete(body);
  expect([status, json.error]).toMatchObject([400, { param, message: expect.stringMatching(message), code: 400 }]);
  expect(harness.engine.generations.length).toBe(before);
});

test('unsupported fields that ask for nothing are accepted, and an unknown model is a 404', async () => {
  expect(
    (await complete({ suffix: '', use_beam_search: false, length_penalty: 1, kv_transfer_params: {} })).status,
  ).toBe(200);
  expect((await complete({ model: 'other' })).json.error).toMatchObject({ type: 'NotFoundError', code: 404 });
});
