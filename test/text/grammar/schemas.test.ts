import { expect, test } from 'vitest';
import { faultOf } from '../../../src/text/grammar/check/fault.js';
import { readSchema } from '../../../src/text/json/dialects.js';
import { larkOf, permitted, schema } from './walk.js';

const [STRING, INTEGER, BOOLEAN] = ['string', 'integer', 'boolean'].map((type) => ({ type }));
const objectOf = (properties: object, more?: object): object => ({ type: 'object', properties, ...more });
const fault = (given: unknown, text: string): string | undefined =>
  faultOf({ grammar: schema(given), text, isCut: false });
const list = (length: number): string => `[${Array(length).fill('1').join(', ')}]`;

/** Each has a schema, valid texts, and invalid ones. */
const EXACT: Record<string, [unknown, string[], string[]]> = {
  'a fraction in a range': [{ minimum: 0.1, maximum: 0.9 }, ['0.1', '0.90', '0.55'], ['0?1', '0', '0.91', '0.09']],
  'the start of an upper bound': [{ minimum: 0.15, maximum: 0.25 }, ['0.2', '0.250'], ['0.1', '0.251']],
  'an integer in a range': [{ ...INTEGER, minimum: 100, maximum: 120 }, ['100', '119', '120'], ['128', '12', '99']],
  'an exclusive 0': [{ exclusiveMinimum: 0, maximum: 0.1 }, ['0.1', '0.0001', '1e-7', '2.5E-04'], ['0', '0.0', '2e-1']],
  'a bound that a double would round to': [{ exclusiveMaximum: 1 }, ['0.999', '-5'], ['0.99999999999999999999']],
  'the ends of int64': [
    '{"type": "integer", "minimum": -9223372036854775808, "maximum": 9223372036854775807}',
    ['9223372036854775807', '-9223372036854775808'],
    ['9323372036854775807'],
  ],
  'the ends of double': [{ minimum: 5e-324, maximum: Number.MAX_VALUE }, ['1', '0.001', '1e20'], ['0', '-1', '1e309']],
  'negative multiples': [{ ...INTEGER, multipleOf: 5 }, ['-15', '0', '25'], ['-14', '3']],
  cents: [{ multipleOf: 0.01, maximum: 20 }, ['15.29', '-0.07', '20'], ['15.291', '20.01']],
  'a long constant': ['{"const": 9007199254740993}', ['9007199254740993'], ['1']],
  int32: [{ ...INTEGER, format: 'int32' }, ['2147483647', '-2147483648'], ['2147483648']],
  'a bounded string': [{ ...STRING, maxLength: 2 }, ['"\\t👋"', '"\\ud83d\\udc4b\\u00e9"'], ['"\t"', '"abc"']],
  'a pattern with lengths': [{ pattern: '^[A-Z][a-z]{3,8}$', maxLength: 4 }, ['"Oslo"'], ['"Paris"', '"Ab"']],
  'a pattern of choices with lengths': [{ pattern: '^(a|bc)+$', minLength: 3 }, ['"abc"'], ['"bc"', '"abb"']],
  'a pattern that searches': [{ pattern: 'b|^c' }, ['"abc"', '"ca"'], ['"ac"']],
  'a pattern over escapes': [{ pattern: '^[^a]\\_\\d$' }, ['"\\"_1"', '"\\n_2"'], ['"""_1"', '"b_٣"']],
  'a pattern that looks ahead': [{ pattern: '^(?!tmp)(?=.*s)[a-z]+$' }, ['"tms"'], ['"tmps"', '"a"']],
  'a pattern with a flag': [{ pattern: '(?i)^é[^b]$' }, ['"Éa"'], ['"éB"']],
  dates: [{ ...STRING, format: 'date' }, ['"2024-02-29"', '"2000-02-29"'], ['"2023-02-29"', '"1900-02-29"']],
  uri: [{ ...STRING, format: 'uri' }, ['"https://a.example:8/b?c=%20#d"', '"urn:a:b"'], ['"a b"', '"/a"']],
  'an unknown format': [{ ...STRING, format: 'colour' }, ['"red"'], ['1']],
  'listed values beside other keywords': [
    { ...STRING, enum: ['好', 'a"b', 2], maxLength: 1 },
    ['"好"'],
    ['2', '"a\\"b"'],
  ],
  'a typed dictionary': [
    { propertyNames: { enum: ['a', 'b'] }, additionalProperties: BOOLEAN, minProperties: 1 },
    ['{"b": true}', '{"a": true, "b": false}'],
    ['{}', '{"c": true}', '{"a": 1}'],
  ],
  'patterned keys': [
    objectOf({ x: INTEGER }, { patternProperties: { '^x': { minimum: 5 }, y$: STRING }, additionalProperties: false }),
    ['{"x": 5, "xa": 6, "ay": "", "xy": ""}'],
    ['{"x": 4}', '{"a": 1}', '{"ay": 1}'],
  ],
  'a count of optional properties': [
    objectOf({ a: true, b: true, c: true }, { minProperties: 2, maxProperties: 2 }),
    ['{"a": 1, "c": 2}'],
    ['{"a": 1}', '{"a": 1, "b": 1, "c": 1}'],
  ],
  'one of two properties': [
    objectOf({ a: INTEGER, b: INTEGER }, { oneOf: [{ required: ['a'] }, { required: ['b'] }] }),
    ['{"a": 1}', '{"b": 1}'],
    ['{}', '{"a": 1, "b": 1}'],
  ],
  'the parts of allOf': [
    { allOf: [objectOf({ a: INTEGER }), objectOf({ b: STRING }, { required: ['a'] })], unevaluatedProperties: false },
    ['{"a": 1, "b": ""}'],
    ['{"b": ""}', '{"a": 1, "c": 1}'],
  ],
  'a condition': [
    '{"properties": {"a": {"enum": [1, 2]}}, "if": {"properties": {"a": {"const": 1}}}, "then": {"required": ["b"]}}',
    ['{"a": 2}', '{"a": 1, "b": 0}'],
    ['{"a": 1}', '{}'],
  ],
  'a negated value': [{ ...STRING, not: { enum: ['a'] } }, ['"ab"', '""'], ['"a"']],
  'a property that nothing fits': [
    objectOf({ a: { pattern: '^(ab)+$', maxLength: 1, ...STRING } }),
    ['{}'],
    ['{"a": ""}'],
  ],
  'a very large maxItems': [{ items: INTEGER, minItems: 2, maxItems: 100_000 }, [list(2), list(70)], [list(1)]],
  'every count of items': [
    { items: INTEGER, minItems: 13, maxItems: 38 },
    Array.from({ length: 26 }, (_, at) => list(13 + at)),
    [list(12), list(39)],
  ],
  'recursion beside a keyword': [
    objectOf({ next: { $ref: '#', required: ['a'] }, a: INTEGER }),
    ['{"next": {"next": {"a": 1}, "a": 2}}'],
    ['{"next": {}}'],
  ],
  'references by id, anchor and pointer': [
    {
      $id: 'https://a.example/root',
      prefixItems: [{ $ref: 'other' }, { $ref: '#n' }, { $ref: '#/definitions/a%20b~1/anyOf/0' }],
      definitions: { x: { id: 'other', ...STRING }, y: { $anchor: 'n', ...INTEGER }, 'a b/': { anyOf: [BOOLEAN] } },
    },
    ['["", 1, true]'],
    ['[1]', '["", ""]', '["", 1, 1]'],
  ],
  "draft 4's exclusive bounds": [
    { ...INTEGER, minimum: 1, exclusiveMinimum: true, maximum: 3, exclusiveMaximum: false },
    ['2', '3'],
    ['1', '4'],
  ],
  "draft 7's tuples": [{ items: [BOOLEAN], additionalItems: INTEGER }, ['[]', '[true, 1]'], ['[1]', '[true, true]']],
  "draft 7's dependencies": [
    objectOf({ a: true, b: true }, { dependencies: { a: ['b'], b: { properties: { b: INTEGER } } } }),
    ['{}', '{"a": 1, "b": 1}'],
    ['{"a": 1}', '{"b": ""}'],
  ],
  "draft 3's required": [objectOf({ a: { required: true } }), ['{"a": 1}'], ['{}']],
  nullable: [
    objectOf({ a: { ...STRING, nullable: true }, b: { allOf: [INTEGER], nullable: true }, c: STRING }),
    ['{"a": null, "b": null}', '{"a": "", "b": 1}'],
    ['{"c": null}'],
  ],
};

