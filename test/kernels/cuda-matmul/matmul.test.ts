import { describe, expect, it } from 'vitest';
import {
  addon,
  FULL,
  filled,
  type HostMatrix,
  loaded,
  NO_CUDA,
  openCpu,
  randomMatrix,
  readFloats,
  runOperations,
  using,
  worstError,
} from '../../support/kernels.js';
import { TYPES } from '../cpu-matmul/reference.js';
import { activations, expectMatchesCpu, gpu, MATMUL_ERROR, projection, solve } from './problems.js';

const FORMS = [
  { form: 'GEMV', rows: 5 },
  { form: 'GEMM', rows: 19 },
];

function matrices(cols: number, parts: readonly (readonly [string, number])[]): HostMatrix[] {
  return parts.map(([name, rows], index) => randomMatrix(name, { rows, cols }, `part ${index}`));
}

describe.skipIf(NO_CUDA).each(FORMS)('matmuls by $form', ({ rows }) => {
  it.each(TYPES)('multiply by $name', ({ name, blockSize }) => {
    expectMatchesCpu(projection([randomMatrix(name, { rows: 37, cols: blockSize > 32 ? 768 : 736 }, name)], rows));
  });

  it.each([32, 64, 128, 160, 192, 352, 1376])('take %i columns', (cols) => {
    const parts = [
      ['Q8_0', 40],
      ['MXFP4', 33],
      ['F32', 48],
      ['Q5_1', 35],
    ] as const;
    expectMatchesCpu(projection(matrices(cols, parts), rows));
  });

  it.each([
    ['f32', [300, 4, 125, 1]],
    ['operand', [288, 32, 96, 64]],
  ] as const)('share one input among weights of any type and height, into %s', (format, heights) => {
    const parts = ['Q4_K', 'F16', 'Q6_K', 'Q8_0'].map((name, index) => [name, heights[index] as number] as const);
    for (const cols of [256, 2048]) expectMatchesCpu(projection(matrices(cols, parts), rows, { format }));
  });

  it.each([
    ['Q8_0', 48, 192, 'f32'],
    ['Q4_K', 32, 512, 'operand'],
    ['BF16', 21, 96, 'f32'],
    ['Q5_0', 24, 32, 'operand'],
  ] as const)('give each head its own group of %s, %i x %i, into %s', (name, height, cols, format) => {
    expectMatchesCpu(projection([randomMatrix(name, { groups: 4, rows: height, cols }, name)], rows, { format }));
  });

  it.each([
    ['F16', 'Q4_K'],
    ['Q4_K', 'F16'],
  ])('take 176 strips, with %s in the middle and %s last', (middle, last) => {
    const parts = matrices(512, [
      ['Q4_K', 2432],
      [middle, 320],
      [last, 64],
    ]);
    expectMatchesCpu(projection(parts, rows, { format: 'operand' }));
  });

  // The middle two straddle the ends of the usual scale's range.
  it.each([1e-25, 5e-5, 400, 1e25])('take inputs of size %d, with a block of zeros among them', (size) => {
    const values = activations(rows * 512).map((value, at) => (at % 512 < 16 ? 0 : value * size));
    expectMatchesCpu(projection(matrices(512, [['Q4_K', 64]]), rows, { values, format: 'operand' }));
  });

  it('keep small inputs that lie beside a huge one which meets a zero weight', () => {
    const weight = randomMatrix('F32', { rows: 32, cols: 256 }, 'zero column');
    for (let row = 0; row < 32; row++) weight.blocks.fill(0, row * 1024, row * 1024 + 4);
    const values = activations(rows * 256).map((value, at) => (at % 256 === 0 ? 1e6 : value));
    expectMatchesCpu(projection([weight], rows, { values }));
  });

  it.each([
    ['F32', 1e12],
    ['F32', 1e-20],
    ['BF16', 1e12],
    ['BF16', 1e-20],
    ['MXFP4', 1e12],
    ['MXFP4', 1e-20],
    ['Q8_0', 1e7],
    ['Q4_K', 1e7],
    ['Q4_K', 1e-3],
    ['Q6_K', 1e7],
    ['Q5_1', 1e-4],
  ])('take rows of %s that are %d times their neighbours', (name, gain) => {
    const weight = randomMatrix(name, { rows: 128, cols: 256 }, name);
    const others = randomMatrix(name, { rows: 128, cols: 256, gain }, 'others').blocks;
    const size = others.length / 128;
    for (let row = 1; row < 128; row += 2) weight.blocks.set(others.subarray(row * size, (row + 1) * size), row * size);
    const problem = projection([weight], rows);
    const [[actual], [expected]] = [solve(gpu(), problem), using(openCpu(), (cpu) => solve(cpu, problem))];
    for (const parity of [0, 1]) {
      const pick = (values?: Float32Array): Float32Array =>
        (values as Float32Array).filter((_, at) => at % 2 === parity);
      expect(worstError(pick(actual), pick(expected))).toBeLessThan(MATMUL_ERROR);
    }
  });

  it.each(['f32', 'operand'] as const)('pass on what is not finite to its own row of %s only', (format) => {
    const values = new Float32Array(rows * 96);
    [values[96 + 40], values[192 + 95]] = [Number.NaN, Number.POSITIVE_INFINITY];
    const [sums] = solve(gpu(), projection(matrices(96, [['Q4_0', 32]]), rows, { values, format })) as [Float32Array];
    expect(sums.subarray(32, 96).some(Number.isFinite)).toBe(false);
    expect([...sums.subarray(0, 32), ...sums.subarray(96)].every((value) => value === 0)).toBe(true);
  });
});

