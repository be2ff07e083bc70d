import { describe, expect, it } from 'vitest';
import type { Device } from '../../../src/addon/types.js';
import {
  addon,
  FULL,
  filled,
  type HostMatrix,
  loaded,
  openCpu,
  randomMatrix,
  readFloats,
  runOperations,
  using,
  worstError,
} from '../../support/kernels.js';
import { Random } from '../../support/random.js';
import {
  activations,
  cannotRun,
  FLOAT32_ERROR,
  ISAS,
  OPERANDS,
  type Operands,
  openRounding,
  TYPES,
} from './reference.js';

const precise = (operands: Operands): Operands => (operands === 'int8' ? 'int16' : operands);

const UNTOUCHED = -12345;

/** Runs `matmul`, or `batched_matmul` for a weight with groups, and checks that the row after the last is left alone. */
function matmul(device: Device, weights: readonly HostMatrix[], inputs: Float32Array): Float32Array[] {
  const { groups, cols } = weights[0] as HostMatrix;
  const rows = inputs.length / (groups * cols);
  const padded = new Float32Array(inputs.length + groups * cols).fill(1);
  padded.set(inputs);
  const input = filled(device, 'operand', groups * cols, padded);
  const parts = weights.map((host) => {
    const width = groups * host.rows;
    const output = filled(device, 'f32', width, new Float32Array((rows + 1) * width).fill(UNTOUCHED));
    return { weight: loaded(device, host), output };
  });
  if (groups > 1) {
    const operations = parts.map((part) => ({ kind: 'batched_matmul', input, ...part }) as const);
    runOperations(device, operations, { rows });
  } else {
    runOperations(device, [{ kind: 'matmul', over: 'outputs', input, parts }], { rows: 1, outputs: rows });
  }
  return parts.map(({ output }) => {
    const values = readFloats(device, output);
    expect(new Set(values.subarray(-output.width))).toEqual(new Set([UNTOUCHED]));
    return values.subarray(0, -output.width);
  });
}

function expectMatchesReference(
  options: Required<Omit<NonNullable<Parameters<typeof openCpu>[0]>, 'tpGroup'>>,
  weights: readonly HostMatrix[],
  inputs: Float32Array,
): void {
  const results = using(openCpu(options), (device) => matmul(device, weights, inputs));
  for (const [index, expected] of matmul(openRounding(options.operands), weights, inputs).entries())
    expect(worstError(results[index] as Float32Array, expected)).toBeLessThan(FLOAT32_ERROR);
}

