// Forcing the reference's choices must not hide a fault in our own.
import { expect, test } from 'vitest';
import { planted } from '../doctor/small-models.js';
import { runForced } from '../support/conformance/forced-run.js';

test.each([
  ['the routing bias never loaded', ['experts']],
  ["the other RoPE style for the indexer's keys", ['keys']],
  ['a tensor skipped', ['prefill', 'extend', 'decode', 'experts', 'keys']],
])('%s fails the checks of %j', async (fault, checks) => {
  const flags = ['--device', 'cpu', '--dtype', 'float16', '--tp', '2'];
  const verdicts = await runForced('glm5-sparse', flags, { env: planted(fault) });
  expect(verdicts.flatMap(({ text }) => /^FAIL (\w+)/.exec(text)?.[1] ?? [])).toEqual(checks);
});
