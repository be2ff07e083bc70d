import { describe, expect, it } from 'vitest';
import { FULL, NO_CUDA, openCpu, using, worstError } from '../../support/kernels.js';
import { Random } from '../../support/random.js';
import { FLOAT32_ERROR } from '../cpu-matmul/reference.js';
import { type Router, route, routerOf } from '../routers.js';
import { gpu } from './problems.js';

const ROUTERS: Record<string, Router> = {
  'sigmoid with a bias': routerOf({ experts: 67, used: 8, hidden: 1060 }, true),
  'sigmoid in groups': routerOf({ experts: 160, groups: 4, groupsUsed: 2 }, true),
  'groups of one': routerOf({ experts: 40, groups: 40, groupsUsed: 5 }, true),
  'softmax, not normalised': routerOf({ gate: 'softmax', normalize: false, experts: 7, hidden: 36 }, false),
  'softmax in groups': routerOf({ gate: 'softmax', groups: 8, groupsUsed: 3, used: 9 }, false),
  '384 experts': routerOf({ experts: 384, used: 8, hidden: 64 }, true),
};

function expectMatchesCpu(router: Router, rows: number): void {
  const x = new Random(rows).floats(rows * router.hidden);
  const actual = route(gpu(), router, x, 1);
  const expected = using(openCpu(), (cpu) => route(cpu, router, x, 1));
  expect(actual.ids).toEqual(expected.ids);
  expect(worstError(actual.weights, expected.weights, router.used)).toBeLessThan(FLOAT32_ERROR);
}

describe.skipIf(NO_CUDA)('route', () => {
  describe.each(Object.entries(ROUTERS))('%s', (_, router) => {
    const { hidden, used, experts } = router;

    it.each([1, 8, 9, 70, 257])('chooses for %i rows as the CPU does', (rows) => expectMatchesCpu(router, rows));

    it('gives ties to the lowest ids', () => {
      const { ids } = route(gpu(), { ...router, bias: undefined }, new Float32Array(hidden));
      expect(ids).toEqual([...Array(used).keys()]);
    });

    it.each([Number.NaN, Number.POSITIVE_INFINITY])('chooses distinct experts from an input of %d', (value) => {
      const { ids } = route(gpu(), router, new Float32Array(hidden).fill(value, 3, 4));
      expect(new Set(ids.filter((id) => id >= 0 && id < experts)).size).toBe(used);
    });
  });

  it.each(FULL ? [1, 8, 130, 260] : [1])("chooses at GLM-5's shape for %i rows", (rows) => {
    expectMatchesCpu(routerOf({ experts: 256, used: 8, hidden: 6144 }, true), rows);
  });

  it('chooses among more experts than every warp has shared memory for', () => {
    expectMatchesCpu(routerOf({ experts: 1024, used: 4, hidden: 32 }, true), 18);
  });

  it("takes rows wider than one block's loads, as DeepSeek-V3's are", () => {
    expectMatchesCpu(routerOf({ experts: 12, hidden: 7168 }, true), 3);
  });
});
