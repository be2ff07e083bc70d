import { Worker } from 'node:worker_threads';
import { expect, test, vi } from 'vitest';
import { Compiler } from '../../../src/text/grammar/compiler.js';
import { ANY_OBJECT, either, type Grammar } from '../../../src/text/grammar/grammar.js';
import { Llguidance, Trap } from '../../../src/text/grammar/llguidance.js';
import createFactory, { type ConstraintSettings } from '../../../src/text/matching/constraints.js';
import { FairQueue } from '../../../src/text/matching/fair-queue.js';
import { hasBit, type Mask } from '../../../src/text/matching/mask.js';
import { GrammarPool, type Matcher } from '../../../src/text/matching/pool.js';
import { callsGrammar, TOOL_FORMATS, textWithCallsGrammar } from '../../../src/text/parsers/formats.js';
import type { ReplyShape } from '../../../src/text/parsers/shape.js';
import { Tokenizer } from '../../../src/text/tokenizer.js';
import { Vocabulary } from '../../../src/text/vocabulary.js';
import { type Call, FORMATS, RUN_PARAMETERS, shapeOf, writeCalls } from '../../support/text/calls.js';
import { DEMO_VOCABULARY } from '../../support/text/demo.js';
import { bytesOf, EOS, larkOf, matchers, permitted, schema } from './walk.js';

const tokenizer = new Tokenizer(new Vocabulary(DEMO_VOCABULARY));
const factory = createFactory({ vocabulary: DEMO_VOCABULARY, compileSeconds: 600 } satisfies ConstraintSettings);
const STAYS = new AbortController().signal;
const regex = (source: string): Grammar => ({ kind: 'regex', source });

/** Whether a model could write `text` and then end. */
async function permits(
  { grammar, ...shape }: Partial<ReplyShape> & { grammar?: Grammar },
  text: string,
  end = EOS,
): Promise<boolean> {
  const constraint = await factory({ grammar, shape: { thinking: 'closed', ...shape }, closing: [1008] }, STAYS);
  const mask = new Int32Array(32);
  try {
    for (const token of [...(await tokenizer.encode(text)), end]) {
      if (constraint.fillMask(mask) && !hasBit(mask, token)) return false;
      await constraint.accept(token);
    }
    return true;
  } finally {
    constraint.dispose();
  }
}

test('every end token may end a text that is whole, and no other control token is allowed', async () => {
  for (const end of DEMO_VOCABULARY.endTokens) {
    expect([
      await permits({ grammar: ANY_OBJECT }, '{}', end),
      await permits({ grammar: ANY_OBJECT }, '{', end),
    ]).toEqual([true, false]);
  }
  expect(await permits({ grammar: ANY_OBJECT }, '{"<sop>": 1}')).toBe(false);
});

const TOOLS = new Map([
  ['run', schema(RUN_PARAMETERS)],
  ['now', schema({ properties: {} })],
]);
const RUN = { name: 'run', arguments: { text: ' <a> "é"\n', count: 7, maybe: null, referred: 'x', listed: '2' } };
const NOW = { name: 'now', arguments: {} };
const WRONG = [{}, { text: 'a', count: 'x' }, { text: 'a', listed: '3' }, { text: 'a', other: 1 }];

test.each(FORMATS)("the %s grammar allows the model's own way of calling, within the tools' schemas", async (name) => {
  const format = TOOL_FORMATS[name];
  const allowed = (calls: Call[], several = true, before = '</think>'): Promise<boolean> =>
    permits(
      { grammar: callsGrammar(format, TOOLS, several), ...shapeOf(name), isBound: true },
      before + writeCalls(name, calls),
    );
  expect(await allowed([RUN, NOW])).toBe(true);
  expect(await allowed([RUN, NOW], true, 'no closing tag')).toBe(true);
  expect(await allowed([NOW, NOW], false)).toBe(false);
  expect(await allowed([])).toBe(false);
  expect(await allowed([{ name: 'other', arguments: {} }], true, 'no closing tag')).toBe(false);
  for (const wrong of WRONG)
    expect(await allowed([{ name: 'run', arguments: wrong }]), JSON.stringify(wrong)).toBe(false);
});

test.each(FORMATS)('beside a strict tool, %s text is free, and so are the arguments of other tools', (name) => {
  const grammar = textWithCallsGrammar(TOOL_FORMATS[name], new Map([...TOOLS, ['ru', ANY_OBJECT]]));
  const free = { name: 'ru', arguments: { z: [1], 'a b': '<' } };
  const good = ['', 'a < b <tool', `I will.\n${writeCalls(name, [RUN, free, NOW])} Done.`];
  const bad = WRONG.map((wrong) => `Now ${writeCalls(name, [free, { name: 'run', arguments: wrong }])}`);
  expect(permitted(grammar, [...good, ...bad])).toEqual(good);
});

