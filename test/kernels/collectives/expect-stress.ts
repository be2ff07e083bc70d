import { expect } from 'vitest';
import type { RankOptions } from '../../support/ranks.js';
import { type DeviceChoice, onEachChoice } from './devices.js';
import { describeAndStress } from './link-cases.js';
import { CASES } from './start-with.js';
import { expectedStressOutcome } from './stress.js';

/** `route` is held against each device's description. */
export async function expectExactUnderStress(
  ranks: number,
  choices: readonly DeviceChoice[],
  steps: number,
  options: RankOptions = {},
  route: RegExp = /./,
): Promise<void> {
  const expected = expectedStressOutcome(ranks, steps);
  const outcomes = await onEachChoice(ranks, choices, [CASES, describeAndStress], steps, options);
  for (const [choice, byRank] of outcomes.entries()) {
    for (const { description, outcome } of byRank) {
      const label = JSON.stringify(choices[choice]);
      expect(description, label).toMatch(route);
      expect(outcome.tokens, label).toEqual(expected.tokens);
      const firstWrong = outcome.residuals.map((values, call) =>
        values.findIndex((value, i) => value !== expected.residuals[call]?.[i]),
      );
      expect(firstWrong, label).toEqual(outcome.residuals.map(() => -1));
    }
  }
}
