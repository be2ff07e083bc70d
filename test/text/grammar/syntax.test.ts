import { expect, test } from 'vitest';
import { faultOf } from '../../../src/text/grammar/check/fault.js';
import { either, type Grammar } from '../../../src/text/grammar/grammar.js';
import { readStructuralTag } from '../../../src/text/grammar/syntax/structural-tag.js';
import type { JsonObject } from '../../../src/text/json/spelling.js';
import { Random } from '../../support/random.js';
import { larkOf, permitted } from './walk.js';

const ROUNDS = process.env.OCTAVO_TEST_FULL ? 10 : 1;
const regex = (source: string): Grammar => ({ kind: 'regex', source });
const ebnf = (source: string): Grammar => ({ kind: 'ebnf', source });

const JSON_GBNF = String.raw`
root ::= value # the whole
value ::= ("[" ws (value ("," ws value)*)? "]" | string | [0-9]+) ws
string ::= "\"" ([^"\\] | "\\" .)* "\"" ws
ws ::= | [ \n] ws`;

test.each<[Grammar, string[], string[]]>([
  [regex('[é-ü]\\d{2}好👋'), ['é12好👋'], ['e12好👋', 'é1好👋']],
  [regex('[a一-龥]{2}[^好].'), ['好a你👋', '一龥a好'], ['ee你a', 'aa好a', 'aa你', 'aaa\n']],
  [regex('^[a-z]+a$|(?P<b>/\\x7f)'), ['bba', '/\x7f'], ['bb']],
  [regex('(?s)a.\\s'), ['a\n '], ['a\nb']],
  [regex(''), [''], ['a']],
  [
    { kind: 'choice', item: either(['yes', 'yes "sir"\\', '是', '']) },
    ['yes', 'yes "sir"\\', '是', ''],
    ['ye', 'yes '],
  ],
  [ebnf('root ::= "root" item+\nitem ::= [item]'), ['rootme'], ['root']],
  [ebnf('root ::= [a-z]+ "a" | "(" root ")"'), ['bba', '((aa))'], ['(b)', 'a']],
  [ebnf('root ::= word root word | "-"\nword ::= [a-z]+'), ['ab-ab', 'abc-de'], ['a-']],
  [ebnf('root ::= root "+" n | n (= "+")\nn ::= [\\x4e00-\\u9fff\\]-]{1,2}'), ['好+]-+一'], ['好好好', '+']],
  [{ kind: 'gbnf', source: 'root ::= "\\x41b" (\n"\\n" |\n) .{,1}' }, ['Ab', 'Ab\n好'], ['л']],
  [ebnf('root ::= "a" | "b" loop\nloop ::= loop "c"'), ['a'], ['b', 'bc']],
  [ebnf(`root ::= "(" root ")" | [ab]* "a" ${'[ab] '.repeat(24)}`), [`(b${'a'.repeat(25)})`], [`(${'a'.repeat(24)})`]],
  [ebnf(JSON_GBNF), ['[ "a\\"" , [12,\n""] ] ', `"${'a'.repeat(3000)}"`], ['[1 2]', '"a']],
  [ebnf('root ::= "(" root ")" | text\ntext ::= [a-z] text | ""'), [`(${'a'.repeat(3000)})`], ['(a']],
  [
    ebnf('root ::= TagDispatch(("<", n), stop_eos=false, stop_str=("."), loop_after_dispatch=true)\nn ::= [0-9]'),
    ['a<1b<2.'],
    ['a<b.', 'a', 'a.b'],
  ],
])('grammar %# allows exactly its texts', (grammar, good, bad) => {
  expect(permitted(grammar, [...good, ...bad])).toEqual(good);
});

test('a loop over most characters stays one lexeme where the lexer cannot get it wrong', () => {
  expect(larkOf(ebnf(JSON_GBNF))).toMatch(/^T\d+: \/.*10ffff.*\)\*/m);
});

