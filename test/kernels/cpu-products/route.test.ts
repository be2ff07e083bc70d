import { describe, expect, it } from 'vitest';
import type { CpuIsa } from '../../../src/addon/types.js';
import { openCpu, using, worstError } from '../../support/kernels.js';
import { Random } from '../../support/random.js';
import { type Router, route, routerOf } from '../routers.js';
import { cannotRun, FLOAT32_ERROR, ISAS } from './reference.js';

function sum(values: readonly number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

function best<T extends { score: number }>(items: readonly T[], count: number): T[] {
  return [...items].sort((a, b) => b.score - a.score).slice(0, count);
}

function plainRoute(router: Router, x: Float32Array): { id: number; weight: number }[] {
  const { experts, hidden, gate, groups } = router;
  const powers = Array.from({ length: experts }, (_, id) =>
    Math.exp(sum([...x].map((value, col) => value * (router.weight[id * hidden + col] as number)))),
  );
  const all = powers.map((power, id) => {
    const p = power / (gate === 'softmax' ? sum(powers) : 1 + power);
    return { id, p, score: p + (router.bias?.[id] ?? 0) };
  });
  const scoredGroups = Array.from({ length: groups }, (_, group) => {
    const members = all.slice((group * experts) / groups, ((group + 1) * experts) / groups);
    return { members, score: sum(best(members, gate === 'softmax' ? 1 : 2).map(({ score }) => score)) };
  });
  const allowed = best(scoredGroups, router.groupsUsed).flatMap(({ members }) => members);
  const chosen = best(allowed, router.used);
  const total = router.normalize ? sum(chosen.map(({ p }) => p)) + 1e-20 : 1;
  return chosen.map(({ id, p }) => ({ id, weight: (router.scale * p) / total }));
}

function routeOn(isa: CpuIsa, router: Router, x: Float32Array, padding = -1): ReturnType<typeof route> {
  // Even a device that rounds its operands routes in float32.
  return using(openCpu({ isa, operands: 'int8', threads: 2 }), (device) => route(device, router, x, padding));
}

const ROUTERS: Record<string, Router> = {
  'sigmoid with a bias': routerOf({ experts: 67, used: 8 }, true),
  'sigmoid in groups': routerOf({ groups: 4, groupsUsed: 2 }, true),
  'softmax, not normalised': routerOf({ gate: 'softmax', normalize: false, experts: 7, hidden: 35 }, false),
  'softmax in groups': routerOf({ gate: 'softmax', groups: 8, groupsUsed: 3, used: 9 }, false),
};

for (const isa of ISAS) {
  describe.skipIf(cannotRun(isa)).each(Object.entries(ROUTERS))(`route on ${isa}: %s`, (_, router) => {
    const { hidden, used, experts } = router;

    it('chooses and weighs as the formula does', () => {
      const x = new Random(1).floats(19 * hidden);
      const expected = Array.from({ length: 19 }, (_, row) =>
        row === 17
          ? Array.from({ length: used }, () => ({ id: -1, weight: 0 }))
          : plainRoute(router, x.subarray(row * hidden, (row + 1) * hidden)),
      ).flat();
      const { ids, weights } = routeOn(isa, router, x, 17);
      expect(ids).toEqual(expected.map(({ id }) => id));
      const expectedWeights = expected.map(({ weight }) => weight);
      expect(worstError(weights, expectedWeights, used)).toBeLessThan(FLOAT32_ERROR);
    });

    it('gives ties to the lowest ids', () => {
      const { ids } = routeOn(isa, { ...router, bias: undefined }, new Float32Array(hidden));
      expect(ids).toEqual([...Array(used).keys()]);
    });

    it.each([Number.NaN, Number.POSITIVE_INFINITY])('chooses distinct experts from an input of %d', (value) => {
      const { ids } = routeOn(isa, router, new Float32Array(hidden).fill(value, 3, 4));
      expect(new Set(ids.filter((id) => id >= 0 && id < experts)).size).toBe(used);
    });
  });
}
