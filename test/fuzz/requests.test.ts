import { afterAll, beforeAll, expect, test } from 'vitest';
import { ENDPOINTS } from '../../src/api/endpoints.js';
import { Harness } from '../api/harness.js';
import { Random } from '../support/random.js';
import { mangled, ROUNDS_FACTOR, type Schema, valueFor } from './values.js';

const ROUNDS = 150 * ROUNDS_FACTOR;
const harness = new Harness({ maxModelLen: 512 });

beforeAll(async () => {
  await harness.start();
  await harness.says('Hmm</think>So <tool_call>a</tool_call>', { steps: [3, 512] });
});
afterAll(() => harness.close());

const messages = [{ role: 'user', content: 'Hi' }];
const MIN_BODIES: Readonly<Record<string, object>> = {
  '/v1/completions': { prompt: 'Hi' },
  '/v1/messages': { messages, max_tokens: 9 },
  '/v1/responses': { input: 'Hi' },
  '/detokenize': { tokens: [1] },
};

test.each(ENDPOINTS)('$path answers any body with a result or a 4xx', async ({ path, body: schema }) => {
  const random = new Random(path.length);
  const statuses: number[] = [];
  for (let round = 0; round < ROUNDS; round++) {
    const drawn = valueFor(random, schema as Schema) as object;
    const oneField = Object.fromEntries(Object.entries(drawn ?? {}).slice(-1));
    const least = { model: 'demo', ...(MIN_BODIES[path.replace(/\/render$/, '')] ?? { messages }) };
    const json = Buffer.from(
      JSON.stringify(round % 2 ? { ...least, ...oneField, model: 'demo' } : { ...least, ...drawn, model: 'demo' }),
    );
    const body = (round % 8 === 0 ? mangled(random, json) : json).toString();
    const { status, text } = await harness.send(path, body);
    const isFine =
      status === 200 ? !/^data: \{("type":)?"error"/m.test(text) : status < 500 && 'error' in JSON.parse(text);
    expect(isFine, `${body} gave ${status} ${text.slice(0, 300)}\n${harness.log.slice(-1500)}`).toBe(true);
    statuses.push(status);
    harness.log = '';
  }
  expect(statuses.filter((status) => status === 200).length).toBeGreaterThan(ROUNDS / 10);
  expect(statuses).toContain(400);
});
