import { expect, test } from 'vitest';
import { parseJson } from '../../src/text/json/parse.js';
import type { JsonObject } from '../../src/text/json/spelling.js';
import { detectToolFormat } from '../../src/text/parsers/formats.js';
import { ChatTemplate, type RenderedPrompt } from '../../src/text/template/chat-template.js';
import type { Conversation, Message } from '../../src/text/template/conversation.js';
import { compileTemplate } from '../../src/text/template/interpreter.js';
import { FORMATS, writeCalls } from '../support/text/calls.js';
import { DEEPSEEK_V3_TEMPLATE, DEMO_TEMPLATE } from '../support/text/demo.js';

const user = (text: string): Message => ({ role: 'user', content: [text] });
const calling = (id: string, json: string): Message => ({
  role: 'assistant',
  content: [],
  calls: [{ id, name: 'f', arguments: json }],
});

function render(source: string, conversation: Partial<Conversation>): RenderedPrompt {
  const template = new ChatTemplate(source, { bosToken: '<s>', eosToken: '</s>' });
  return template.render({ messages: [user('Hi')], tools: [], ending: 'reply', variables: {}, ...conversation });
}

test.each([
  ['{{ x | tojson }}', '{"b": 1.0, "1": ["é", 9007199254740993]}'],
  [
    '{{ x | tojson(ensure_ascii=True, separators=(",", ":"), sort_keys=True) }}',
    '{"1":["\\u00e9",9007199254740993],"b":1.0}',
  ],
  ['{{ x["1"] | tojson(indent=1) }}', '[\n "é",\n 9007199254740993\n]'],
  ['{% for k in x %}{{ k }}{% endfor %}{{ x.b }}{{ (x.b + 1) | tojson }}', 'b11.02.0'],
  ['{% set l = [1] %}{% set _ = l.append(2) %}{{ l.pop(0) }}{{ l | length }}{{ l.pop() }}', '112'],
  ['{{ ("[1.0]" | from_json) | tojson }}{{ range(5, 0, -2) | tojson }}', '[1.0][5, 3, 1]'],
  ['{% if true %}\r\na{% endif %}\r\nb', 'ab'],
])('%s renders as in Python', (source, expected) => {
  const x = parseJson('{"b": 1.0, "1": ["é", 9007199254740993]}');
  expect(compileTemplate(source)({ x })).toBe(expected);
});

test('a template cannot reach JavaScript, and its ranges are bounded', () => {
  for (const name of [
    'process',
    'require',
    'globalThis',
    'x.constructor',
    'x.__proto__',
    '"".constructor',
    'range.constructor',
  ]) {
    expect(compileTemplate(`{{ ${name} is defined }}`)({ x: {} }), name).toMatch(/^false$/i);
  }
  expect(() => compileTemplate('{{ range(10000000000) }}')({})).toThrow(/limit of 100000/);
});

test("users' text is never read as template, and variables cannot replace the messages", () => {
  const { text } = render(DEMO_TEMPLATE, { messages: [user('{{ 1 + 1 }}')], variables: { messages: [], range: 1 } });
  expect(text).toBe('[gMASK]<sop><|user|>{{ 1 + 1 }}<|assistant|><think>');
});

test('failures name their cause', () => {
  expect(() => render('{% if %}', {})).toThrow(/does not parse/);
  expect(() => render('{{ raise_exception("roles must alternate") }}', {})).toThrow(/failed: roles must alternate/);
});

test.each([
  ['{"a": "x', '{"a": "x"}'],
  ['{"a": 1.0, "b": [1, {"c": "\\u00', '{"a": 1.0, "b": [1, {"c": "\\\\u00"}]}'],
  ['{"a": 1, "b', '{"a": 1, "b": null}'],
  ['{', '{}'],
  ['', '{}'],
  ['"{\\"a\\": 1}"', '{"a": 1}'],
  ['[1]', '{"arguments": [1]}'],
  ['ls -l', '{"arguments": "ls -l"}'],
])('an earlier call with the arguments %j is shown as %s', (given, shown) => {
  const source = '{{ messages[0].tool_calls[0].function.arguments | tojson }}';
  expect(render(source, { messages: [calling('a', given)] }).text).toBe(shown);
});

// A word is an assistant's turn with a call for each letter, a user's turn (u), or the result of one call (=a).
test.each([
  ['abc =c =a =b', 'abc =a =b =c'],
  ['ab =b =a ab =b =a', 'ab =a =b ab =a =b'],
  ['aba =a =b =a', 'aba =a =b =a'],
  ['ab =b u =a', 'ab =a u =b'],
  ['a b =b =a', 'a b =a =b'],
  ['abc =b', 'abc [ =b'],
  ['ab =b =x =y', 'ab =x =b =y'],
  ['a u b =b', 'a u b =b'],
  ['=b =a', '=b =a'],
])('the results of %j take the order of their calls', (given, shown) => {
  const messages = given.split(' ').map((word): Message => {
    if (word.startsWith('=')) return { role: 'tool', callId: word.slice(1), content: [word] };
    const calls = [...word].map((id) => ({ id, name: 'f', arguments: '' }));
    return word === 'u' ? user(word) : { role: 'assistant', content: [word], calls };
  });
  const { text } = render('{{ messages | map(attribute="content") | join(" ") }}', { messages });
  expect(text.replace(/No result.*\]/, '')).toBe(shown);
});

