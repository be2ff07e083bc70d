// Where a model with recurrent state can start from.
import { expect, test } from 'vitest';
import { requestFor } from '../support/engine/requests.js';
import { Random } from '../support/random.js';
import { Simulation, type SimulationSettings } from './simulation.js';

const USER = 45;

const text = (seed: number, length: number): number[] => {
  const random = new Random(seed);
  return Array.from({ length }, () => random.below(40));
};

const withSnapshots = (snapshots: number, more: SimulationSettings = {}): Simulation =>
  new Simulation({ rows: 512, recurrent: { snapshots, drafts: 0 }, ...more });

test("a conversation's next turn starts at the last page of its reply, or of its prompt if the reply is dropped", () => {
  const simulation = withSnapshots(8);
  const prompt = text(1, 100);
  const [reply] = simulation.run(requestFor(prompt, { maxTokens: 70 })).samples;
  expect(simulation.plans[0]?.rows).toBe(100);
  expect(simulation.run(requestFor([...prompt, ...(reply?.tokens ?? []), ...text(2, 30)])).cachedTokens).toBe(160);
  expect(simulation.run(requestFor([...prompt, ...text(3, 90)])).cachedTokens).toBe(96);
});

test('the second request with a system prompt starts at its end', () => {
  const simulation = withSnapshots(8);
  const chat = (seed: number) => requestFor([...text(1, 117), USER, ...text(seed, 200)], { stopTokens: [USER] });
  simulation.run(chat(2));
  expect(simulation.run(chat(3)).cachedTokens).toBe(112);
});

test('where nothing marks its end, the second gets at least half of a shared prefix, and the third all', () => {
  const simulation = withSnapshots(12);
  const cached = [2, 3, 4].map(
    (seed) => simulation.run(requestFor([...text(1, 117), ...text(seed, 200)])).cachedTokens,
  );
  expect(cached).toEqual([0, 64, 112]);
});

test("a request's samples share its prompt", () => {
  const simulation = withSnapshots(8);
  simulation.run(requestFor(text(1, 200), { n: 4, maxTokens: 1 }));
  expect(simulation.totalRows).toBe(200 + 3 * 8);
});

test("a long reply keeps one snapshot, and evicts nobody's", () => {
  const simulation = withSnapshots(4);
  simulation.run(requestFor(text(1, 40)));
  simulation.run(requestFor(text(2, 5), { maxTokens: 600 }));
  expect(simulation.run(requestFor(text(1, 40))).cachedTokens).toBe(32);
});

test('a preempted sequence goes on from its last page', () => {
  const simulation = withSnapshots(8);
  const { id } = simulation.add(requestFor(text(1, 20), { maxTokens: 200 }));
  for (let step = 0; step < 150; step++) simulation.advance();
  simulation.scheduler.pause(id);
  simulation.scheduler.resume(id);
  simulation.drain();
  expect(simulation.totalRows).toBeLessThanOrEqual(220 + 16);
});
