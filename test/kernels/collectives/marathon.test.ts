import { expect, test } from 'vitest';
import { FULL, NO_CUDA } from '../../support/kernels.js';
import { CPU, type DeviceChoice, GPUS, onEachChoice } from './devices.js';
import { CALLS_A_STEP, expectedMarathon, runMarathon } from './marathon.js';

const MARATHON = new URL('./marathon.ts', import.meta.url);
const STEPS = FULL ? 256 : 24;

test.each([2, 3, 8])(`%i skewed ranks stay exact over ${STEPS * CALLS_A_STEP} calls of mixed sizes`, async (ranks) => {
  const routes: DeviceChoice[] = [
    { ...GPUS, allReduce: 'push' },
    { ...GPUS, allReduce: 'two-shot' },
  ];
  if (ranks === 3) routes.push({ ...GPUS, allReduce: 'host' }, { ...GPUS, gpus: 2 });
  const choices = NO_CUDA ? [CPU] : [CPU, ...routes];
  const expected = expectedMarathon(ranks, STEPS);
  const outcomes = await onEachChoice(ranks, choices, [MARATHON, runMarathon], STEPS);
  for (const [choice, byRank] of outcomes.entries()) {
    for (const { tokens, residuals } of byRank) {
      const label = JSON.stringify(choices[choice]);
      expect(tokens, label).toEqual(expected.tokens);
      const firstWrong = residuals.map((values, call) =>
        values.findIndex((value, i) => value !== expected.residuals[call]?.[i]),
      );
      expect(firstWrong, label).toEqual(residuals.map(() => -1));
    }
  }
});