test.each<[Grammar, RegExp]>([
  [regex('(a'), /regex is not valid: Unterminated group/],
  [regex('\\p{L}'.repeat(257)), /limit of 256 Unicode properties/],
  [regex('a(?=b)b'), /has \(\?=b\) where/],
  [regex('(a)\\1'), /has \\1 where/],
  [ebnf('root ::= missing'), /does not define the rule missing/],
  [ebnf('start ::= "a"'), /does not define the rule root/],
  [ebnf('root ::= "a"\nroot ::= "b"'), /root twice/],
  [ebnf('root ::= "a"\n  ("b"'), /needs "\)" at line 2, column 7/],
  [ebnf('root ::= "\\q"'), /known escape/],
  [ebnf('root ::= <[5]>'), /in place of a token/],
  [ebnf('root ::= "a" root'), /no text fits it/],
  [ebnf(`root ::= ${'('.repeat(100_000)}`), /too deeply nested/],
])('bad grammar %# is refused with its cause', (grammar, cause) => {
  expect(() => larkOf(grammar)).toThrow(cause);
});

/** An expression's text, and its language up to a length, given those of the rules. */
type Expression = readonly [text: string, language: (rules: readonly Set<string>[]) => Set<string>];
const LONGEST = 5;
const joined = (a: Set<string>, b: Set<string>): Set<string> =>
  new Set([...a].flatMap((x) => [...b].filter((y) => x.length + y.length <= LONGEST).map((y) => x + y)));

function randomExpression(random: Random, depth: number): Expression {
  const kind = random.below(depth === 0 ? 3 : 8);
  if (kind === 0) return ['[ab]', () => new Set('ab')];
  if (kind === 1) {
    const word = ['a', 'b', 'ab', 'aa', 'aba', ''][random.below(6)] as string;
    return [`"${word}"`, () => new Set([word])];
  }
  if (kind === 2) {
    const index = random.below(3);
    return [`r${index}`, (rules) => rules[index] as Set<string>];
  }
  const [a, ofA] = randomExpression(random, depth - 1);
  if (kind === 3) {
    const min = random.below(3);
    const max = random.below(2) ? min + 1 : undefined;
    const powers = (item: Set<string>): Set<string> => {
      const all = [new Set([''])];
      while (all.length <= (max ?? LONGEST)) all.push(joined(all.at(-1) as Set<string>, item));
      return new Set(all.slice(min).flatMap((texts) => [...texts]));
    };
    return [`(${a}){${min},${max ?? ''}}`, (rules) => powers(ofA(rules))];
  }
  const [b, ofB] = randomExpression(random, depth - 1);
  if (kind < 6) return [`(${a} | ${b})`, (rules) => new Set([...ofA(rules), ...ofB(rules)])];
  return [`${a} ${b}`, (rules) => joined(ofA(rules), ofB(rules))];
}

test('a random grammar keeps its language, however ambiguous or recursive it is', () => {
  const random = new Random(5);
  const texts = [''];
  for (const text of texts) if (text.length < LONGEST) texts.push(`${text}a`, `${text}b`);
  let tried = 0;
  while (tried < 60 * ROUNDS) {
    const rules = [0, 1, 2].map(() => randomExpression(random, 3));
    let languages = rules.map(() => new Set<string>());
    for (let before = ''; before !== String(languages.map(({ size }) => size)); ) {
      before = String(languages.map(({ size }) => size));
      languages = rules.map(([, language]) => language(languages));
    }
    const right = texts.filter((text) => languages[0]?.has(text));
    if (right.length < 2) continue;
    const source = ['root ::= r0', ...rules.map(([text], index) => `r${index} ::= ${text}`)].join('\n');
    expect(permitted(ebnf(source), texts), source).toEqual(right);
    tried++;
  }
});

