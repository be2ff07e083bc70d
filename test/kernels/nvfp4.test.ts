// What the tests of every type leave open for NVFP4: all 256 scale bytes, rows that end within a tile, and its cost.
import { describe, expect, it } from 'vitest';
import type { Device } from '../../src/addon/types.js';
import { sumOf } from '../../src/bench/sum.js';
import { bankConflictRatio, countWork } from '../support/emulator/counters.js';
import { addon, NO_COUNTERS, NO_CUDA, openCpu, randomMatrix, using, worstError } from '../support/kernels.js';
import { cannotRun, ISAS } from './cpu-matmul/reference.js';
import { expectMatchesCpu, gpu, projection, solve } from './cuda-matmul/problems.js';

/** One-hot inputs, `atOnce` at a time, read each weight back. Every row mixes large scales with small ones. */
function expectExactWeights(device: Device, atOnce: number): void {
  const weight = randomMatrix('NVFP4', { rows: 256, cols: 64 }, 'every scale');
  for (let row = 0; row < 256; row++)
    weight.blocks.set(
      [0, 1, 2, 3].map((sub) => row + 37 * sub),
      36 * row,
    );
  const values = addon.dequantize(weight.type, weight.blocks);
  for (let first = 0; first < 64; first += atOnce) {
    const inputs = Float32Array.from({ length: atOnce * 64 }, (_, at) => Number(at % 64 === first + (at >> 6)));
    const [actual] = solve(device, projection([weight], atOnce, { values: inputs })) as [Float32Array];
    const expected = actual.map((_, at) => values[(at % 256) * 64 + first + (at >> 8)] as number);
    expect(worstError(actual, expected)).toBe(0);
  }
}

describe('NVFP4', () => {
  for (const isa of ISAS) {
    it.skipIf(cannotRun(isa)).each([1, 16])(`is decoded exactly on ${isa}, for %i rows`, (rows) => {
      using(openCpu({ isa }), (cpu) => expectExactWeights(cpu, rows));
    });
  }

  describe.skipIf(NO_CUDA).each([8, 16])('on a GPU, for %i rows', (rows) => {
    it('is decoded exactly', () => expectExactWeights(gpu(), rows));

    it.each([128, 192, 320, 448])('takes %i columns', (cols) => {
      expectMatchesCpu(projection([randomMatrix('NVFP4', { rows: 37, cols }, 'narrow')], rows));
    });

    it.skipIf(NO_COUNTERS)('takes no more instructions than MXFP4', async () => {
      const workOf = async (type: string) => {
        const problem = projection([randomMatrix(type, { rows: 256, cols: 2048 }, type)], rows);
        return (await countWork(() => solve(gpu(), problem))).kernels;
      };
      const [own, other] = [await workOf('NVFP4'), await workOf('MXFP4')];
      const instructions = (kernels: typeof own) => sumOf(kernels, (kernel) => kernel.threadInstructions);
      expect(own).toHaveLength(1);
      expect(instructions(own)).toBeLessThanOrEqual(instructions(other));
      expect(bankConflictRatio(own)).toBeLessThanOrEqual(1.1);
    });
  });
});