describe.skipIf(NO_CUDA)('matmuls', () => {
  it.each([1, 8, 9, 64, 65, 200])('take %i rows', (rows) => {
    expectMatchesCpu(
      projection(
        matrices(1024, [
          ['Q4_K', 160],
          ['Q8_0', 32],
        ]),
        rows,
        { format: 'operand' },
      ),
    );
  });

  it('take a matrix that is loaded in several pieces', () => {
    expectMatchesCpu(projection([randomMatrix('F32', { groups: 2, rows: 300, cols: 4096 }, 'pieces')], 1));
  });

  describe.each(FULL ? [1, 8, 130] : [1])("at GLM-5's shapes for one of 8 ranks, with %i rows", (rows) => {
    it('make the latents and the index key', () => {
      expectMatchesCpu(
        projection(
          matrices(6144, [
            ['Q4_K', 2048],
            ['Q8_0', 576],
            ['Q5_K', 128],
            ['Q4_K', 32],
          ]),
          rows,
        ),
      );
    });

    it('make the queries', () => {
      const parts = [
        ['Q8_0', 1536],
        ['Q8_0', 512],
        ['Q4_K', 4096],
      ] as const;
      expectMatchesCpu(projection(matrices(2048, parts), rows, { format: 'operand' }));
    });

    it.each([
      [512, 192, 'f32'],
      [256, 512, 'operand'],
    ] as const)('map heads by %i x %i', (height, cols, format) => {
      expectMatchesCpu(
        projection([randomMatrix('Q8_0', { groups: 8, rows: height, cols }, 'heads')], rows, { format }),
      );
    });

    it.skipIf(!FULL)("make attention's output", () =>
      expectMatchesCpu(projection(matrices(2048, [['Q5_K', 6144]]), rows)),
    );

    it.skipIf(!FULL || rows > 8)('make the logits', () =>
      expectMatchesCpu(projection(matrices(6144, [['Q6_K', 19360]]), rows)),
    );
  });
});

describe.skipIf(NO_CUDA)('embed', () => {
  it.each(TYPES)("gives this rank's rows of $name, and zeros otherwise", ({ name, blockSize }) => {
    const cols = blockSize > 32 ? 512 : 480;
    const table = randomMatrix(name, { rows: 27, cols }, name);
    const tokens = Array.from({ length: 30 }, (_, index) => 99 + index);
    const padding = 5;
    const rows = Int32Array.from(tokens.flatMap((token, index) => [token, index === padding ? -1 : index, 0, 0]));
    const device = gpu();
    const output = filled(device, 'f32', cols, new Float32Array(30 * cols).fill(1));
    const fields = { rows: filled(device, 'i32', 4, rows), table: loaded(device, table), output };
    runOperations(device, [{ kind: 'embed', firstToken: 100, ...fields }], { rows: 30 });
    const expected = new Float32Array(30 * cols);
    expected.set(addon.dequantize(table.type, table.blocks), cols);
    expected.fill(0, padding * cols, (padding + 1) * cols);
    expect(worstError(readFloats(device, output), expected, cols)).toBe(0);
  });
});

it.runIf(FULL && !NO_CUDA)("batched_matmul takes more rows than a grid's second dimension holds", () => {
  const weight = randomMatrix('Q8_0', { groups: 2, rows: 16, cols: 32 }, 'heads');
  expectMatchesCpu(projection([weight], 65_541, { format: 'operand' }));
});

it.skipIf(NO_CUDA)('a prompt multiplies by float and quantized weights of one input', () => {
  const parts = ['Q8_0', 'F32', 'Q5_1', 'BF16'].map((name, index) => [name, 32 + index] as const);
  expectMatchesCpu(projection(matrices(160, parts), 259));
});
