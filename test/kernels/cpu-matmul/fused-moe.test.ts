import { describe, expect, it } from 'vitest';
import type { GatedUnits } from '../../../src/addon/ops.js';
import type { Device } from '../../../src/addon/types.js';
import {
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
import { encodeStep } from '../../support/steps.js';
import { activations, cannotRun, FLOAT32_ERROR, ISAS, OPERANDS, type Operands, openRounding } from './reference.js';

/** Now and then a value between the two matmuls rounds the other way, by a step of 1/127 of its run's largest. */
const INT8_ERROR = 0.02;
const ERRORS = { float32: FLOAT32_ERROR, int16: (INT8_ERROR * 127) / 32_767, int8: INT8_ERROR };
const USED = 3;

type Types = readonly [gate: string, up: string, down: string];
type HostUnits = readonly [gate: HostMatrix, up: HostMatrix, down: HostMatrix];

interface Shape {
  readonly rows: number;
  readonly hidden: number;
  readonly dense?: { readonly types: Types; readonly width: number };
  readonly routed?: { readonly types: Types; readonly width: number; readonly firstUnit: readonly number[] };
}

function hostUnits([gate, up, down]: Types, groups: number, width: number, hidden: number): HostUnits {
  return [
    randomMatrix(gate, { groups, rows: width, cols: hidden }, 'gate'),
    randomMatrix(up, { groups, rows: width, cols: hidden }, 'up'),
    randomMatrix(down, { groups, rows: hidden, cols: width }, 'down'),
  ];
}

function loadedUnits(device: Device, [gate, up, down]: HostUnits): GatedUnits {
  return { gate: loaded(device, gate), up: loaded(device, up), down: loaded(device, down) };
}

class Layer {
  readonly input: Float32Array;
  readonly experts: Int32Array;
  readonly weights: Float32Array;
  readonly firstUnit: readonly number[];
  readonly dense: HostUnits | undefined;
  readonly routed: HostUnits | undefined;

  constructor(
    readonly shape: Shape,
    operands: Operands = 'int8',
  ) {
    const { rows, hidden, dense, routed } = shape;
    const random = new Random(rows);
    this.input = activations(random, rows * hidden, operands);
    this.firstUnit = routed?.firstUnit ?? [0];
    const ids = [...this.firstUnit.keys()].slice(0, -1);
    // Row 1 is padding.
    const choices = Array.from({ length: rows }, (_, row) =>
      row === 1 ? Array<number>(USED).fill(-1) : random.shuffled(ids).slice(0, USED),
    );
    this.experts = Int32Array.from(choices.flat());
    this.weights = random.floats(rows * USED);
    this.dense = dense && hostUnits(dense.types, 1, dense.width, hidden);
    this.routed = routed && hostUnits(routed.types, routed.firstUnit.at(-1) as number, routed.width, hidden);
  }

  expected(operands: Operands): Float32Array {
    return this.runOn(openRounding(operands), this.shape.rows);
  }

  run(options: Parameters<typeof openCpu>[0], rows = this.shape.rows, outputs?: number[]): Float32Array {
    return this.runOn(openCpu(options), rows, outputs);
  }

  private runOn(opened: Device, rows: number, outputs?: number[]): Float32Array {
    return using(opened, (device) => {
      const input = filled(device, 'operand', this.shape.hidden, this.input);
      const output = filled(device, 'f32', this.shape.hidden, new Float32Array(this.input.length).fill(Number.NaN));
      const dense = this.dense && loadedUnits(device, this.dense);
      const routed = this.routed && {
        ...loadedUnits(device, this.routed),
        firstUnit: this.firstUnit,
        experts: filled(device, 'i32', USED, this.experts),
        weights: filled(device, 'f32', USED, this.weights),
      };
      const step = outputs && encodeStep({ rows: [], outputs: outputs.map((row) => ({ row })) });
      const onlyOutputsOf = step && filled(device, 'i32', step.length, step);
      const extent = { rows, outputs: outputs?.length ?? 0 };
      runOperations(device, [{ kind: 'fused_moe', input, dense, routed, output, onlyOutputsOf }], extent);
      return readFloats(device, output, rows);
    });
  }
}

const MIXED: Shape = {
  rows: 7,
  hidden: 512,
  dense: { types: ['Q5_K', 'F16', 'Q5_0'], width: 608 },
  routed: { types: ['Q4_K', 'IQ2_XS', 'Q6_K'], width: 256, firstUnit: [0, 1, 1, 4, 5, 5] },
};

const SHAPES: Record<string, Shape> = {
  'a shared expert beside experts with none, one and several units': MIXED,
  'a dense layer alone': { rows: 37, hidden: 96, dense: { types: ['Q8_0', 'Q4_1', 'F32'], width: 352 } },
  'more rows than are sorted at once': {
    rows: 530,
    hidden: 64,
    routed: { types: ['MXFP4', 'Q4_0', 'Q8_0'], width: 96, firstUnit: [0, 2, 3, 3, 4] },
  },
  'rows whose experts are all elsewhere': {
    rows: 2,
    hidden: 32,
    routed: { types: ['F32', 'F32', 'F32'], width: 32, firstUnit: [...Array<number>(40).fill(0), 1] },
  },
};

for (const isa of ISAS) {
  describe.skipIf(cannotRun(isa)).each(OPERANDS)(`fused_moe on ${isa} with %s operands`, (operands) => {
    it.each(Object.entries(SHAPES))('computes %s', (_, shape) => {
      const layer = new Layer(shape, operands);
      const error = worstError(layer.run({ isa, operands, threads: 2 }), layer.expected(operands), shape.hidden);
      expect(error).toBeLessThan(ERRORS[operands]);
    });

    it('gives a row the same bits whatever the threads and the other rows', () => {
      const layer = new Layer(MIXED);
      const together = layer.run({ isa, operands, threads: 3 });
      expect(layer.run({ isa, operands, threads: 1 })).toEqual(together);
      expect(layer.run({ isa, operands, threads: 2 }, 1)).toEqual(together.subarray(0, MIXED.hidden));
    });
  });
}

it.each([[[]], [[6, 0, 6]], [[511, 512, 529]]])('fused_moe computes only the rows of the outputs %j', (outputs) => {
  const layer = new Layer({ ...MIXED, rows: 530 });
  const whole = layer.run({ threads: 2 });
  const expected = whole.map((value, at) => (outputs.includes(Math.floor(at / MIXED.hidden)) ? value : 0));
  expect(worstError(layer.run({ threads: 2 }, 530, outputs), expected, MIXED.hidden)).toBe(0);
});

it('fused_moe refuses an expert that does not exist', () => {
  const layer = new Layer(MIXED);
  layer.experts[0] = 5;
  expect(() => layer.run({})).toThrow(/no expert 5/);
});
