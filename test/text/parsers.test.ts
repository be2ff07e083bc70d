import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { markersOf, TOOL_FORMATS } from '../../src/text/parsers/formats.js';
import { Scanner } from '../../src/text/parsers/scanner.js';
import type { ReplyShape } from '../../src/text/parsers/shape.js';
import { StopMatcher } from '../../src/text/stop-matcher.js';
import { FORMATS, parse, shapeOf, writeCalls } from '../support/text/calls.js';

const cutAt = (text: string, cuts: readonly number[]): string[] => {
  const characters = [...text];
  const ends = [...cuts.map((cut) => cut % (characters.length + 1)).sort((a, b) => a - b), characters.length];
  return ends.map((end, at) => characters.slice(ends[at - 1] ?? 0, end).join(''));
};

describe.each(FORMATS)('%s', (format) => {
  const shape = shapeOf(format);
  const read = (text: string, cutOff = false, given: ReplyShape = shape) => parse([...text], given, cutOff);

  test('reads reasoning, content and several calls', () => {
    const calls = [
      { name: 'run', arguments: { text: 'a "b"\n\\', count: 10, list: [1, { deep: null }] } },
      { name: 'now', arguments: {} },
    ];
    const reply = read(`I think.</think>Let me look.\n\n${writeCalls(format, calls)}\n`);
    expect(reply).toMatchObject({ reasoning: 'I think.', content: 'Let me look.' });
    expect(reply.calls.map(({ name, json }) => ({ name, arguments: JSON.parse(json) }))).toEqual(calls);
    expect(reply.calls[1]).toMatchObject({ json: '{}', whole: true });
  });

  test.each(['007', '123_456', '10', 'true', '{"a": 1}', '"quoted"', '    indented line\n', '', ' ', '好👋'])(
    'keeps the string %j byte for byte',
    (text) => {
      const { calls } = read(`</think>${writeCalls(format, [{ name: 'run', arguments: { text } }])}`);
      expect(JSON.parse(calls[0]?.json ?? '')).toEqual({ text });
    },
  );

  test('takes a marker inside a value as data', () => {
    for (const marker of [...markersOf(TOOL_FORMATS[format]), '</think>', '```', '}']) {
      const text = `a${marker}b`;
      const reply = read(`</think>${writeCalls(format, [{ name: 'run', arguments: { text, count: 1 } }])}`);
      expect([reply.content, JSON.parse(reply.calls[0]?.json ?? '')]).toEqual(['', { text, count: 1 }]);
    }
  });

  test('a call ends reasoning that was never closed', () => {
    const reply = read(`Hmm${writeCalls(format, [{ name: 'now', arguments: {} }])}`);
    expect(reply).toMatchObject({ reasoning: 'Hmm', content: '', calls: [{ name: 'now', json: '{}' }] });
  });

  test('a call that is cut off anywhere is never valid with less than its arguments, and leaks no marker', () => {
    const whole = [...writeCalls(format, [{ name: 'run', arguments: { text: 'x', count: 12 } }])];
    const opener = whole.join('').indexOf(TOOL_FORMATS[format].callBegin) + TOOL_FORMATS[format].callBegin.length;
    for (let length = opener; length <= whole.length; length++) {
      const { calls, content } = read(`</think>${whole.slice(0, length).join('')}`, true);
      expect(content).toBe('');
      for (const { json, whole: isWhole } of calls) {
        if (isWhole) expect(JSON.parse(json)).toEqual({ text: 'x', count: 12 });
        else expect(() => JSON.parse(json)).toThrow();
      }
    }
  });

  test('a marker that starts no call stays text', () => {
    const text = `Write ${TOOL_FORMATS[format].callBegin} like so,\nthen stop. `;
    expect(read(`</think>${text}`)).toEqual({ reasoning: '', content: text, calls: [] });
  });

  const RUN = writeCalls(format, [{ name: 'run', arguments: { text: 'a `b`' } }]);
  const RAN = [{ name: 'run', json: '{"text": "a `b`"}', whole: true }];
  const EXAMPLE = writeCalls(format, [{ name: 'run', arguments: { text: 'x' } }]);
  const MARKERS = markersOf(TOOL_FORMATS[format]);
  const FENCE = EXAMPLE.includes('```') ? '````' : '```';
  const CODE = [
    ...MARKERS.map((marker) => `Write \`${marker}\`.`),
    `Use ${MARKERS.map((marker) => `\`${marker}\``).join(' and ')}.`,
    `See \`\` x ${MARKERS[0]}run \` ${MARKERS.join('')} \`\`.`,
    `So:\n${FENCE}xml\n${EXAMPLE}\n${FENCE}\nOK.`,
    ...(EXAMPLE.includes('\n') ? [] : [`Like \`${EXAMPLE}\``]),
  ];

  test('markers in code, or in a sentence, are text', () => {
    for (const content of [...CODE, `It has ${MARKERS.join(' and ')} tags.`]) {
      expect(read(`</think>${content}`)).toEqual({ reasoning: '', content, calls: [] });
      expect(read(`</think>${content}\n${RUN}`)).toMatchObject({ content, calls: RAN });
    }
  });

  test('reasoning may mention any marker, and draft a call', () => {
    const halves = [...EXAMPLE].map((_, at) => `Maybe ${EXAMPLE.slice(0, at)} or so.`);
    for (const reasoning of [...CODE, ...halves, `${EXAMPLE} or ${EXAMPLE}`, "A `split('</think>')`, `</think>`."]) {
      expect(read(`${reasoning}</think>Yes.`)).toEqual({ reasoning, content: 'Yes.', calls: [] });
      expect(read(`${reasoning}</think>${RUN}`)).toMatchObject({ reasoning, content: '', calls: RAN });
    }
    expect(read(`${EXAMPLE} or`, true)).toEqual({ reasoning: `${EXAMPLE} or`, content: '', calls: [] });
    expect(read(`So${RUN}\n</think>\n`)).toMatchObject({ reasoning: 'So', content: '', calls: RAN });
  });

  test.each(['A ` sign.', 'Use `x', '`', 'In ``` fences.', '```\nopen', '`a` and `b`', '```\na\n```'])(
    'after %j a marker is structure',
    (text) => {
      expect(read(`${text}</think>Use \`y\`.`)).toEqual({ reasoning: text, content: 'Use `y`.', calls: [] });
      expect(read(`</think>${text}${RUN}`)).toMatchObject({ content: text, calls: RAN });
    },
  );

  test('a long run, or a piece that repeats, is read a bounded number of times', () => {
    const { callBegin } = TOOL_FORMATS[format];
    const [head, tail] = EXAMPLE.split(/(?<!\w)x/) as [string, string];
    const texts = [
      ...[...'\n `a['].flatMap((unit) => [callBegin, head].map((start) => start + unit.repeat(4000) + tail)),
      ...[`\`\`\`${EXAMPLE}`, `${callBegin}{"a": 'x`, head].map((unit) => unit.repeat(150)),
      Array.from({ length: 150 }, (_, at) => `${'`'.repeat(at + 1)} ${callBegin}`).join(''),
    ];
    const { consume } = Scanner.prototype;
    for (const text of texts.flatMap((each) => [each, `</think>${each}`])) {
      let characters = 0;
      Scanner.prototype.consume = function (length) {
        characters += length;
        return consume.call(this, length);
      };
      parse(text.match(/.{1,8}/gs) ?? [], shape, false);
      Scanner.prototype.consume = consume;
      expect(characters, text.slice(0, 80)).toBeLessThan(12 * text.length + 40_000);
    }
    expect(read(`</think>${`\`\`\`${EXAMPLE}`.repeat(150)}`).calls).toHaveLength(150);
  });

  test('only the first call is kept when one is allowed', () => {
    const text = writeCalls(
      format,
      ['a', 'b'].map((name) => ({ name, arguments: {} })),
    );
    const single = { ...shape, calls: shape.calls && { ...shape.calls, several: false } };
    expect(read(text, false, single)).toMatchObject({ content: '', calls: [{ name: 'a' }] });
  });

  test('any text gives the same reply however it is cut, with valid arguments unless a limit ended it', () => {
    const call = writeCalls(format, [{ name: 'run', arguments: { text: '<a> "é"', count: 3 } }]);
    const pieces = [
      ...markersOf(TOOL_FORMATS[format]),
      call,
      '<think>',
      '</think>',
      ...' \n"\\{}[]<:,`\'👋',
      'run',
      '"name"',
    ];
    const part = fc.oneof(
      fc.constantFrom(...pieces),
      fc.nat(call.length).map((end) => call.slice(0, end)),
      fc.nat(call.length).map((start) => call.slice(start)),
    );
    const thinking = fc.constantFrom('open', 'possible', 'closed');
    const property = fc.property(
      fc.array(part),
      fc.array(fc.nat()),
      thinking,
      fc.boolean(),
      (parts, cuts, state, cutOff) => {
        const [text, given] = [parts.join(''), { ...shape, thinking: state }];
        const whole = parse([text], given, cutOff);
        expect(parse(cutAt(text, cuts), given, cutOff)).toEqual(whole);
        expect(parse([...text], given, cutOff)).toEqual(whole);
        for (const { json } of cutOff ? whole.calls.slice(0, -1) : whole.calls)
          expect(JSON.parse(json)).toBeTypeOf('object');
      },
    );
    fc.assert(property, { seed: 5, numRuns: process.env.OCTAVO_TEST_FULL ? 5000 : 250 });
  });
});

