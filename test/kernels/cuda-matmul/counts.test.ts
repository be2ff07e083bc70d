// The work that the matmuls do at GLM-5's shapes for one of 8 ranks, as the virtual GPU counts it.
import { describe, expect, it } from 'vitest';
import { sumOf } from '../../../src/bench/sum.js';
import { bankConflictRatio, countWork, type KernelWork, trafficOf } from '../../support/emulator/counters.js';
import { FULL, type HostMatrix, NO_CUDA, randomMatrix } from '../../support/kernels.js';
import { Random } from '../../support/random.js';
import { route, routerOf } from '../routers.js';
import { fusedMoe, gpu, type Problem, projection, randomChoices, randomUnits, solve } from './problems.js';

const ROWS = FULL ? [1, 4, 8] : [1, 8];
const GATED = [2 / 3, 1 / 3];

interface Case {
  readonly problem: Problem;
  /** Each one's share of the weights. */
  readonly launches: readonly number[];
  /** Each matrix, and how many of its groups the rows use. */
  readonly weights: readonly (readonly [HostMatrix, number])[];
}

function projecting(type: string, groups: number, heights: readonly number[], cols: number): (rows: number) => Case {
  let hosts: HostMatrix[] | undefined;
  return (rows) => {
    hosts ??= heights.map((height) => randomMatrix(type, { groups, rows: height, cols }, type));
    return { problem: projection(hosts, rows), launches: [1], weights: hosts.map((host) => [host, groups]) };
  };
}

/** With `count` of the 256 experts, so that rows share some. */
function experts(types: string, count: number): (rows: number) => Case {
  let made: { dense: ReturnType<typeof randomUnits>; units: ReturnType<typeof randomUnits> } | undefined;
  return (rows) => {
    made ??= { dense: randomUnits(types, 1, 256, 6144), units: randomUnits(types, count, 256, 6144) };
    const { dense, units } = made;
    const layer = { dense, routed: { units, firstUnit: [...Array(count + 1).keys()], used: 8 } };
    const used = new Set(randomChoices(layer, rows).filter((expert) => expert >= 0)).size;
    const weights = [...dense.map((host) => [host, 1] as const), ...units.map((host) => [host, used] as const)];
    return { problem: fusedMoe(layer, rows), launches: GATED, weights };
  };
}

function denseLayer(type: string): (rows: number) => Case {
  let dense: ReturnType<typeof randomUnits> | undefined;
  return (rows) => {
    dense ??= randomUnits(type, 1, 1536, 6144);
    return { problem: fusedMoe({ dense }, rows), launches: GATED, weights: dense.map((host) => [host, 1]) };
  };
}

const Q4_K_CASES = {
  'the latents and the index key': projecting('Q4_K', 1, [2048, 576, 128, 32], 6144),
  'the queries': projecting('Q4_K', 1, [1536, 512, 4096], 2048),
  "a dense layer's matrices": denseLayer('Q4_K'),
  'the experts': experts('Q4_K', FULL ? 40 : 12),
};

const GLM_CASES = {
  ...Q4_K_CASES,
  "the heads' keys": projecting('Q8_0', 8, [512], 192),
  "the heads' values": projecting('Q8_0', 8, [256], 512),
};

const OTHER_CASES = {
  'a Q5_K matrix': projecting('Q5_K', 1, [512], 2048),
  'a Q6_K matrix': projecting('Q6_K', 1, [512], 2048),
};

async function workOf({ problem }: Case): Promise<readonly KernelWork[]> {
  return (await countWork(() => solve(gpu(), problem))).kernels;
}

function expectLeanTraffic(kernels: readonly KernelWork[], sizes: readonly number[], usedBytes: number): void {
  const traffic = trafficOf(kernels, ({ size }) => sizes.includes(size));
  expect(traffic.distinctBytesRead).toBeGreaterThanOrEqual(usedBytes);
  expect(traffic.bytesRead / usedBytes).toBeLessThanOrEqual(1.05);
  expect(traffic.wideShare).toBeGreaterThanOrEqual(0.9);
  expect(traffic.sectorEfficiency).toBeGreaterThanOrEqual(0.95);
  expect(bankConflictRatio(kernels)).toBeLessThanOrEqual(1.1);
}

