import { expect, test } from 'vitest';
import { soak } from './soak.js';

test('a short soak: every request that stays gets its right reply through two kills', async () => {
  const { outcomes, faults } = await soak({
    requests: 200,
    connections: 32,
    kills: 2,
    heavyRounds: 0,
    ranks: 2,
    seed: 1,
    samplesMemory: false,
    seconds: 600,
  });
  expect(faults).toEqual([]);
  expect(outcomes.blamed).toBe(0);
  expect(outcomes.right).toBeGreaterThan(150);
  expect(Math.min(outcomes.left, outcomes.refused)).toBeGreaterThan(0);
});
