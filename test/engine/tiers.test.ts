// What the tiers and the order of eviction do for conversations, on the fake model.
import { expect, test } from 'vitest';
import type { OffloadSettings } from '../../src/engine/scheduler/offload/types.js';
import { requestFor } from '../support/engine/requests.js';
import { Random } from '../support/random.js';
import { POISON } from './fake-model.js';
import { Simulation, type SimulationSettings } from './simulation.js';

const PAGE = 4;

function tiers(hostBlocks: number, diskBlocks: number = 0): OffloadSettings {
  const disk = diskBlocks > 0 ? { slots: diskBlocks, files: [] } : undefined;
  return { blockSize: PAGE, hostBlocks, identity: '', maxDiskJobs: 4, disk };
}

const simulate = (settings: SimulationSettings): Simulation =>
  new Simulation({ pageSize: PAGE, length: 160, ...settings });
const random = new Random(1);
const tokens = (count: number): number[] => Array.from({ length: count }, () => random.below(POISON));

/** Each round's share of the histories that was cached. They share a system prompt, and end at 30 pages. */
function takeTurns(simulation: Simulation, agents: number, rounds: number, atOnce: number = 1): number[] {
  const system = tokens(PAGE);
  const histories = Array.from({ length: agents }, () => [...system, ...tokens(116 - 3 * rounds)]);
  return Array.from({ length: rounds }, () => {
    let [cached, all] = [0, 0];
    for (let first = 0; first < agents; first += atOnce) {
      const batch = histories.slice(first, first + atOnce);
      const outcomes = batch.map((history) => simulation.add(requestFor([...history], { maxTokens: 2 })));
      simulation.drain();
      for (const [at, history] of batch.entries()) {
        cached += (outcomes[at]?.cachedTokens ?? 0) - PAGE;
        all += history.length - PAGE;
        history.push(...(outcomes[at]?.samples[0]?.tokens ?? []), ...tokens(1));
      }
    }
    return cached / all;
  });
}

test.each<[string, SimulationSettings, number]>([
  ['the device', { cachePages: 180 }, 20],
  ['the device, two at a time', { cachePages: 360 }, 40],
  ['host memory', { cachePages: 40, offload: tiers(180) }, 20],
  ['the disk', { cachePages: 40, offload: tiers(40, 180) }, 20],
])('with room in %s for three in ten conversations, a fifth of their tokens hit', (_, settings, agents) => {
  const [, ...later] = takeTurns(simulate(settings), agents, 6, agents / 20);
  expect(Math.min(...later)).toBeGreaterThanOrEqual(0.2);
});

test('conversations that have ended make way for new ones', () => {
  const simulation = simulate({ cachePages: 180 });
  takeTurns(simulation, 20, 3);
  expect(Math.min(...takeTurns(simulation, 5, 4).slice(1))).toBeGreaterThan(0.9);
});

test('a preempted request computes no full page again', () => {
  const rowsWith = (settings: SimulationSettings): number[] => {
    const simulation = simulate(settings);
    for (const first of [1, 2]) simulation.add(requestFor(Array(60).fill(first), { maxTokens: 60 }));
    simulation.drain();
    return [simulation.totalRows, simulation.scheduler.counters.preemptions];
  };
  const [[least = 0], [rows = 0, preemptions = 0], [without = 0]] = [
    rowsWith({ cachePages: 64 }),
    rowsWith({ cachePages: 40, offload: tiers(64) }),
    rowsWith({ cachePages: 40 }),
  ];
  expect(preemptions).toBeGreaterThan(0);
  expect(rows - least).toBeLessThanOrEqual(preemptions * PAGE);
  expect(without - least).toBeGreaterThan(30);
});

test('two requests share one transfer, and a stream goes on meanwhile', () => {
  const simulation = simulate({ cachePages: 40, offload: tiers(128) });
  const prompt = tokens(81);
  for (const each of [prompt, tokens(150)]) simulation.run(requestFor(each));
  const stream = simulation.add(requestFor([1], { maxTokens: 8 }));
  const waiting = [0, 1].map(() => simulation.add(requestFor(prompt)));
  while (simulation.plan() || simulation.complete());
  expect(stream.samples[0]?.tokens).toHaveLength(8);
  expect(waiting.map(({ cachedTokens }) => cachedTokens)).toEqual([undefined, undefined]);
  simulation.drain();
  expect(waiting.map(({ cachedTokens }) => cachedTokens)).toEqual([80, 80]);
  expect(simulation.scheduler.counters.hostTokens).toBeLessThanOrEqual(80);
});

test('keys that led to logits which are not finite leave every tier', () => {
  const simulation = simulate({ rows: 8, offload: tiers(64, 64) });
  expect(simulation.run(requestFor(tokens(40).with(1, POISON))).error).toBeDefined();
  const { host, disk } = simulation.scheduler.cache.offloader ?? {};
  expect([host?.fullCount, disk?.fullCount, simulation.tiers?.files.size]).toEqual([0, 0, 0]);
});