test('a template that fails after the first tool call is known at once', () => {
  const failureOf = (source: string) => new ChatTemplate(source, { bosToken: '', eosToken: '' }).toolFailure();
  expect([DEMO_TEMPLATE, DEEPSEEK_V3_TEMPLATE].map(failureOf)).toEqual([undefined, undefined]);
  expect(failureOf('{% for m in messages if m.tool_calls %}{{ m | novel }}{% endfor %}')).toMatch(/filter novel/);
});

test.each(FORMATS)('a template that writes %s calls is known by them', (format) => {
  expect(detectToolFormat(writeCalls(format, [{ name: 'f', arguments: { a: 1 } }]))).toBe(format.replace('45', '47'));
});

test("DeepSeek V3's own template gets null content, arguments as text, and a section for its tools", () => {
  const parameters = parseJson('{"type": "object", "maximum": 1.0}') as JsonObject;
  const messages = [{ ...user('Be brief.'), role: 'system' as const }, user('Hi'), calling('a', '{"a":1}')];
  const { text, thinking } = render(DEEPSEEK_V3_TEMPLATE, {
    messages,
    tools: [{ name: 'f', parameters }],
  });
  expect(text).toMatch(
    /^<s>Be brief\.\n\n## Tools\n.*### f\n.*Parameters: \{"type": "object", "maximum": 1\.0\}.*<｜User｜>Hi/s,
  );
  expect(text).toContain('<｜tool▁sep｜>f\n```json\n{"a":1}\n```');
  expect(thinking).toBe('closed');
});

test("foreign call ids take Kimi's form, counted over the conversation", () => {
  const source =
    '{% for m in messages %}{% for c in m.tool_calls or [] %}<|tool_call_begin|>{{ c.id }}{% endfor %}{{ m.tool_call_id }} {% endfor %}';
  const answer = (callId: string): Message => ({ role: 'tool', content: [], callId });
  const messages = ['x', 'functions.f:9', 'x'].flatMap((id) => [calling(id, ''), answer(id)]);
  expect(render(source, { messages }).text.match(/\d/g)?.join('')).toBe('009922');
});

test.each<[string, Partial<Conversation>, string, RenderedPrompt['thinking']]>([
  ['thinking on', {}, '<think>', 'open'],
  ['thinking off', { messages: [user('<think>')], variables: { enable_thinking: false } }, '</think>', 'closed'],
  [
    'an open answer',
    { messages: [{ role: 'assistant', content: ['It is '] }], ending: 'continue' },
    '</think>It is ',
    'closed',
  ],
  [
    'open reasoning',
    { messages: [{ role: 'assistant', content: ['<think>So'] }], ending: 'continue' },
    '<think>So',
    'open',
  ],
])("the prompt's tail sets the starting state: %s", (_, conversation, tail, thinking) => {
  const prompt = render(DEMO_TEMPLATE, conversation);
  expect([prompt.text.split('<|assistant|>').at(-1), prompt.thinking]).toEqual([tail, thinking]);
});

test("the values in all calls' arguments count against one limit", () => {
  const call = calling('a', `{"a": [${'0,'.repeat(200_000)}0]}`);
  expect(() => render('', { messages: [call, call, call] })).toThrow(/limit of 524288 JSON values/);
});

// Written to have the constructs of GLM-5.3-Flash's template, which no other GLM's has.
const ALWAYS_THINKING = `{%- set effort = reasoning_effort if reasoning_effort is defined and reasoning_effort in ['low', 'high'] else 'max' -%}
<|system|>Reasoning Effort: {{ effort | capitalize }}
{%- if tools %}{% macro unused(x) %}{% endmacro %}{% endif -%}
{%- macro result(m) %}<tool_response>{{ m.content.0.output if is_list(m) else m.content }}</tool_response>{% endmacro -%}
{%- macro is_list(m) %}{% if m.content is iterable and m.content is not string and m.content.0.output is defined %}1{% endif %}{% endmacro -%}
{%- for m in messages -%}
{%- if m.role == 'user' %}<|user|>{{ m.content }}
{%- elif m.role == 'assistant' %}<|assistant|><think>{{ m.reasoning_content if not clear_thinking }}</think>{{ m.content }}
{%- for call in m.tool_calls %}<tool_call>{{ call.function.name }}{% for k, v in call.function.arguments.items() %}<arg_key>{{ k }}</arg_key><arg_value>{{ v }}</arg_value>{% endfor %}</tool_call>{% endfor -%}
{%- elif messages[loop.index0 - 1].role != 'tool' %}<|observation|>
{%- for at in range(loop.index0, messages | length) %}{% if messages[at].role != 'tool' %}{% break %}{% endif %}{{ result(messages[at]) }}{% endfor -%}
{%- endif -%}
{%- endfor -%}
{%- if add_generation_prompt %}<|assistant|><think>{% endif %}`;

test.each([
  [{}, 'Max'],
  [{ reasoning_effort: 'low' }, 'Low'],
  [{ reasoning_effort: 'none', enable_thinking: false }, 'Max'],
])('under a template that always thinks, %j leaves the reasoning open', (variables, effort) => {
  const messages: Message[] = [user('Hi'), calling('a', '{"x": "y"}'), { role: 'tool', content: ['1'], callId: 'a' }];
  const { text, thinking } = render(ALWAYS_THINKING, { messages, variables });
  expect(text).toBe(
    `<|system|>Reasoning Effort: ${effort}<|user|>Hi<|assistant|><think></think><tool_call>f<arg_key>x</arg_key><arg_value>y</arg_value></tool_call>` +
      '<|observation|><tool_response>1</tool_response><|assistant|><think>',
  );
  expect(thinking).toBe('open');
  expect(detectToolFormat(ALWAYS_THINKING)).toBe(detectToolFormat(DEMO_TEMPLATE));
});