test.each([
  ['count', '10', '10'],
  ['count', ' 12345678901234567890.0 ', '12345678901234567890.0'],
  ['count', '007', '"007"'],
  ['flag', 'True', 'true'],
  ['maybe', 'null', 'null'],
  ['maybe', '10', '"10"'],
  ['referred', '10', '"10"'],
  ['listed', '1', '"1"'],
  ['undeclared', '[1]', '[1]'],
  ['undeclared', '123_456', '"123_456"'],
])("GLM reads %s = %j by the tool's schema as %s", (key, value, json) => {
  const text = `<tool_call>run\n<arg_key>${key}</arg_key>\n<arg_value>${value}</arg_value>\n</tool_call>`;
  expect(parse([text], shapeOf('glm45'), false).calls[0]?.json).toBe(`{"${key}": ${json}}`);
});

test('GLM streams a string before it ends, and closes a call that the model ended without its last marker', () => {
  const text = '</think><tool_call>run<arg_key>text</arg_key><arg_value>so far';
  expect(parse([text], shapeOf('glm47'), true).calls[0]?.json).toBe('{"text": "so far');
  expect(parse([`${text}</arg_value>`], shapeOf('glm47'), false).calls[0]).toMatchObject({
    json: '{"text": "so far"}',
    whole: true,
  });
});