test.each(FORMATS)('beside a strict tool, a %s marker in code starts no call, and one after code does', (name) => {
  const format = TOOL_FORMATS[name];
  const marker = format.callBegin;
  const [right = '', wrong = ''] = [RUN, { ...RUN, arguments: {} }].map((call) => writeCalls(name, [call]));
  const code = [
    `\`${marker}\``,
    `<\`a ${marker} b\`.`,
    `\`\` \`${marker}\` \`\``,
    `\`\`\`\n${marker}\n\`\`\``,
    'a ` b\n',
    '`\n',
  ];
  const good = [...code, ...code.map((text) => text + right), '`', '``a`', '```', '```\na``', '````\na\n````'];
  expect(permitted(textWithCallsGrammar(format, TOOLS), [...good, ...code.map((text) => text + wrong)])).toEqual(good);
});

test.each(FORMATS)('under any grammar, reasoning may mention the markers of %s', async (name) => {
  const format = TOOL_FORMATS[name];
  const thought = `I write ${format.callBegin} or \`${format.callBegin}\`, after \`</think>\`. A \` b.</think>`;
  for (const isBound of [true, false]) {
    const given = {
      ...shapeOf(name),
      isBound,
      grammar: isBound ? callsGrammar(format, TOOLS, true) : textWithCallsGrammar(format, TOOLS),
    };
    expect(await permits(given, `${thought}\n${writeCalls(name, [RUN])}`)).toBe(true);
    expect(await permits(given, `${thought}\n${writeCalls(name, [{ ...RUN, arguments: {} }])}`)).toBe(false);
  }
});

const STRING = { type: 'string' };
const only = (properties: object): object => ({ properties, required: Object.keys(properties) });

test.each<[object, object[], object[]]>([
  [
    { oneOf: [only({ city: STRING }), only({ code: { type: 'integer' } })] },
    [{ city: 'a' }, { code: 1 }],
    [{}, { code: 'a' }],
  ],
  [{ additionalProperties: STRING, minProperties: 1 }, [{ a: '', b: '1' }], [{}]],
  [only({ a: { type: 'integer' }, b: { $ref: '#/properties/a' } }), [{ a: 1, b: 2 }], [{ a: 1, b: 'x' }]],
  [only({ a: { ...STRING, pattern: 'b', maxLength: 4 } }), [{ a: '<b>' }, { a: 'abc' }], [{ a: 'a' }, { a: 'abcde' }]],
  [only({ a: { ...STRING, minLength: 2 } }), [{ a: '<a' }, { a: 'ab</arg>' }], [{ a: '<' }, { a: 'a' }]],
  [only({ a: { ...STRING, minLength: 6, nullable: true } }), [{ a: null }, { a: 'nullary' }], [{ a: 'nul' }]],
  [only({ a: { type: ['string', 'array'], maxLength: 2 } }), [{ a: [1, 2] }, { a: 'ab' }], [{ a: 'abc' }]],
  [only({ a: { ...STRING, format: 'date' } }), [{ a: '2024-01-31' }], [{ a: '2024-04-31' }]],
])('arguments between markers follow %j', (parameters, good, bad) => {
  for (const name of ['glm47', 'qwen3_coder'] as const) {
    const grammar = callsGrammar(TOOL_FORMATS[name], new Map([['run', schema(parameters)]]), false);
    const texts = [...good, ...bad].map((given) => writeCalls(name, [{ name: 'run', arguments: { ...given } }]));
    expect(permitted(grammar, texts)).toEqual(texts.slice(0, good.length));
  }
});

test.each([
  ['no value fits', only({ a: false })],
  ['is too much for llguidance', only({ a: { pattern: '^a{1,4294967296}$' } })],
  ['makes no sense', only({ a: { type: 'dict', $ref: '#/nowhere' } })],
])('a tool whose schema %s leaves the others bound', (_, odd) => {
  const grammar = callsGrammar(TOOL_FORMATS.hermes, new Map([...TOOLS, ['odd', schema(odd)]]), true);
  const texts = [RUN, { name: 'odd', arguments: { a: 1 } }, { ...RUN, arguments: {} }].map((call) =>
    writeCalls('hermes', [call]),
  );
  expect(permitted(grammar, texts)).toEqual(texts.slice(0, 2));
});

