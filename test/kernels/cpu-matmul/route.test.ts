import { describe, expect, it } from 'vitest';
import type { CpuIsa } from '../../../src/addon/types.js';
import { openCpu, using, worstError } from '../../support/kernels.js';
import { Random } from '../../support/random.js';
import { openReference } from '../../support/reference-device.js';
import { type Router, route, routerOf } from '../routers.js';
import { cannotRun, FLOAT32_ERROR, ISAS } from './reference.js';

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
      const expected = route(openReference(), router, x, 17);
      const { ids, weights } = routeOn(isa, router, x, 17);
      expect(ids).toEqual(expected.ids);
      expect(worstError(weights, expected.weights, used)).toBeLessThan(FLOAT32_ERROR);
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
