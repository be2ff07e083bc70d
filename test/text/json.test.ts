import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseJson, tryParseJson } from '../../src/text/json/parse.js';
import { writeJson } from '../../src/text/json/write.js';

function nativeParse(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

test('reads and refuses what JSON.parse does, on documents and on damaged ones', () => {
  const damage = fc.constantFrom('', ...'"\\,:[]{}0-.e \n\0');
  const property = fc.property(fc.json({ stringUnit: 'binary' }), fc.nat(), damage, (text, place, inserted) => {
    const at = place % text.length;
    for (const variant of [text, text.slice(0, at), text.slice(0, at) + inserted + text.slice(at + 1)]) {
      expect(JSON.stringify(tryParseJson(variant))).toBe(JSON.stringify(nativeParse(variant)));
    }
  });
  fc.assert(property, { seed: 7, numRuns: 500 });
});

// The right-hand sides are what Python's json.dumps(json.loads(text), ensure_ascii=False) gives.
test.each([
  [
    '{"b":1.0,"2":[1e-7,1E3,0.00001,1e16,-0.0],"1":12345678901234567890}',
    '{"b": 1.0, "2": [1e-07, 1000.0, 1e-05, 1e+16, -0.0], "1": 12345678901234567890}',
  ],
  ['{"__proto__":{"é":"\\u597d\\n"},"a":1.0,"a":2}', '{"__proto__": {"é": "好\\n"}, "a": 2}'],
  ['{"4294967294":1,"7":{"3":2}}', '{"4294967294": 1, "7": {"3": 2}}'],
])('writes %s back as Python would', (text, expected) => {
  expect(writeJson(parseJson(text))).toBe(expected);
});

test('takes four million token ids, and names its limit on costlier values', () => {
  const list = (item: string, count: number): string => `[${`${item},`.repeat(count)}0]`;
  expect(parseJson(list('7', 4_000_000))).toHaveLength(4_000_001);
  for (const item of ['[]', '1.0']) {
    expect(() => parseJson(list(item, 1_100_000))).toThrow(/limit of 1048576 keys and values/);
  }
});

test('names its limit on nesting', () => {
  const nested = (depth: number): string => '['.repeat(depth) + ']'.repeat(depth);
  expect(parseJson(nested(128))).toHaveLength(1);
  expect(() => parseJson(nested(1_000_000))).toThrow(/limit of 128 levels/);
});
