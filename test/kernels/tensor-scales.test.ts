// Matrices with a scale for each group, against the same weights multiplied out and held as float32.
import { describe, expect, it } from 'vitest';
import type { Device } from '../../src/addon/types.js';
import { tensorTypeNamed } from '../../src/gguf/tensor-types.js';
import {
  addon,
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
} from '../support/kernels.js';
import { FLOAT32_ERROR } from './cpu-matmul/reference.js';
import {
  fusedMoe,
  gpu,
  type HostUnits,
  MATMUL_ERROR,
  type Problem,
  projection,
  solve,
} from './cuda-matmul/problems.js';

type Hold = (matrix: HostMatrix) => HostMatrix;

/** Its blocks are about 1 / `size` times too large, and each group's scale makes up for that in its own way. */
function scaled(type: string, groups: number, rows: number, cols: number, size: number, seed = 0): HostMatrix {
  const scales = Float32Array.from(
    { length: groups },
    (_, group) => size * ([1.3, -0.7, 2.9][(group + seed) % 3] as number),
  );
  return { ...randomMatrix(type, { groups, rows, cols, gain: 1 / size }, `${seed}`), scaled: true, scales };
}

function multipliedOut({ type, groups, rows, cols, blocks, scales }: HostMatrix): HostMatrix {
  const values = addon
    .dequantize(type, blocks)
    .map((value, at) => value * (scales?.[Math.floor(at / rows / cols)] ?? 1));
  return { type: tensorTypeNamed('F32').id, groups, rows, cols, blocks: new Uint8Array(values.buffer) };
}

function units(type: string, groups: number, size: number): HostUnits {
  return [
    scaled(type, groups, 64, 128, size, 1),
    scaled(type, groups, 64, 128, size, 2),
    scaled(type, groups, 128, 64, size, 3),
  ];
}

const CASES = [
  ['NVFP4', 3e-4],
  ['Q8_0', 1e-4],
  ['F16', 1e-4],
  ['BF16', 1e-25],
  ['MXFP4', 1e25],
] as const;

const DEVICES = [
  {
    name: 'the CPU',
    skip: false,
    limit: FLOAT32_ERROR,
    on: <T>(work: (device: Device) => T) => using(openCpu(), work),
  },
  { name: 'a GPU', skip: NO_CUDA, limit: MATMUL_ERROR, on: <T>(work: (device: Device) => T) => work(gpu()) },
];

for (const { name, skip, limit, on } of DEVICES) {
  function expectAsMultipliedOut(make: (hold: Hold) => Problem, matmuls = 1): void {
    const problem = make((matrix) => matrix);
    const expected = using(openCpu(), (cpu) => solve(cpu, make(multipliedOut)));
    for (const [index, actual] of on((device) => solve(device, problem)).entries()) {
      expect(worstError(actual, expected[index] as Float32Array, actual.length / problem.rows)).toBeLessThan(
        matmuls * limit,
      );
    }
  }

  describe.skipIf(skip).each(CASES)(`on ${name}, %s with scales of %d`, (type, size) => {
    describe.each([3, 20])('and %i rows', (rows) => {
      it('projects through scaled and unscaled weights at once, with split-K', () => {
        const parts = [
          scaled(type, 1, 37, 1024, size),
          randomMatrix('Q8_0', { rows: 32, cols: 1024 }, ''),
          scaled(type, 1, 48, 1024, size, 1),
        ];
        expectAsMultipliedOut((hold) => projection(parts.map(hold), rows));
      });

      it('gives each head its scale', () => {
        expectAsMultipliedOut((hold) => projection([hold(scaled(type, 3, 40, 64, size))], rows));
      });

      it.each(['an MLP', 'experts', 'experts and a shared one'])('computes %s', (kind) => {
        expectAsMultipliedOut((hold) => {
          const held = (groups: number) => units(type, groups, size).map(hold) as unknown as HostUnits;
          const routed = { units: held(5), firstUnit: [0, 1, 1, 4, 5], used: 2 };
          return fusedMoe(
            kind === 'an MLP' ? { dense: held(1) } : kind === 'experts' ? { routed } : { routed, dense: held(1) },
            rows,
          );
        }, 2);
      });
    });

    it('embeds exactly', () => {
      const table = scaled(type, 1, 20, 192, size);
      const actual = on((device) => {
        const rows = filled(
          device,
          'i32',
          4,
          Int32Array.from({ length: 80 }, (_, at) => (at % 4 === 0 ? at / 4 : 0)),
        );
        const output = filled(device, 'f32', 192, new Float32Array(20 * 192));
        runOperations(device, [{ kind: 'embed', firstToken: 0, rows, table: loaded(device, table), output }], {
          rows: 20,
        });
        return readFloats(device, output);
      });
      expect(worstError(actual, new Float32Array(multipliedOut(table).blocks.buffer))).toBe(0);
    });
  });

  describe.skipIf(skip)(`on ${name}`, () => {
    it('a matrix that is loaded in several pieces keeps its groups apart, and a scale may be zero', () => {
      const weight = { ...scaled('F32', 3, 300, 4096, 1), scales: Float32Array.of(0.3, 0, 5) };
      expectAsMultipliedOut((hold) => projection([hold(weight)], 1));
    });

    it.each([{ scaled: false }, { scales: undefined }, { scales: new Float32Array(3) }])(
      'refuses a load with %o',
      (change) => {
        const weight = { ...scaled('Q8_0', 2, 16, 32, 1), ...change };
        expect(() => on((device) => loaded(device, weight))).toThrow('a scale for each group');
      },
    );
  });
}
