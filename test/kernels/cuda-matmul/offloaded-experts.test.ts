import { describe, expect, test } from 'vitest';
import { type Device, EXPERT_ROLES, type ExpertMatrices, type Matrix } from '../../../src/addon/types.js';
import { indices } from '../../../src/checks/formulas.js';
import { filled, type HostMatrix, loaded, NO_CUDA, readFloats, runOperations } from '../../support/kernels.js';
import { Random } from '../../support/random.js';
import { activations, gpu, randomChoices, randomUnits } from './problems.js';

const [HIDDEN, USED, EXPERTS] = [256, 2, 6];
/** Experts 0, 2 and 5 have one unit, 3 and 4 have two, and 1 is another rank's. */
const firstUnit = [0, 1, 1, 2, 4, 6, 7];

const LAYERS = ['Q4_K IQ2_XS Q5_0', 'NVFP4 NVFP4 Q8_0', 'F16 Q6_K Q4_0'].map((types): ExpertMatrices<HostMatrix> => {
  const scales = new Random(1).floats(7).map((value) => 2 ** value);
  const [gate, up, down] = randomUnits(types, 7, 32, HIDDEN).map((host) =>
    types.startsWith('NVFP4') ? { ...host, scaled: true, scales } : host,
  ) as [HostMatrix, HostMatrix, HostMatrix];
  return { gate, up, down };
});

const choicesOf = (rows: number): Int32Array =>
  randomChoices({ routed: { units: [] as never, firstUnit, used: USED } }, rows);

function run(device: Device, matrices: ExpertMatrices<Matrix>, rows: number): Float32Array {
  const routed = {
    ...matrices,
    firstUnit,
    experts: filled(device, 'i32', USED, choicesOf(rows)),
    weights: filled(device, 'f32', USED, new Random(2).floats(rows * USED)),
  };
  const input = filled(device, 'operand', HIDDEN, activations(rows * HIDDEN));
  const output = device.createBuffer({ format: 'f32', rows, width: HIDDEN });
  runOperations(device, [{ kind: 'fused_moe', input, routed, output }], { rows });
  return readFloats(device, output);
}

function offload(inHost: number[], streams: boolean) {
  const experts = gpu().offloadExperts({ layers: LAYERS.map((layer) => ({ ...layer, firstUnit, inHost })), streams });
  for (const [at, layer] of LAYERS.entries())
    for (const role of EXPERT_ROLES)
      gpu().load(experts.layers[at]?.[role] as Matrix, layer[role].blocks, layer[role].scales);
  return experts;
}

const inEachLayer = (pairs: number[]): Int32Array =>
  Int32Array.from(LAYERS.flatMap((_, layer) => pairs.map((expert) => layer * EXPERTS + expert)));

describe.skipIf(NO_CUDA)('offloaded experts', () => {
  test.each([
    [1, false],
    [7, false],
    [40, true],
    [260, false],
    [260, true],
  ])('give the bits of resident ones, wherever they lie, on %i rows; streamed: %s', (rows, streams) => {
    const expected = LAYERS.map(({ gate, up, down }) =>
      run(gpu(), { gate: loaded(gpu(), gate), up: loaded(gpu(), up), down: loaded(gpu(), down) }, rows),
    );
    expect(expected.every((values) => values.some((value) => value !== 0))).toBe(true);
    const all = offload(indices(EXPERTS), streams);
    expect(all.layers.map((layer) => run(gpu(), layer, rows))).toEqual(expected);
    const some = offload([2, 4], streams);
    // By then the first layer has been copied ahead, which a swap must not leave standing.
    for (const pairs of [[], [2, 0, 4, 3], [0, 5]]) {
      gpu().swapExperts(some, inEachLayer(pairs));
      expect(some.layers.map((layer) => run(gpu(), layer, rows))).toEqual(expected);
    }
  });

  test.each([3, 40, 260])('have each choice of %i rows counted, as a hit or a miss', (rows) => {
    const experts = offload([2, 4], false);
    gpu().swapExperts(experts, Int32Array.of(EXPERTS + 4, EXPERTS + 3));
    run(gpu(), experts.layers[1] as ExpertMatrices<Matrix>, rows);
    const [counts, expected] = [0, 1].map(() => new Uint32Array(2 * EXPERTS * LAYERS.length)) as [
      Uint32Array,
      Uint32Array,
    ];
    gpu().pollExpertCounts(experts, counts);
    expect(counts).toEqual(expected);
    for (const expert of choicesOf(rows).filter((each) => each >= 0 && each !== 1))
      (expected[2 * (EXPERTS + expert) + Number(expert === 2 || expert === 3)] as number)++;
    gpu().pollExpertCounts(experts, counts);
    expect(counts).toEqual(expected);
  });

  test('refuse a swap that would lose weights, and any other operation', () => {
    const experts = offload([2, 4], false);
    for (const pairs of [[0, 2], [2, 3], [2, EXPERTS], [2, 0, 2, 5], [2], [2, 99]])
      expect(() => gpu().swapExperts(experts, Int32Array.from(pairs))).toThrow(
        /swap takes pairs|can change places only/,
      );
    const [first, second] = experts.layers as [ExpertMatrices<Matrix>, ExpertMatrices<Matrix>];
    expect(() => run(gpu(), { ...first, down: second.down }, 1)).toThrow('the layer that they were made as');
    expect(() => run(gpu(), { ...first, gate: loaded(gpu(), LAYERS[0]?.gate as HostMatrix) }, 1)).toThrow(
      'can be offloaded',
    );
  });
});
