// Problems for the matmuls, which run alike on a GPU and on the CPU reference.
import { afterAll, expect } from 'vitest';
import type { GatedUnits, Operation } from '../../../src/addon/ops.js';
import type { Device, DeviceBuffer } from '../../../src/addon/types.js';
import {
  filled,
  type HostMatrix,
  loaded,
  openCpu,
  openCuda,
  randomMatrix,
  readFloats,
  runOperations,
  using,
  worstError,
} from '../../support/kernels.js';
import { Random } from '../../support/random.js';

/**
 * Of one matmul, as a share of a row's root mean square. A rounding to float16 errs by about 2e-4. The input has one, a
 * weight one, and its scale and offset one each, which count double since codes are not centred: 6.5e-4 together. The
 * worst of many outputs lies 5 deviations out, and an operand's own rounding comes on top.
 */
export const MATMUL_ERROR = 4.5e-3;

const UNTOUCHED = -1024;

let opened: Device | undefined;

/** One device for a whole test file, so that each problem meets the scratch memory that the one before left. */
export function gpu(): Device {
  opened ??= openCuda();
  return opened;
}

afterAll(() => {
  opened?.close();
  opened = undefined;
});

export interface Prepared {
  readonly operation: Operation;
  readonly outputs: readonly DeviceBuffer[];
}

export interface Problem {
  readonly rows: number;
  /** Its buffers have one row more than it runs. */
  prepare(device: Device): Prepared;
}

/** Every 16 values have a size of their own. */
export function activations(count: number, seed = 1): Float32Array {
  const random = new Random(seed);
  const values = random.floats(count);
  for (let start = 0; start < count; start += 16) {
    const size = 2 ** (random.uniform() * 3 - 2);
    for (let i = start; i < start + 16; i++) values[i] = (values[i] as number) * size;
  }
  return values;
}

function inputOf(device: Device, width: number, values: Float32Array): DeviceBuffer {
  const padded = new Float32Array(values.length + width).fill(Number.NaN);
  padded.set(values);
  return filled(device, 'operand', width, padded);
}

function outputOf(device: Device, format: 'f32' | 'operand', rows: number, width: number): DeviceBuffer {
  return filled(device, format, width, new Float32Array((rows + 1) * width).fill(UNTOUCHED));
}

/** `matmul`, or `batched_matmul` for a weight with groups. */
export function projection(
  weights: readonly HostMatrix[],
  rows: number,
  { format = 'f32', values }: { format?: 'f32' | 'operand'; values?: Float32Array } = {},
): Problem {
  const { groups, cols } = weights[0] as HostMatrix;
  return {
    rows,
    prepare(device) {
      const input = inputOf(device, groups * cols, values ?? activations(rows * groups * cols));
      const parts = weights.map((host) => ({
        weight: loaded(device, host),
        output: outputOf(device, format, rows, groups * host.rows),
      }));
      const operation: Operation =
        groups > 1 && parts[0]
          ? { kind: 'batched_matmul', input, ...parts[0] }
          : { kind: 'matmul', over: 'rows', input, parts };
      return { operation, outputs: parts.map(({ output }) => output) };
    },
  };
}

export type HostUnits = readonly [gate: HostMatrix, up: HostMatrix, down: HostMatrix];

export function randomUnits(types: string, groups: number, width: number, hidden: number, gain = 1): HostUnits {
  const [gate, up = gate, down = up] = types.split(' ') as [string, string?, string?];
  return [
    randomMatrix(gate, { groups, rows: width, cols: hidden, gain }, 'gate'),
    randomMatrix(up, { groups, rows: width, cols: hidden, gain }, 'up'),
    randomMatrix(down, { groups, rows: hidden, cols: width }, 'down'),
  ];
}

export interface Layer {
  readonly dense?: HostUnits;
  readonly routed?: { readonly units: HostUnits; readonly firstUnit: readonly number[]; readonly used: number };
}

/** Each row's experts, drawn at random. Of more than two rows, the second is padding. */
export function randomChoices({ routed }: Layer, rows: number): Int32Array {
  const random = new Random(rows);
  const ids = [...(routed?.firstUnit.keys() ?? [])].slice(0, -1);
  const choose = (row: number): number[] => (row === 1 && rows > 2 ? ids.map(() => -1) : random.shuffled(ids));
  return Int32Array.from(Array.from({ length: rows }, (_, row) => choose(row).slice(0, routed?.used)).flat());
}

export function fusedMoe(layer: Layer, rows: number, choices = randomChoices(layer, rows)): Problem {
  const hidden = (layer.dense ?? layer.routed?.units)?.[0].cols as number;
  return {
    rows,
    prepare(device) {
      const load = ([gate, up, down]: HostUnits): GatedUnits => ({
        gate: loaded(device, gate),
        up: loaded(device, up),
        down: loaded(device, down),
      });
      const routed = layer.routed && {
        ...load(layer.routed.units),
        firstUnit: layer.routed.firstUnit,
        experts: filled(device, 'i32', layer.routed.used, choices),
        weights: filled(device, 'f32', layer.routed.used, new Random(2).floats(choices.length)),
      };
      const [input, output] = [
        inputOf(device, hidden, activations(rows * hidden)),
        outputOf(device, 'f32', rows, hidden),
      ];
      const dense = layer.dense && load(layer.dense);
      return { operation: { kind: 'fused_moe', input, dense, routed, output }, outputs: [output] };
    },
  };
}

/** Also checks that the row after the last was left alone. */
export function solve(device: Device, problem: Problem): Float32Array[] {
  const { operation, outputs } = problem.prepare(device);
  runOperations(device, [operation], { rows: problem.rows });
  return outputs.map((output) => {
    const values = readFloats(device, output);
    expect(new Set(values.subarray(-output.width))).toEqual(new Set([UNTOUCHED]));
    return values.subarray(0, -output.width);
  });
}

export function expectMatchesCpu(problem: Problem, limit = MATMUL_ERROR): void {
  const expected = using(openCpu(), (cpu) => solve(cpu, problem));
  for (const [index, actual] of solve(gpu(), problem).entries()) {
    // A few values say too little about their row's size.
    const width = actual.length / problem.rows;
    expect(worstError(actual, expected[index] as Float32Array, width < 32 ? actual.length : width)).toBeLessThan(limit);
  }
}
