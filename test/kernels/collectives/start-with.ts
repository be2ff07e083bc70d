import { expect } from 'vitest';
import { type RankOptions, runRanks } from '../../support/ranks.js';
import { CHECKED, type DeviceChoice } from './devices.js';
import { STEPS, type Start } from './link-cases.js';
import { expectedStressOutcome } from './stress.js';

export const CASES = new URL('./link-cases.ts', import.meta.url);
export const RANKS = 3;

/** What the ranks make of each choice, once it is known that they agree and that every device which opened works. */
export async function startWith(choices: readonly DeviceChoice[], options: RankOptions = {}): Promise<string[]> {
  const env = { ...CHECKED, ...options.env };
  const expected = expectedStressOutcome(RANKS, STEPS);
  const [first = [], ...others] = (await runRanks<Start[]>(RANKS, CASES, 'start', choices, { ...options, env })).map(
    (starts) =>
      starts.map((start) => {
        if ('refusal' in start) return `refused: ${start.refusal}`;
        expect(start.outcome).toEqual(expected);
        return start.description;
      }),
  );
  for (const other of others) expect(other).toEqual(first);
  return first;
}