function expectLeanWeights(kernels: readonly KernelWork[], { weights }: Case): void {
  // A matrix takes its size in the file and a byte a row, which is also how its traffic is told from the rest.
  const sizes = weights.map(([{ blocks, groups, rows }]) => blocks.length + groups * rows);
  const usedBytes = sumOf(weights, ([{ blocks, groups }, used]) => (blocks.length / groups) * used);
  expectLeanTraffic(kernels, sizes, usedBytes);
}

describe.skipIf(NO_CUDA).each(ROWS)('on %i rows', (rows) => {
  it.each(Object.entries({ ...GLM_CASES, ...OTHER_CASES }))(
    '%s take few launches, bytes and instructions',
    async (name, make) => {
      const made = make(rows);
      const kernels = await workOf(made);
      expect(kernels).toHaveLength(made.launches.length);
      expectLeanWeights(kernels, made);
      const weights = sumOf(made.weights, ([{ rows, cols }, used]) => used * rows * cols);
      for (const [launch, kernel] of kernels.entries()) {
        expect(trafficOf([kernel]).sectorEfficiency).toBeGreaterThanOrEqual(0.95);
        if (name in Q4_K_CASES)
          expect(kernel.threadInstructions / (weights * (made.launches[launch] as number))).toBeLessThanOrEqual(3);
      }
    },
  );

  it('the router takes one launch, and reads its weights once', async () => {
    const router = routerOf({ experts: 256, used: 8, hidden: 6144 }, true);
    const { kernels } = await countWork(() => route(gpu(), router, new Random(1).floats(rows * 6144)));
    expect(kernels).toHaveLength(1);
    expectLeanTraffic(kernels, [router.weight.byteLength], router.weight.byteLength);
  });
});

describe.skipIf(NO_CUDA)('the GEMM kernels', () => {
  it.each([
    ['Q4_K', projecting('Q4_K', 1, [512], 2048)],
    ['Q8_0', projecting('Q8_0', 2, [256], 192)],
    ['experts', FULL ? Q4_K_CASES['the experts'] : experts('Q4_K Q4_K Q5_K', 8)],
  ])('reads %s once for up to 64 rows, with no bank conflicts', async (_, make) => {
    const made = make(FULL ? 64 : 12);
    expectLeanWeights(await workOf(made), made);
  });

  it("gives a float weight its own launch in prefill, and the others all of a block's warps", async () => {
    const hosts = [['Q8_0', 4096] as const, ['F32', 32] as const].map(([type, rows]) =>
      randomMatrix(type, { rows, cols: 32 }, type),
    );
    const { kernels } = await countWork(() => solve(gpu(), projection(hosts, 768)));
    expect(kernels.map(({ threads }) => threads)).toEqual([32, 256]);
  });

  it("sorts a prompt's choices among 256 experts with no bank conflicts", async () => {
    const routed = { units: randomUnits('Q8_0', 256, 32, 32), firstUnit: [...Array(257).keys()], used: 8 };
    const { kernels } = await countWork(() => solve(gpu(), fusedMoe({ routed }, 512)));
    const sorting = kernels.filter(({ kernel }) => kernel === 'moe_sort');
    expect(sorting).toHaveLength(1);
    expect(bankConflictRatio(sorting)).toBeLessThanOrEqual(1.1);
  });

  describe.each([9, 256])('on %i rows, takes no more launches than on one', (rows) => {
    it('for a projection with split columns', async () => {
      const kernels = await workOf(projecting('Q4_K', 1, [32], 2048)(rows));
      expect(kernels).toHaveLength(1);
      expect(kernels[0]?.blocks).toBeGreaterThan(Math.ceil(rows / 64));
    });

    it('for the router', async () => {
      const router = routerOf({ experts: 256, used: 8, hidden: 64 }, true);
      expect((await countWork(() => route(gpu(), router, new Random(1).floats(rows * 64)))).kernels).toHaveLength(1);
    });

    it('for the experts', async () => {
      const routed = { units: randomUnits('Q8_0', 9, 32, 64), firstUnit: [...Array(10).keys()], used: 8 };
      const problem = fusedMoe({ dense: randomUnits('Q8_0', 1, 32, 64), routed }, rows);
      expect((await countWork(() => solve(gpu(), problem))).kernels).toHaveLength(2);
    });
  });
});