describe.each([
  ['glm47', ['<arg_value>', '</arg_value>', '</arg_key>', '</tool_call>']],
  ['glm45', ['<arg_value>', '</arg_value>', '</arg_key>', '</tool_call>']],
  ['deepseek_v32', [' string="true"', '</｜DSML｜parameter>', '</｜DSML｜invoke>']],
  ['qwen3_coder', ['</parameter>\n', '</function>', '<tool_call>', '</tool_call>']],
] as const)('%s', (format, tags) => {
  const calls = [
    { name: 'run', arguments: { text: ' Oslo\n', count: 3, other: 'C' } },
    { name: 'run', arguments: { text: '10' } },
  ];
  const read = (text: string): unknown[] => {
    const reply = parse([...`</think>${text}`], shapeOf(format), false);
    expect([reply.content, reply.calls.every(({ whole }) => whole)], text).toEqual(['', true]);
    return reply.calls.map(({ name, json }) => ({ name, arguments: JSON.parse(json) }));
  };

  test.each(tags)('calls that lack any one %j mean what they would with it', (tag) => {
    const whole = writeCalls(format, calls);
    expect(whole).toContain(tag);
    for (let at = whole.indexOf(tag); at >= 0; at = whole.indexOf(tag, at + 1)) {
      const text = whole.slice(0, at) + whole.slice(at + tag.length);
      expect(read(text), text).toEqual(calls);
    }
  });

  test("a value may hold another format's calls, and an argument of its own", () => {
    const own = writeCalls(format, [{ name: 'f', arguments: { k: 'v' } }]).replace(
      /\n?<\/(tool_call|function|｜DSML｜invoke)>.*/s,
      '',
    );
    for (const text of [writeCalls('hermes', calls), `${own} and so on`]) {
      const given = [{ name: 'run', arguments: { text, count: 1 } }];
      expect(read(writeCalls(format, given))).toEqual(given);
    }
  });
});

test('Qwen3-Coder takes one newline from each end of a value, and needs none', () => {
  const text = '</think><function=run><parameter=text>\n\na\n\n</parameter><parameter=flag>True</parameter></function>';
  expect(parse([...text], shapeOf('qwen3_xml'), false).calls[0]?.json).toBe('{"text": "\\na\\n", "flag": true}');
});