for (const isa of ISAS) {
  describe.skipIf(cannotRun(isa)).each(OPERANDS)(`matmuls on ${isa} with %s operands`, (operands) => {
    const options = { isa, operands, threads: 2 };

    it.each(TYPES)('multiply by $name', ({ name, blockSize }) => {
      const cols = 3 * Math.max(32, blockSize);
      const weight = randomMatrix(name, { rows: 37, cols }, name);
      // One row and two have kernels of their own.
      for (const rows of [1, 2, 6, 15])
        expectMatchesReference(options, [weight], activations(new Random(1), rows * cols, operands));
    });

    // Bytes of 0xff make every code as large as it gets, which is where sums in 16 bits would overflow.
    it.each([
      ['Q4_0', 2, 0xff],
      ['Q5_1', 4, 0xff],
      ['Q8_0', 2, 0x7f],
      ['Q5_K', 4, 0xff],
      ['IQ4_NL', 2, 0xff],
      ['MXFP4', 1, 0x77],
    ] as const)('do not saturate on the largest codes of %s', (name, scaleBytes, fill) => {
      const weight = randomMatrix(name, { rows: 16, cols: 256 }, name);
      const blockBytes = TYPES.find((type) => type.name === name)?.blockBytes as number;
      for (let at = 0; at < weight.blocks.length; at += blockBytes) {
        weight.blocks.fill(fill, at + scaleBytes, at + blockBytes);
      }
      expectMatchesReference(options, [weight], new Float32Array(512).fill(1).fill(-1, 256));
    });

    it('share one input among weights of different types and heights', () => {
      const weights = Object.entries({ Q4_K: 300, F16: 4, Q6_K: 125, Q8_0: 1 }).map(([name, rows]) =>
        randomMatrix(name, { rows, cols: 256 }, name),
      );
      expectMatchesReference(options, weights, activations(new Random(2), 35 * 256, operands));
    });

    it('take more rows than are rounded at once', () => {
      const weight = randomMatrix('Q5_0', { rows: 9, cols: 96 }, 'tall');
      expectMatchesReference(options, [weight], activations(new Random(3), 1030 * 96, operands));
    });

    it.each(['Q8_0', 'BF16'])('give each head its own group of %s', (name) => {
      const weight = randomMatrix(name, { groups: 3, rows: 21, cols: 64 }, 'heads');
      expectMatchesReference(options, [weight], activations(new Random(4), 34 * 3 * 64, precise(operands)));
    });

    it.each([
      ['Q4_K', 'Q6_K', 'F16', 'Q8_0'],
      ['Q2_K', 'Q3_K', 'Q5_K', 'IQ4_XS'],
      ['IQ1_M', 'IQ2_S', 'Q5_1', 'MXFP4'],
    ])('give a row the same bits whatever the threads and the other rows: %s, %s, %s, %s', (...names) => {
      const weights = names.map((name) => randomMatrix(name, { rows: 700, cols: 512 }, name));
      const inputs = new Random(5).floats(9 * 512);
      const together = using(openCpu({ ...options, threads: 3 }), (device) => matmul(device, weights, inputs));
      for (const rows of [1, 2]) {
        const few = using(openCpu({ ...options, threads: 1 }), (device) =>
          matmul(device, weights, inputs.subarray(0, rows * 512)),
        );
        expect(together.map((values) => values.subarray(0, rows * 700))).toEqual(few);
      }
    });

    it('keep zeros zero, and pass on what is not finite to its own row only', () => {
      const inputs = new Float32Array(4 * 64);
      [inputs[64 + 40], inputs[128 + 3], inputs[192]] = [Number.NaN, Number.POSITIVE_INFINITY, 1e-42];
      const weight = randomMatrix('Q4_0', { rows: 5, cols: 64 }, 'edges');
      const [values] = using(openCpu(options), (device) => matmul(device, [weight], inputs)) as [Float32Array];
      expect(values.subarray(0, 5).every((value) => value === 0)).toBe(true);
      expect(values.subarray(5, 15).some(Number.isFinite)).toBe(false);
      expect(values.subarray(15).every((value) => Math.abs(value) < 1e-40)).toBe(true);
    });

    it.skipIf(!FULL).each(TYPES)("multiply by $name at GLM-5's width", ({ name }) => {
      const weight = randomMatrix(name, { rows: 290, cols: 6144 }, name);
      expectMatchesReference(options, [weight], activations(new Random(6), 19 * 6144, operands));
    });
  });

  describe.skipIf(cannotRun(isa))(`embed on ${isa}`, () => {
    it.each(TYPES)("gives this rank's rows of $name exactly, and zeros otherwise", ({ name }) => {
      const table = randomMatrix(name, { rows: 275, cols: 512 }, name);
      const tokens = [100, 374, 117, 99, 375, 101];
      const rows = Int32Array.from(tokens.flatMap((token, index) => [token, index === 5 ? -1 : index, 0, 0]));
      const actual = using(openCpu({ isa, threads: 2 }), (device) => {
        const output = filled(device, 'f32', 512, new Float32Array(6 * 512).fill(UNTOUCHED));
        const fields = { rows: filled(device, 'i32', 4, rows), table: loaded(device, table), output };
        runOperations(device, [{ kind: 'embed', firstToken: 100, ...fields }], { rows: 6 });
        return readFloats(device, output);
      });
      const expected = new Float32Array(6 * 512);
      for (const [index, entry] of [0, 274, 17].entries()) {
        expected.set(addon.dequantize(table.type, table.blocks).subarray(entry * 512, (entry + 1) * 512), index * 512);
      }
      expect(worstError(actual, expected, 512)).toBe(0);
    });
  });
}
