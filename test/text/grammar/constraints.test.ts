import { beforeAll, expect, test, vi } from 'vitest';
import createFactory, { type ConstraintSettings } from '../../src/text/grammar/constraints.js';
import { ANY_OBJECT, type ConstraintDescription, either, type Grammar } from '../../src/text/grammar/grammar.js';
import { GrammarPool } from '../../src/text/grammar/pool.js';
import { callsGrammar, openersOf, TOOL_FORMATS } from '../../src/text/parsers/formats.js';
import { Tokenizer } from '../../src/text/tokenizer.js';
import { Vocabulary } from '../../src/text/vocabulary.js';
import { type Call, FORMATS, RUN_PARAMETERS, writeCalls } from './calls.js';
import { DEMO_VOCABULARY } from './demo.js';

const EOS = 1000;
const tokenizer = new Tokenizer(new Vocabulary(DEMO_VOCABULARY));
const factory = createFactory({ vocabulary: DEMO_VOCABULARY, compileSeconds: 600 } satisfies ConstraintSettings);
const schema = (value: object): Grammar => ({ kind: 'schema', source: JSON.stringify(value) });
const allows = (mask: Int32Array, token: number): boolean => (((mask[token >> 5] as number) >> (token & 31)) & 1) === 1;

/** Whether a model could write `text` and then end. */
async function permits(given: Partial<ConstraintDescription>, text: string): Promise<boolean> {
  const constraint = await factory({ thinking: 'closed', openers: [], ...given });
  const mask = new Int32Array(32);
  try {
    for (const token of [...(await tokenizer.encode(text)), EOS]) {
      if (constraint.fillMask(mask) && !allows(mask, token)) return false;
      await constraint.accept(token);
    }
    return true;
  } finally {
    constraint.dispose();
  }
}

beforeAll(() => permits({ grammar: ANY_OBJECT }, '{}'));

const PERSON = {
  type: 'object',
  properties: { root: { type: 'string' }, âge: { type: 'integer' } },
  required: ['root'],
};
const TAG = {
  type: 'structural_tag',
  format: {
    type: 'triggered_tags',
    triggers: ['<f'],
    tags: [
      { type: 'tag', begin: '<f>', content: { type: 'json_schema', json_schema: { type: 'integer' } }, end: '</f>' },
    ],
  },
};

test.each<[Grammar, string[], string[]]>([
  [ANY_OBJECT, ['{}', '{"a": [1, {"b": null}]}'], ['[]', '{"a": 1', '{}x']],
  [
    schema(PERSON),
    ['{"root": "é👋\\n"}', '{"root": "", "âge": -3}'],
    ['{}', '{"root": 1}', '{"root": "<sop>"}', '{"root": "a", "b": 1}'],
  ],
  [schema({ enum: ['好', 'a"b', 2] }), ['"好"', '"a\\"b"', '2'], ['"a"']],
  [{ kind: 'regex', source: '[é-ü]\\d{2}好👋' }, ['é12好👋'], ['e12好👋', 'é1好👋']],
  [{ kind: 'regex', source: '[a一-龥]{2}[^好].' }, ['好a你👋', '一龥a好'], ['ee你a', 'のa你a', 'aa好a', 'aa你']],
  [schema({ type: 'string', pattern: '^[а-я]+$' }), ['"мир"'], ['"mir"', '"Мир"']],
  [either(['yes', 'yes "sir"\\', '是']), ['yes', 'yes "sir"\\', '是'], ['', 'ye', 'yes ']],
  [{ kind: 'ebnf', source: 'root ::= "root" item+\nitem ::= [item]' }, ['rootme'], ['root']],
  [{ kind: 'structuralTag', source: JSON.stringify(TAG) }, ['any <f>12</f> text'], ['<f>x</f>']],
])('grammar %# allows exactly its texts', async (grammar, good, bad) => {
  for (const text of good) expect(await permits({ grammar }, text), text).toBe(true);
  for (const text of bad) expect(await permits({ grammar }, text), text).toBe(false);
});

test.each(FORMATS)("the %s grammar allows the model's own way of calling, within the tools' schemas", async (name) => {
  const format = TOOL_FORMATS[name];
  const tools = [{ name: 'run', parameters: RUN_PARAMETERS }, { name: 'now' }];
  const allowed = (calls: Call[], several = true, before = '</think>'): Promise<boolean> =>
    permits(
      { grammar: callsGrammar(format, tools, several), thinking: 'open', openers: openersOf(format) },
      before + writeCalls(name, calls),
    );
  const run = { name: 'run', arguments: { text: ' <a> "é"\n', count: 7, maybe: null, referred: 'x', listed: '2' } };
  const now = { name: 'now', arguments: {} };
  expect(await allowed([run, now])).toBe(true);
  expect(await allowed([now], false, 'no closing tag')).toBe(true);
  expect(await allowed([now, now], false)).toBe(false);
  expect(await allowed([])).toBe(false);
  expect(await allowed([{ name: 'other', arguments: {} }], true, 'no closing tag')).toBe(false);
  for (const wrong of [{}, { text: 'a', count: 'x' }, { text: 'a', listed: '3' }, { text: 'a', other: 1 }]) {
    expect(await allowed([{ name: 'run', arguments: wrong }]), JSON.stringify(wrong)).toBe(false);
  }
});

test.each<[ConstraintDescription['thinking'], string, boolean]>([
  ['open', 'Anything goes.</think>yes', true],
  ['open', 'Anything goes.</think>no', false],
  ['open', 'It never answers.', false],
  ['possible', '<think>Hmm</think>yes', true],
  ['possible', 'yes', true],
  ['possible', 'no', false],
  ['closed', '<think></think>yes', false],
])('with thinking %s, the grammar binds after it: %j', async (thinking, text, expected) => {
  expect(await permits({ grammar: either(['yes']), thinking }, text)).toBe(expected);
});

test('a budget forces the end of the reasoning, and nothing else', async () => {
  const budget = { tokens: 2, closing: [1008] };
  expect(await permits({ thinking: 'open', budget }, '1,</think>2,3')).toBe(true);
  expect(await permits({ thinking: 'open', budget }, '1,2</think>')).toBe(false);
  expect(await permits({ thinking: 'possible', budget }, '\n<think>1,2')).toBe(false);
  expect(await permits({ thinking: 'possible', budget }, '1,2,3')).toBe(true);
});

test('a bad grammar is refused with its reason, and the next one works', async () => {
  await expect(permits({ grammar: schema({ type: 'foo' }) }, '')).rejects.toThrow(
    /cannot be enforced: Unsupported type "foo"/,
  );
  await expect(permits({ grammar: { kind: 'regex', source: '(?=a)' } }, '')).rejects.toThrow(/Lookahead/);
  await expect(permits({ grammar: { kind: 'ebnf', source: 'root ::= missing' } }, '')).rejects.toThrow(/missing/);
  expect(await permits({ grammar: either(['ok']) }, 'ok')).toBe(true);
});

test('a compilation past its deadline is refused, and a matcher on the same thread carries on', async () => {
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
  try {
    const pool = new GrammarPool(DEMO_VOCABULARY, 5, 1);
    const [a, b] = [64, 65];
    const bystander = pool.matcher(either(['ab']));
    await bystander.advance([]);
    const late = pool.matcher(schema(PERSON)).advance([]);
    const next = bystander.advance([a]);
    vi.advanceTimersByTime(5000);
    await expect(late).rejects.toThrow(/limit of 5 seconds/);
    const mask = (await next) as Int32Array;
    expect([allows(mask, a), allows(mask, b)]).toEqual([false, true]);
  } finally {
    vi.useRealTimers();
  }
});
