import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { newChecker } from '../../src/api/generation/reply-check.js';

test('a task that waits behind tasks whose clients leave still runs', async () => {
  const checker = newChecker();
  onTestFinished(() => checker.close());
  const check = (schema: object, text: string, signal: AbortSignal) =>
    checker.run({ grammar: { kind: 'schema', source: JSON.stringify(schema) }, text, isCut: false }, signal);
  const [leaving, staying] = [new AbortController(), new AbortController().signal];
  await Promise.all([check({}, '1', staying), check({}, '1', staying)]);
  const slow = [1, 2].map(() =>
    check({ pattern: '^(a+)+$' }, `"${'a'.repeat(50)}b"`, leaving.signal).catch(() => 'left'),
  );
  const waiting = check({ type: 'string' }, '1', staying);
  await sleep(10);
  leaving.abort();
  expect(await Promise.all([...slow, waiting])).toEqual(['left', 'left', expect.stringContaining('string')]);
});
