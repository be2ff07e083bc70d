import { describe, expect, it } from 'vitest';
import { FULL, NO_CUDA } from '../../support/kernels.js';
import { TYPES } from '../cpu-matmul/reference.js';
import { expectMatchesCpu, fusedMoe, gpu, type Layer, MATMUL_ERROR, randomUnits, solve } from './problems.js';

/** Three matmuls, whose errors are independent, and SiLU steepens the gate's. */
const LAYER_ERROR = 2 * MATMUL_ERROR;

const upTo = (last: number): number[] => [...Array(last + 1).keys()];

function routed(
  types: string,
  firstUnit: readonly number[],
  used: number,
  width: number,
  hidden: number,
  gain = 1,
): Layer {
  return { routed: { units: randomUnits(types, firstUnit.at(-1) as number, width, hidden, gain), firstUnit, used } };
}

const LAYERS: Record<string, () => Layer> = {
  'a shared expert beside experts with none, one and several units': () => ({
    dense: randomUnits('Q5_K F16 Q5_0', 1, 608, 512),
    ...routed('Q4_K IQ2_XS Q6_K', [0, 1, 1, 4, 5, 5], 3, 256, 512),
  }),
  'a dense layer alone': () => ({ dense: randomUnits('Q8_0 Q4_1 F32', 1, 352, 96) }),
  'narrow units alone': () => routed('MXFP4 Q4_0 Q8_0', [0, 2, 3, 3, 7], 2, 32, 64),
  'wide units': () => routed('F32 F32 Q4_K', upTo(3), 2, 768, 160),
  '384 experts, few of them here': () =>
    routed(
      'Q8_0',
      upTo(384).map((e) => Math.floor(e / 8)),
      8,
      32,
      64,
    ),
  'experts that are all elsewhere': () => routed('F32', [...Array<number>(400).fill(0), 1], 1, 32, 32),
  "values past float16's range": () => routed('Q4_K Q4_K Q5_K', upTo(3), 2, 256, 256, 2000),
};

describe.skipIf(NO_CUDA)('fused_moe', () => {
  describe.each([1, 8, 21, 257])('on %i rows', (rows) => {
    it.each(Object.entries(LAYERS))('computes %s', (_, layer) =>
      expectMatchesCpu(fusedMoe(layer(), rows), LAYER_ERROR),
    );
  });

  it.each(TYPES)('takes $name in GEMV and GEMM', ({ name }) => {
    for (const rows of [2, 9]) expectMatchesCpu(fusedMoe(routed(name, upTo(1), 1, 256, 256), rows), LAYER_ERROR);
  });

  it.each([200, 256, 300])("cuts an expert's rows into batches, of %i in all", (rows) => {
    const layer = { dense: randomUnits('Q8_0', 1, 32, 64), ...routed('Q4_0', [0, 2, 3, 3, 4], 3, 96, 64) };
    expectMatchesCpu(fusedMoe(layer, rows), LAYER_ERROR);
  });

  it.runIf(FULL)("takes more rows than a grid's second dimension holds", () => {
    expectMatchesCpu(fusedMoe(routed('Q8_0', upTo(3), 2, 32, 32), 65_541), LAYER_ERROR);
  });

  it('sorts among more experts than there is room for a counter a lane', () => {
    const firstUnit = upTo(2000).map((expert) => Math.floor(expert / 100));
    expectMatchesCpu(fusedMoe(routed('Q8_0', firstUnit, 8, 32, 32), 300), LAYER_ERROR);
  });

  it("gives a row the same bits wherever it lands among its expert's rows", () => {
    const layer = routed('Q4_0', upTo(3), 2, 64, 64);
    const choices = (others: readonly number[]): Int32Array =>
      Int32Array.from([...Array(79).fill(others).flat(), 0, 1]);
    const [alone, last] = [
      [2, -1],
      [1, 0],
    ].map((others) => solve(gpu(), fusedMoe(layer, 80, choices(others)))[0]?.slice(-64));
    expect(last).toEqual(alone);
  });

  it.skipIf(!FULL)('takes 8,192 rows, in slices of the output', () => {
    const firstUnit = upTo(384).map((expert) => Math.floor(expert / 16));
    expectMatchesCpu(fusedMoe(routed('Q8_0', firstUnit, 8, 32, 544), 8192), LAYER_ERROR);
  });

  describe.skipIf(!FULL).each([1, 8, 70])("at GLM-5's shapes for one of 8 ranks, with %i rows", (rows) => {
    it('computes 12 of the experts and the shared one', () => {
      const layer = { dense: randomUnits('Q8_0', 1, 256, 6144), ...routed('Q4_K Q4_K Q5_K', upTo(12), 8, 256, 6144) };
      expectMatchesCpu(fusedMoe(layer, rows), LAYER_ERROR);
    });

    it('computes a dense layer', () => {
      expectMatchesCpu(fusedMoe({ dense: randomUnits('Q4_K Q4_K Q6_K', 1, 1536, 6144) }, rows), LAYER_ERROR);
    });
  });
});
