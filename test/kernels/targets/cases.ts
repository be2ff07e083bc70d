// Matmuls and a router whose sums are split by the target's size, on whatever card a rank has.
import type { Operation } from '../../../src/addon/ops.js';
import type { Device } from '../../../src/addon/types.js';
import {
  filled,
  loaded,
  openCpu,
  openCuda,
  randomMatrix,
  readFloats,
  runOperations,
  using,
} from '../../support/kernels.js';
import { Random } from '../../support/random.js';
import type { RankContext } from '../../support/ranks.js';

export const WIDTH = 2048;
const [EXPERTS, USED, ROWS] = [16, 2, 12];

/** For a GEMV and then a GEMM: a projection's output and a mixture's. */
function compute(device: Device): Float32Array[] {
  const matrix = (seed: string, groups: number, rows: number, cols: number) =>
    loaded(device, randomMatrix('Q4_K', { groups, rows, cols }, seed));
  const buffer = (format: 'f32' | 'i32', width: number) => device.createBuffer({ format, rows: ROWS, width });
  const values = new Random(1).floats(ROWS * WIDTH);
  const input = filled(device, 'operand', WIDTH, values);
  // Tall enough that each card splits the GEMM's K differently.
  const [projected, mixed] = [buffer('f32', 3 * WIDTH), buffer('f32', WIDTH)];
  const choices = { experts: buffer('i32', USED), weights: buffer('f32', USED) };
  const operations: Operation[] = [
    { kind: 'matmul', over: 'rows', input, parts: [{ weight: matrix('p', 1, 3 * WIDTH, WIDTH), output: projected }] },
    {
      kind: 'route',
      rows: buffer('i32', 4),
      input: filled(device, 'f32', WIDTH, values),
      weight: filled(
        device,
        'f32',
        WIDTH,
        new Random(2).floats(EXPERTS * WIDTH).map((value) => value / 64),
      ),
      ...{ gate: 'sigmoid', groups: 1, groupsUsed: 1, normalize: true, scale: 1, ...choices },
    },
    {
      kind: 'fused_moe',
      input,
      routed: {
        gate: matrix('g', EXPERTS, 256, WIDTH),
        up: matrix('u', EXPERTS, 256, WIDTH),
        down: matrix('d', EXPERTS, WIDTH, 256),
        firstUnit: Array.from({ length: EXPERTS + 1 }, (_, unit) => unit),
        ...choices,
      },
      output: mixed,
    },
  ];
  return [2, ROWS].flatMap((rows) => {
    runOperations(device, operations, { rows });
    return [projected, mixed].map((output) => readFloats(device, output, rows));
  });
}

export const onCpu = (): Float32Array[] => using(openCpu(), compute);

export interface Outputs {
  readonly alone: Float32Array[];
  readonly together: Float32Array[];
}

export function onOwnCard({ rank, tpGroup }: RankContext): Outputs {
  return {
    alone: using(openCuda({ ordinal: rank }), compute),
    together: using(openCuda({ ordinal: rank, tpGroup, allReduce: 'host' }), compute),
  };
}