describe.each(['deepseek_v3', 'deepseek_v31', 'kimi_k2', 'hermes'] as const)('%s', (format) => {
  const argumentsAfter = (json: string): string[] => {
    const text = writeCalls(format, [{ name: 'run', arguments: {} }]).replace('{}', () => json);
    return parse([...`</think>${text}`], shapeOf(format), false).calls.map((call) => call.json);
  };

  test.each([
    ['{"a": 1,}', { a: 1 }],
    ['{"a": [1, 2,], "b": {"c": 1}', { a: [1, 2], b: { c: 1 } }],
    ["{'a': 'it\\'s \"x\"', b: True}", { a: 'it\'s "x"', b: true }],
    ['{"a": "x\ny\t\\d"}', { a: 'x\ny\t\\d' }],
    ['{"a": "say "hi" now"}', { a: 'say "hi" now' }],
    ['{"a": Oslo, "b": 007}', { a: 'Oslo', b: '007' }],
    ['{"a": "x" "b" 2}', { a: 'x', b: 2 }],
    ['{"a":}', { a: null }],
  ])('mends %j', (json, value) => {
    expect(argumentsAfter(json).map((text) => JSON.parse(text))).toEqual([value]);
  });

  test('valid JSON passes as it was written', () => {
    const value = fc.dictionary(fc.string(), fc.jsonValue({ stringUnit: 'binary' }));
    const property = fc.property(value, fc.constantFrom('', ' ', '\t'), (object, indent) => {
      const json = JSON.stringify(object, null, indent);
      expect(argumentsAfter(json)).toEqual([json]);
    });
    fc.assert(property, { seed: 7, numRuns: 60 });
  });
});

test("Kimi's id is returned unchanged, under either spelling of the section", () => {
  const call = '<|tool_call_begin|>functions.a.b:7<|tool_call_argument_begin|>{}<|tool_call_end|>';
  const reply = parse([`<|tool_call_section_begin|>${call}<|tool_call_section_end|>`], shapeOf('kimi_k2'), false);
  expect(reply).toMatchObject({ content: '', calls: [{ id: 'functions.a.b:7', name: 'a.b' }] });
});

test.each([
  ['{"arguments": {"a": 1}, "name": "run"}', '{"a": 1}'],
  ['{"name": "run", "arguments": "{\\"a\\": 1}"}', '{"a": 1}'],
  ['{"name":"run"}', '{}'],
  ['{"name": "run", "id": 5, "arguments": null}', '{}'],
])('Hermes reads %s', (body, json) => {
  const reply = parse([`<tool_call>${body}</tool_call>`], shapeOf('hermes'), false);
  expect(reply).toMatchObject({ content: '', calls: [{ name: 'run', json, whole: true }] });
});

test.each<[ReplyShape['thinking'], string, string, string]>([
  ['open', 'a</think>b</think>', 'a', 'b</think>'],
  ['open', '<think>a', 'a', ''],
  ['possible', '\n<think>a</think>b', 'a', 'b'],
  ['possible', ' b <think>', '', ' b <think>'],
  ['closed', '<think>a</think>', '', '<think>a</think>'],
])('with thinking %s, %j splits', (thinking, text, reasoning, content) => {
  expect(parse([...text], { thinking }, false)).toEqual({ reasoning, content, calls: [] });
});

test('stop strings end the text at the first one to be complete, however it is cut', () => {
  const word = (maxLength: number) => fc.string({ unit: fc.constantFrom(...'ab👋'), minLength: 1, maxLength });
  const property = fc.property(
    word(20),
    fc.array(word(6), { maxLength: 5 }),
    fc.array(fc.nat()),
    (text, stops, cuts) => {
      const prefixes = [...text].map((_, at, all) => all.slice(0, at + 1).join(''));
      const expected = prefixes.find((prefix) => stops.some((stop) => prefix.endsWith(stop))) ?? text;
      const longest = Math.max(0, ...stops.filter((stop) => expected.endsWith(stop)).map(({ length }) => length));
      for (const keepStop of [true, false]) {
        const matcher = new StopMatcher(stops, keepStop);
        const pieces = cutAt(text, cuts).map((piece) => (matcher.matched ? '' : matcher.push(piece, true)));
        expect(pieces.join('') + matcher.flush()).toBe(expected.slice(0, expected.length - (keepStop ? 0 : longest)));
      }
    },
  );
  fc.assert(property, { seed: 6, numRuns: 500 });
});

test('a stop string counts only if it ends while armed, and the choices that share a list do not meet', () => {
  const stops = Array.from({ length: 256 }, (_, at) => `${'a'.repeat(500)}b${at};${'a'.repeat(500)}`).concat('ab7');
  const [first, second] = [new StopMatcher(stops, false), new StopMatcher(stops, false)];
  expect(first.push('a'.repeat(600), true)).toBe('a'.repeat(100));
  expect(second.push('xab7', false) + second.push('y', true)).toBe('xab7y');
  expect(first.push(`b25;${'a'.repeat(502)}`, true)).toBe('');
  expect([first.matched, first.dropped, second.matched]).toEqual([stops[25], 1006, undefined]);
});