test.each(Object.entries(EXACT))('the grammar and the check agree with the schema on %s', (_, [given, good, bad]) => {
  expect(permitted(schema(given), [...good, ...bad])).toEqual(good);
  expect([...good, ...bad].filter((text) => fault(given, text) === undefined)).toEqual(good);
});

test('JSON is on one line, in the order of the schema, with only what it declares or asks for', () => {
  const texts = ['{"b": 1, "2": 1}', '{"2": 1, "b": 1}', '{"b":1}', '{"b": 1, "c": 1}', '{"b": "<sop>"}'];
  const properties = '"properties": {"b": {}, "2": {}}';
  expect(permitted(schema(`{${properties}}`), texts)).toEqual([texts[0], texts[4]]);
  expect(permitted(schema(`{${properties}, "additionalProperties": true}`), texts)).toContain(texts[3]);
  expect(permitted(schema({ maximum: 1 }), [`0.${'3'.repeat(21)}`])).toEqual([]);
  expect(permitted(schema({ prefixItems: [true] }), ['[1]', '[1, 1]'])).toEqual(['[1]']);
});

test.each<[string, unknown, string, string]>([
  ['uniqueItems', { anyOf: [{ items: INTEGER, uniqueItems: true }, { type: 'null' }] }, '[1, 2]', '[1, 1]'],
  ['contains', { type: 'array', contains: STRING }, '[1, ""]', '[1]'],
  [
    'oneOf',
    {
      oneOf: [
        { ...STRING, maxLength: 2 },
        { ...STRING, minLength: 2 },
      ],
    },
    '"a"',
    '"ab"',
  ],
  ['not', { ...STRING, not: { pattern: 'a' } }, '"b"', '"a"'],
  ['pattern', { pattern: '^(.)\\1$' }, '"aa"', '"ab"'],
  ['multipleOf', { multipleOf: 1234567891 }, '2469135782', '5'],
  ['minProperties', { type: 'object', minProperties: 2 }, '{"a": 1, "b": 1}', '{"a": 1, "a": 1}'],
])('%s is checked at the end, and named', (keyword, given, good, bad) => {
  expect(permitted(schema(given), [good, bad])).toEqual([good, bad]);
  expect(fault(given, good)).toBeUndefined();
  expect(fault(given, bad)).toContain(`${keyword} at the top`);
});

