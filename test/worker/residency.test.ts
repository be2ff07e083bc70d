import { expect, test } from 'vitest';
import { indices, sum } from '../../src/checks/formulas.js';
import { Residency } from '../../src/worker/residency.js';
import { Random } from '../support/random.js';

const [EXPERTS, USED] = [256, 8];

/** A device that only counts. Each of its layers has a popularity of its own, by Zipf's law. */
class Traffic {
  readonly residency: Residency;
  swaps = 0;
  mostSwaps = 0;
  private readonly random = new Random(1);
  private readonly isAbsent: boolean[];
  // About to wrap.
  private readonly counts: Uint32Array;
  private polled: Uint32Array;
  private orders: number[][] = [];
  private readonly cumulative: number[];

  constructor(
    private readonly layers: number,
    private readonly absent: number,
    skew: number,
  ) {
    this.isAbsent = indices(layers * EXPERTS).map((expert) => expert % EXPERTS < absent);
    this.counts = new Uint32Array(2 * layers * EXPERTS).fill(-20);
    this.polled = new Uint32Array(this.counts.length);
    let total = 0;
    this.cumulative = indices(EXPERTS).map((rank) => (total += (rank + 1) ** -skew));
    const poll = (into: Uint32Array): void => {
      into.set(this.polled);
      this.polled = this.counts.slice();
    };
    const layer = { firstUnit: indices(EXPERTS + 1), inHost: indices(absent) };
    this.residency = new Residency({ poll, swap: (pairs) => this.swap(pairs) }, Array(layers).fill(layer));
  }

  change(): void {
    this.orders = indices(this.layers).map(() => this.random.shuffled(indices(EXPERTS)));
  }

  /** One row a step. Gives the share that missed, and the share that the best fixed choice would have. */
  run(steps: number): { missed: number; best: number } {
    const byRank = indices(EXPERTS).fill(0);
    let misses = 0;
    for (let step = 0; step < steps; step++) {
      this.residency.beforeStep();
      for (const [layer, order] of this.orders.entries()) {
        for (const rank of this.choose()) {
          const expert = layer * EXPERTS + (order[rank] as number);
          (this.counts[2 * expert + Number(this.isAbsent[expert])] as number)++;
          (byRank[rank] as number)++;
          misses += Number(this.isAbsent[expert]);
        }
      }
    }
    return { missed: misses / sum(byRank), best: sum(byRank.slice(EXPERTS - this.absent)) / sum(byRank) };
  }

  private choose(): Set<number> {
    const ranks = new Set<number>();
    while (ranks.size < USED) {
      const point = this.random.uniform() * (this.cumulative.at(-1) as number);
      ranks.add(this.cumulative.findIndex((total) => total > point));
    }
    return ranks;
  }

  private swap(pairs: Int32Array): void {
    for (const [at, expert] of pairs.entries()) {
      const isSound = this.isAbsent[expert] === (at % 2 === 0) && expert >> 8 === (pairs[at ^ 1] as number) >> 8;
      if (!isSound) throw new Error(`expert ${expert} cannot take that place`);
      this.isAbsent[expert] = at % 2 === 1;
    }
    this.swaps += pairs.length / 2;
    this.mostSwaps = Math.max(this.mostSwaps, pairs.length / 2);
  }
}

test.each([
  [75, 52, 1],
  [12, 128, 1],
  [12, 128, 0.6],
  [12, 200, 1.3],
  [12, 52, 0.6],
])(
  '%i layers with %i absent and a skew of %f miss within 2 points of the best, 2,000 steps after a change',
  (layers, absent, skew) => {
    const traffic = new Traffic(layers, absent, skew);
    traffic.change();
    traffic.run(2000);
    traffic.change();
    const before = traffic.run(20);
    expect(before.missed).toBeGreaterThan(before.best + 0.05);
    traffic.run(1780);
    const { missed, best } = traffic.run(200);
    expect(missed).toBeLessThan(best + 0.02);
    expect(traffic.mostSwaps).toBeLessThanOrEqual(16);
  },
);

test('even routing, in which no swap helps, spends under 3% of its misses on them', () => {
  const traffic = new Traffic(12, 128, 0);
  traffic.change();
  traffic.run(2000);
  const { choices, misses, swaps } = traffic.residency.takeTraffic();
  // The last two periods are not yet reported.
  expect([choices, swaps]).toEqual([(2000 - 16) * 12 * USED, traffic.swaps]);
  expect(misses / choices).toBeCloseTo(0.5, 1);
  expect(swaps / misses).toBeLessThan(0.03);
});