test.each<[ReplyShape['thinking'], string, boolean]>([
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

test('the reasoning may end the turn only if the grammar asks for no answer', async () => {
  expect(await permits({ grammar: textWithCallsGrammar(TOOL_FORMATS.glm47, TOOLS), thinking: 'open' }, 'Hmm')).toBe(
    true,
  );
});

test('a budget forces the end of the reasoning, and nothing else', async () => {
  const budget = 2;
  expect(await permits({ thinking: 'open', budget }, '1,</think>2,3')).toBe(true);
  expect(await permits({ thinking: 'open', budget }, '1,2</think>')).toBe(false);
  expect(await permits({ thinking: 'possible', budget }, '\n<think>1,2')).toBe(false);
  expect(await permits({ thinking: 'possible', budget }, '1,2,3')).toBe(true);
});

test('a budget counts through mentions and drafts, and its tag ends the reasoning even in code', async () => {
  for (const thought of ['A `</think>` or <tool_call> b', writeCalls('glm47', [RUN]), 'Use `x']) {
    const given = { ...shapeOf('glm47'), budget: (await tokenizer.encode(thought)).length };
    expect([await permits(given, `${thought}</think>\` b`), await permits(given, `${thought} b`)]).toEqual([
      true,
      false,
    ]);
    expect(await permits({ ...given, grammar: either(['yes']) }, `${thought}</think>yes`)).toBe(true);
  }
});

test('a bad grammar is refused with its reason, and the next one works', async () => {
  await expect(permits({ grammar: regex('(') }, '')).rejects.toThrow(/cannot be enforced: the regex is not valid/);
  expect(await permits({ grammar: either(['ok']) }, 'ok')).toBe(true);
});

test('drafts get the masks that they would have as tokens, and leave the matcher where it was, as a rebuild does', () => {
  const tokens = bytesOf('{"text": "é", "count": 12}');
  matchers.open(1, larkOf(schema(RUN_PARAMETERS)));
  const masks: Mask[] = [];
  for (const token of tokens) {
    masks.push(matchers.mask(1));
    matchers.advance(1, [token]);
  }
  masks.push(matchers.mask(1));
  matchers.close(1);
  matchers.open(1, larkOf(schema(RUN_PARAMETERS)));
  for (const [at, token] of tokens.entries()) {
    const drafts = tokens.slice(at, at + 3);
    expect(matchers.lookAhead(1, [...drafts, at % 2 ? EOS : 1002, token])).toEqual(masks.slice(at + 1, at + 4));
    if (at % 5 === 0) matchers.shed();
    expect(matchers.mask(1)).toEqual(masks[at]);
    matchers.advance(1, [token]);
  }
  matchers.advance(1, [EOS]);
  expect(matchers.mask(1)).toBeUndefined();
});

test("a long string of bounded length outlasts the lexer's limit on states", () => {
  const text = `"${'a'.repeat(30_000)}"`;
  expect(permitted(schema({ ...STRING, maxLength: 30_000 }), [text])).toHaveLength(1);
});

/** llguidance's limits miss this intersection: reading it takes minutes. */
const ENDLESS = regex('(?=(.*a.{9})*$)(?=(.*[b-z].{11})*$)(?!.*e.{40}$).{0,900}');
const ENDLESS_LARK = 'start: T\nT: /.{0,900}/ & /(.*a.{9})*/ & /(.*[b-z].{11})*/ & ~/.*e.{40}/';

test('a compilation past its deadline is refused', async () => {
  await expect(new Compiler(1).compile(ENDLESS, STAYS)).rejects.toThrow(/limit of 1 seconds/);
});

test('an endless compilation holds up no other, and ends when its requests leave', async () => {
  const compiler = new Compiler(600);
  const clients = [new AbortController(), new AbortController()];
  const slow = clients.map(({ signal }) => compiler.compile(ENDLESS, signal).catch((error: Error) => error.name));
  expect((await compiler.compile(either(['a']), STAYS)).lark).toBe('start: "a"');
  for (const client of clients) client.abort();
  expect(await Promise.all(slow)).toEqual(['AbortError', 'AbortError']);
});

const [A = 0, B = 0] = bytesOf('ab');
const AB = { lark: 'start: "ab"', isSlow: false };

async function expectAfterA(matcher: Matcher): Promise<void> {
  const mask = (await matcher.advance([A])) as Int32Array;
  expect([hasBit(mask, A), hasBit(mask, B)]).toEqual([false, true]);
}

/** Until then, a cheap call would go first. */
function untilAtWork(pool: GrammarPool): Promise<void> {
  const threads = (): { current: Int32Array }[] => Reflect.get(pool, 'threads');
  const check = (): void => expect(threads().some(({ current }) => Atomics.load(current, 0) !== 0)).toBe(true);
  return vi.waitFor(check, { interval: 5, timeout: 30_000 });
}

test('a matcher leaves a thread that another grammar holds, and carries on', async () => {
  const pool = new GrammarPool(DEMO_VOCABULARY, { threads: 1, seconds: 600 });
  const bystander = pool.matcher(AB);
  await bystander.advance([]);
  const slow = pool.matcher({ lark: ENDLESS_LARK, isSlow: false });
  const stuck = slow.advance([]).catch((error: Error) => error.message);
  await untilAtWork(pool);
  await expectAfterA(bystander);
  await bystander.advance([B]);
  // Another slow grammar gets the thread only once that one has left.
  const next = pool.matcher({ lark: 'start: "a" "b"', isSlow: true });
  const waiting = expectAfterA(next);
  slow.close();
  expect(await stuck).toMatch(/cancelled/);
  await waiting;
});

test('a matcher gets away from a slow grammar even when the threads for those are all taken', async () => {
  const pool = new GrammarPool(DEMO_VOCABULARY, { threads: 1, seconds: 600 });
  const [bystander, known] = [pool.matcher(AB), pool.matcher({ lark: 'start: "a" "b"', isSlow: true })];
  await Promise.all([bystander.advance([]), known.advance([])]);
  const slow = pool.matcher({ lark: ENDLESS_LARK, isSlow: false });
  const waiting = slow.advance([]);
  await untilAtWork(pool);
  await expectAfterA(bystander);
  await expectAfterA(known);
  slow.close();
  expect(await waiting).toBeUndefined();
});

test('2,048 samples of one large grammar fit the memory of a few', async () => {
  const pool = new GrammarPool(DEMO_VOCABULARY, { threads: 1, memoryMebibytes: 32 });
  const lark = `start: "ab" | ${Array.from({ length: 2000 }, (_, at) => `"${at}"`).join(' | ')}`;
  const sent = vi.spyOn(Worker.prototype, 'postMessage');
  const samples = Array.from({ length: 2048 }, () => pool.matcher({ lark, isSlow: true }));
  const masks = await Promise.all(samples.map((sample) => sample.advance([])));
  expect(masks.filter((mask) => mask && hasBit(mask, A))).toHaveLength(2048);
  expect(sent.mock.calls.filter(([message]) => message.grammar === lark)).toHaveLength(1);
  sent.mockRestore();
  for (const sample of samples.slice(0, 2)) await expectAfterA(sample);
});

test("llguidance's memory cannot pass its limit, even within one call", () => {
  const llguidance = new Llguidance([Uint8Array.of(97)], [], 16);
  expect(() => llguidance.compile(ENDLESS_LARK)).toThrow(Trap);
  expect(llguidance.memoryBytes).toBeLessThanOrEqual(16 << 20);
});

test.each([
  [{ seconds: 0.25 }, ENDLESS_LARK, /limit of 0.25 seconds/],
  [
    { memoryMebibytes: 16 },
    `start: ${Array.from({ length: 30_000 }, (_, at) => `"${at}"`).join(' | ')}`,
    /limit of 16 MiB/,
  ],
  [
    {},
    `start: r0\n${Array.from({ length: 5000 }, (_, at) => `r${at}: "a" r${at + 1}`).join('\n')}\nr5000: "a"`,
    /broke the grammar engine/,
  ],
])('a grammar that ends its thread under %j fails alone', async (limits, lark, cause) => {
  const pool = new GrammarPool(DEMO_VOCABULARY, { threads: 1, ...limits });
  const bystander = pool.matcher(AB);
  await bystander.advance([]);
  await expect(pool.matcher({ lark, isSlow: false }).advance([])).rejects.toThrow(cause);
  await expectAfterA(bystander);
});

test('a cheap flow waits for one dear item, however many are queued', () => {
  const queue = new FairQueue<number>();
  const [cheap, dear] = [{}, Array.from({ length: 20 }, () => ({}))];
  const costs: number[] = [];
  const serve = (): boolean => queue.serve((cost) => costs[costs.push(cost) - 1] as number);
  for (const owner of dear) for (let count = 0; count < 10; count++) queue.push(owner, 1000);
  for (const _ of dear) serve();
  for (let count = 0; count < 100; count++) {
    queue.push(cheap, 1);
    serve();
    serve();
  }
  expect(costs.slice(dear.length).join()).toBe(Array(100).fill('1,1000').join());
});