test('an object of 500 optional properties is followed token by token', () => {
  const given = objectOf(Object.fromEntries(Array.from({ length: 500 }, (_, at) => [`p${at}`, INTEGER])));
  expect(permitted(schema(given), ['{"p1": 1, "p499": 2}', '{"p499": ""}'])).toEqual(['{"p1": 1, "p499": 2}']);
});

test('references that double at each level are followed once', () => {
  const twice = (at: number): object => ({ allOf: [0, 1].map(() => ({ $ref: `#/$defs/${at + 1}` })) });
  const $defs = { ...Array.from({ length: 60 }, (_, at) => twice(at)), 60: INTEGER };
  expect(permitted(schema({ $ref: '#/$defs/0', $defs }), ['1', '""'])).toEqual(['1']);
});

test('a schema that is too much for llguidance is left to the check', () => {
  const given = { ...STRING, pattern: '^(a{1,4294967296})$' };
  expect(permitted(schema(given), ['"aa"', '"b"', '"a'])).toEqual(['"aa"', '"b"']);
  expect(fault(given, '"b"')).toContain('pattern');
});

test.each<[unknown, RegExp]>([
  [{ type: 'foo' }, /^type must be .* "foo"/],
  [{ items: { $ref: 'https://a.example/other.json' } }, /^\$ref must be/],
  [{ pattern: '(' }, /^pattern must be/],
  [{ properties: { a: { maxLength: -1 } } }, /^maxLength must be/],
  [{ properties: { a: 'string' } }, /^a member of properties must be a schema/],
  [{ multipleOf: 0 }, /^multipleOf must be/],
])('the keyword that makes no sense in %j is named', (given, problem) => {
  expect(readSchema(given).problem).toMatch(problem);
  expect(fault(given, '1')).toContain('cannot be checked');
});

test.each<[unknown, RegExp]>([
  [{ ...INTEGER, minimum: 1, maximum: 6, multipleOf: 7 }, /minimum and maximum and multipleOf/],
  [objectOf({ a: { ...STRING, minLength: 2, maxLength: 1 } }, { required: ['a'] }), /minLength/],
  [{ ...STRING, pattern: '^(ab)+$', minLength: 3, maxLength: 3 }, /pattern and minLength and maxLength/],
  [objectOf({}, { required: ['a'], additionalProperties: false }), /"a" is required/],
])('no value fits %j, and the refusal says why', (given, reason) => {
  expect(() => larkOf(schema(given))).toThrow(reason);
});

test('a large maxLength holds to the character, although a text starts without it', () => {
  const grammar = schema({ items: { type: 'string', maxLength: 600 } });
  const texts = [[600], [601], [10, 600], [500, 601]].map(
    (lengths) => `[${lengths.map((n) => `"${'é'.repeat(n)}"`).join(', ')}]`,
  );
  expect(larkOf(grammar)).toMatch(/^\/\/ early/);
  expect(permitted(grammar, texts)).toEqual([texts[0], texts[2]]);
});

test('a maxLength beside a pattern binds from the first character', () => {
  expect(larkOf(schema({ type: 'string', pattern: '^(a{700}|b+c*)$', maxLength: 600 }))).not.toMatch(/^\/\/ early/);
});
