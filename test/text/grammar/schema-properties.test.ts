import { Ajv2020 } from 'ajv/dist/2020.js';
import formats from 'ajv-formats';
import { expect, test } from 'vitest';
import { faultOf } from '../../../src/text/grammar/check/fault.js';
import type { Grammar } from '../../../src/text/grammar/grammar.js';
import { readSchema } from '../../../src/text/json/dialects.js';
import { propertyTypes } from '../../../src/text/json/schema.js';
import { callsGrammar, TOOL_FORMATS } from '../../../src/text/parsers/formats.js';
import { Random } from '../../support/random.js';
import { parse } from '../../support/text/calls.js';
import { RandomSchemas } from './random-schemas.js';
import { larkOf, permitted, sample, schema } from './walk.js';

const ROUNDS = process.env.OCTAVO_TEST_FULL ? 10 : 1;
// It is given each schema as it is, with none of the server's own reading.
const ajv = formats.default(new Ajv2020({ strict: false, validateSchema: false, ownProperties: true }));
// Ajv's own test is parseInt of the quotient, which reads 1e+21 as 1. The remainder is exact, and a whole number
// too long for a double is a multiple of whatever divides 1.
ajv.removeKeyword('multipleOf').addKeyword({
  keyword: 'multipleOf',
  type: 'number',
  validate: (step: number, value: number) => (Number.isFinite(value) ? value : 1) % step === 0,
});

function samplesOf(grammar: Grammar, random: Random): string[] {
  try {
    const lark = larkOf(grammar);
    return Array.from({ length: 6 }, () => sample(lark, () => random.uniform()) ?? []).flat();
  } catch (error) {
    // Random keywords may contradict each other, which is found before the first token.
    expect(String(error)).toMatch(/enforced: (no .* (fits|is left)|.* is not allowed|a schema is false)/);
    return [];
  }
}

test('every text that the grammar of a random schema lets finish is valid by Ajv', () => {
  const random = new Random(1);
  const schemas = new RandomSchemas(random, false);
  let count = 0;
  for (let round = 0; round < 200 * ROUNDS; round++) {
    const document = schemas.document();
    const validate = ajv.compile(document);
    for (const text of samplesOf(schema(document), random)) {
      expect(validate(JSON.parse(text)), `${text} under ${JSON.stringify(document)}`).toBe(true);
      count++;
    }
  }
  expect(count).toBeGreaterThan(900 * ROUNDS);
});

test('under keywords that no grammar follows, the check passes just the texts that Ajv does', () => {
  const random = new Random(2);
  const schemas = new RandomSchemas(random, true);
  const verdicts: boolean[] = [];
  for (let round = 0; round < 80 * ROUNDS; round++) {
    const document = schemas.document();
    const [validate, grammar] = [ajv.compile(document), schema(document)];
    for (const text of samplesOf(grammar, random)) {
      verdicts.push(faultOf({ grammar, text, isCut: false }) === undefined);
      expect(verdicts.at(-1), `${text} under ${grammar.source}`).toBe(validate(JSON.parse(text)));
    }
  }
  expect(verdicts.filter((isValid) => isValid).length).toBeGreaterThan(200 * ROUNDS);
  expect(verdicts.filter((isValid) => !isValid).length).toBeGreaterThan(20 * ROUNDS);
});

test('arguments that are written between markers, with their types, are read back valid', () => {
  const random = new Random(3);
  const schemas = new RandomSchemas(random, false);
  let count = 0;
  for (let round = 0; round < 60 * ROUNDS; round++) {
    const document = schemas.document('object');
    // DSML ends a key at a quote.
    const grammar = schema(JSON.stringify(document).replaceAll('\\"q\\"', 'q'));
    const parameters = JSON.parse(grammar.source);
    if (samplesOf(grammar, random).length === 0) continue;
    const types = new Map([['run', propertyTypes(readSchema(parameters).schema)]]);
    const lark = larkOf(callsGrammar(TOOL_FORMATS.deepseek_v32, new Map([['run', grammar]]), false));
    const text = sample(lark, () => random.uniform(), 1500);
    if (text === undefined) continue;
    const [call] = parse(
      [text],
      { thinking: 'closed', calls: { format: 'deepseek_v32', types, several: true } },
      false,
    ).calls;
    expect(ajv.validate(parameters, JSON.parse(call?.json ?? '')), `${text} under ${grammar.source}`).toBe(true);
    count++;
  }
  expect(count).toBeGreaterThan(15 * ROUNDS);
});

test('a random range holds exactly its numbers', () => {
  const random = new Random(4);
  const hundredths = (): number => (random.below(2401) - 1200) * (random.below(2) ? 1 : 10);
  for (let round = 0; round < 40 * ROUNDS; round++) {
    const [low = 0, high = 0] = [hundredths(), hundredths()].sort((a, b) => a - b);
    const [opensLow, opensHigh] = [random.below(2), random.below(2)];
    const step = [1, 1, 1, 5, 25, 100, 100, 300][random.below(8)] as number;
    const grammar = schema({
      type: step === 100 ? 'integer' : 'number',
      [opensLow ? 'exclusiveMinimum' : 'minimum']: low / 100,
      [opensHigh ? 'exclusiveMaximum' : 'maximum']: high / 100,
      multipleOf: step === 1 || step === 100 ? undefined : step / 100,
    });
    const near = (end: number): number[] =>
      [1, 10, 100, step].flatMap((unit) => [-1, 0, 1].map((by) => (Math.round(end / unit) + by) * unit));
    const numbers = [...new Set([low, high, 0, hundredths()].flatMap(near))];
    const right = numbers.filter((each) => each >= low + opensLow && each <= high - opensHigh && each % step === 0);
    if (right.length === 0) continue;
    // llguidance wants a multiple written with all the places of its step.
    const write = (each: number): string => (step === 5 || step === 25 ? (each / 100).toFixed(2) : String(each / 100));
    const found = permitted(
      grammar,
      numbers.flatMap((each) => [write(each), String(each / 100)]),
    ).map(Number);
    expect(new Set(found), grammar.source).toEqual(new Set(right.map((each) => each / 100)));
  }
});
