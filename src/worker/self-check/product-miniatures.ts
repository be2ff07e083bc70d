// The miniatures of the products with weights.
import type { FeedForward, GatedUnits, Project } from '../../addon/ops.js';
import { type TensorType, tensorTypeNamed } from '../../gguf/tensor-types.js';
import { GRAIN } from '../../model/sizes.js';
import { type Bench, typeOf } from './bench.js';

export interface UnitTypes {
  readonly gate: TensorType;
  readonly up: TensorType;
  readonly down: TensorType;
}

/** For the parts of a kernel that are the same for every type. */
export const ANY_TYPE = tensorTypeNamed('Q8_0');
export const ANY_UNITS: UnitTypes = { gate: ANY_TYPE, up: ANY_TYPE, down: ANY_TYPE };

/** Enough columns for a GPU to share them among blocks. */
export const SPLIT_WIDTH = 1024;

export const narrowest = (...types: TensorType[]): number => Math.max(GRAIN, ...types.map((type) => type.blockSize));

export const unitTypes = (units: GatedUnits | undefined): UnitTypes | undefined =>
  units && { gate: typeOf(units.gate), up: typeOf(units.up), down: typeOf(units.down) };

export function smallProject(bench: Bench, type: TensorType, width: number = narrowest(type)): Project {
  return {
    kind: 'project',
    over: 'rows',
    input: bench.random('operand', width),
    parts: (['f32', 'operand'] as const).map((format) => ({
      weight: bench.matrix(type, 1, GRAIN, width),
      output: bench.output(format, GRAIN),
    })),
  };
}

function smallUnit(bench: Bench, { gate, up, down }: UnitTypes, hidden: number): GatedUnits {
  const width = narrowest(down);
  return {
    gate: bench.matrix(gate, 1, width, hidden),
    up: bench.matrix(up, 1, width, hidden),
    down: bench.matrix(down, 1, hidden, width),
  };
}

export function smallFeedForward(
  bench: Bench,
  dense: UnitTypes | undefined,
  routed: UnitTypes | undefined,
  hidden: number = narrowest(...[dense, routed].flatMap((types) => (types ? [types.gate, types.up] : []))),
): FeedForward {
  return {
    kind: 'feed_forward',
    input: bench.random('operand', hidden, bench.height, 0.25),
    dense: dense && smallUnit(bench, dense, hidden),
    routed: routed && {
      ...smallUnit(bench, routed, hidden),
      // Another rank holds the first expert.
      firstUnit: [0, 0, 1],
      experts: bench.holding('i32', 2, Int32Array.from(bench.rows.flatMap((_, row) => [row % 2, 1 - (row % 2)]))),
      weights: bench.random('f32', 2),
    },
    output: bench.output('f32', hidden),
  };
}