const ANY = { type: 'any_text' };
const constant = (value: string): JsonObject => ({ type: 'const_string', value });
const json = (json_schema: object): JsonObject => ({ type: 'json_schema', json_schema });
const tag = (begin: string, content: object, end: unknown): JsonObject => ({ type: 'tag', begin, content, end });
const inOrder = (...elements: object[]): JsonObject => ({ type: 'sequence', elements });
const F = tag('<f>', json({ type: 'integer' }), '</f>');
const triggered = (more?: object): JsonObject => ({ type: 'triggered_tags', triggers: ['<f'], tags: [F], ...more });
const PAIR = { properties: { a: { enum: ['x'] }, b: { type: 'integer' }, c: { type: 'string' } }, required: ['a'] };

test.each<[JsonObject, string[], string[]]>([
  [triggered(), ['', 'any <f>12</f> <<f>3</f>text <'], ['<f>x</f>', '<fx', '<<f', 'a<f>1']],
  [triggered({ at_least_one: true }), ['<f>1</f>a<f>2</f>'], ['', 'a<f>1</f>']],
  [triggered({ stop_after_first: true }), ['a', 'a<f>1</f>'], ['<f>1</f>a']],
  [triggered({ stop_after_first: true, at_least_one: true }), ['<f>1</f>'], ['a<f>1</f>']],
  [tag('[', triggered(), ']]'), ['[a]<f>1</f>]]'], ['[a]]b]]', '[']],
  [{ tags: [F], separator: ',' }, ['', '<f>1</f>,<f>2</f>'], ['<f>1</f>,', 'a']],
  [inOrder(tag('', ANY, 'aab'), json({ const: 1 })), ['aaab1', 'abaab1'], ['aabaab1', 'ab1']],
  [tag('<', { ...ANY, excludes: ['no'] }, ['>', '/>']), ['<n>', '<a/>'], ['<no>', '<>>']],
  [inOrder({ type: 'regex', pattern: '[a-z]+' }, constant('a'), json({ type: 'null' })), ['bbanull'], ['bbnull']],
  [inOrder({ type: 'grammar', grammar: 'root ::= root "n" | ""' }, json({ type: 'boolean' })), ['nntrue'], ['nn']],
  [{ type: 'or', elements: [constant('ab'), inOrder(constant('a'), json({ type: 'array' }))] }, ['ab', 'a[]'], ['a']],
  [
    tag('<function>', { type: 'qwen_xml_parameter', json_schema: PAIR }, '\n</function>'),
    ['<function>\n<parameter=a>\nx\n</parameter>\n<parameter=b>1</parameter><parameter=c>2</parameter>\n</function>'],
    ['<function>\n</function>', '<function><parameter=a>y</parameter>\n</function>'],
  ],
])('structural tag %# allows exactly its texts, by token and at the end', (format, good, bad) => {
  const grammar = readStructuralTag(format);
  expect(permitted(grammar, [...good, ...bad])).toEqual(good);
  expect([...good, ...bad].filter((text) => !faultOf({ grammar, text, isCut: false }))).toEqual(good);
});

test('each value in a structural tag is checked, and a stop string may cut the text anywhere but in one', () => {
  const grammar = readStructuralTag(triggered({ tags: [tag('<f>', json({ uniqueItems: true }), '</f>')] }));
  const fault = (text: string, isCut = false): string | undefined => faultOf({ grammar, text, isCut });
  expect(fault('[1, 1]<f>["<f>[1, 1]</f>"]</f>')).toBeUndefined();
  expect(fault('<f>[1]</f> <f>[1, 1]</f>')).toContain('uniqueItems');
  expect(fault('<f>[1]', true)).toBeUndefined();
  expect(fault('<f>[1', true)).toContain('not JSON');
});

test.each<[JsonObject, RegExp]>([
  [{ type: 'other' }, /type "other"/],
  [inOrder(ANY, constant('a')), /any_text .* must be last/],
  [triggered({ triggers: ['<g'] }), /exactly one of the triggers/],
  [json({ type: 'foo' }), /type must be/],
  [tag('a', ANY, 5), /end .* must be a string/],
])('bad structural tag %# is refused with its cause', (format, cause) => {
  expect(() => readStructuralTag(format)).toThrow(cause);
});
