import type { GatedUnits } from '../../addon/ops.js';
import { EXPERT_ROLES, type Matrix } from '../../addon/types.js';
import type { TensorType } from '../../gguf/tensor-types.js';
import type { CheckSetup } from '../context.js';
import { indices, sigmoid, sum } from '../formulas.js';
import { ANY_TYPE, narrowest, SPLIT_K_COLS, someColumns, typeOf } from '../matmul.js';
import { blockSizes, dotProduct, type Estimate } from '../tolerance.js';
import type { Expected, OpCheck, SmokeCase } from '../types.js';

/** The steepest that SiLU gets. */
const SILU_SLOPE = 1.1;

/** Dequantized at once, and a divisor of every width. One at a time, allocating them costs more than decoding does. */
const ROWS_AT_ONCE = 32;

/** Low enough that most of a smoke case's values meet it. */
const SMOKE_LIMIT = 0.5;

type Types = readonly [gate: TensorType, up: TensorType, down: TensorType];
const ANY_TYPES: Types = [ANY_TYPE, ANY_TYPE, ANY_TYPE];

function smokeCase(variant: string, dense?: Types, routed?: Types, width?: number, limit?: number): SmokeCase {
  const hidden = width ?? narrowest(...[dense, routed].flatMap((types) => types?.slice(0, 2) ?? []));
  const build: SmokeCase['build'] = (data) => {
    const mlp = ([gate, up, down]: Types): GatedUnits => ({
      gate: data.matrix(gate, 1, narrowest(down), hidden),
      up: data.matrix(up, 1, narrowest(down), hidden),
      down: data.matrix(down, 1, hidden, narrowest(down)),
      limit,
    });
    const choices = data.rows.flatMap((_, row) => [row % 2, 1 - (row % 2)]);
    return {
      kind: 'fused_moe',
      input: data.random('operand', hidden, data.shape.rows, 0.25),
      dense: dense && mlp(dense),
      // Another rank holds the first expert.
      routed: routed && {
        ...mlp(routed),
        firstUnit: [0, 0, 1],
        experts: data.ints(2, choices),
        weights: data.random('f32', 2),
      },
      output: data.output('f32', hidden),
    };
  };
  return { variant, build };
}

/** Two experts that have changed places. The CPU reference keeps both in its own memory. */
const offloadedCase: SmokeCase = {
  variant: 'offloaded',
  long: 'prefill',
  build(data) {
    const { device, rank, rows } = data;
    const size = narrowest(ANY_TYPE);
    const [shape, firstUnit] = [{ type: ANY_TYPE.id, groups: 2, rows: size, cols: size }, [0, 1, 2]];
    const layers = [{ gate: shape, up: shape, down: shape, firstUnit, inHost: [1] }];
    const offloaded = rank === undefined ? undefined : device.offloadExperts({ layers, streams: true });
    const [gate, up, down] = EXPERT_ROLES.map((role) =>
      data.filled(ANY_TYPE, offloaded?.layers[0]?.[role] ?? device.createMatrix(shape)),
    ) as [Matrix, Matrix, Matrix];
    if (offloaded) device.swapExperts(offloaded, Int32Array.of(1, 0));
    const experts = data.ints(
      2,
      rows.flatMap((_, row) => [row % 2, 1 - (row % 2)]),
    );
    return {
      kind: 'fused_moe',
      input: data.random('operand', size, rows.length, 0.25),
      routed: { gate, up, down, firstUnit, experts, weights: data.random('f32', 2) },
      output: data.output('f32', size),
    };
  },
};

type Columns = (column: number) => Estimate;

/** scale * down(silu(gate x) * up x), clamped. Any one column needs all of `gate` and `up`. */
function swiglu(
  setup: CheckSetup,
  { gate, up, down, limit = Number.POSITIVE_INFINITY }: GatedUnits,
  group: number,
  x: Float32Array,
  scale: number,
): Columns {
  const times = (weight: Matrix): Estimate[] => {
    const [operand, sizes] = [setup.round?.(x, weight) ?? x, blockSizes(x)];
    return indices(weight.rows / ROWS_AT_ONCE).flatMap((block) =>
      setup.matrixRows(weight, group, block * ROWS_AT_ONCE, ROWS_AT_ONCE).map((row) => dotProduct(row, operand, sizes)),
    );
  };
  const [ups, values, errors] = [times(up), new Float32Array(down.cols), new Float32Array(down.cols)];
  for (const [i, gated] of times(gate).entries()) {
    const [capped, { value: unclamped, spread }] = [Math.min(gated.value, limit), ups[i] as Estimate];
    const [silu, value] = [capped * sigmoid(capped), Math.max(-limit, Math.min(unclamped, limit))];
    values[i] = scale * silu * value;
    errors[i] = scale * Math.hypot(SILU_SLOPE * value * gated.spread, silu * spread);
  }
  const spreads = blockSizes(values).map((size, i) => Math.hypot(size, errors[i] as number));
  const operand = setup.round?.(values, down) ?? values;
  return (column) => dotProduct(setup.matrixRows(down, group, column, 1)[0] as Float32Array, operand, spreads);
}

export const fusedMoe: OpCheck<'fused_moe'> = {
  cases(op) {
    const typesOf = (mlp?: GatedUnits): Types | undefined =>
      mlp && [typeOf(mlp.gate), typeOf(mlp.up), typeOf(mlp.down)];
    const [dense, routed] = [typesOf(op.dense), typesOf(op.routed)];
    const namesOf = (types?: Types): string => types?.map(({ name }) => name).join('/') ?? 'none';
    return [
      smokeCase(`dense ${namesOf(dense)}, routed ${namesOf(routed)}`, dense, routed),
      smokeCase('several tiles a row', ANY_TYPES, undefined, SPLIT_K_COLS),
      ...((op.dense ?? op.routed)?.limit ? [smokeCase('clamped', ANY_TYPES, ANY_TYPES, undefined, SMOKE_LIMIT)] : []),
      ...(op.routed?.gate.offloaded ? [offloadedCase] : []),
      ...(routed ? [{ ...smokeCase('rows sorted by expert', undefined, ANY_TYPES), long: 'prefill' } as const] : []),
    ];
  },

  reference({ input, dense, routed, output }, context) {
    const expected = (row: number): Expected => {
      const x = context.floats(input, row);
      const terms = dense ? [swiglu(context.setup, dense, 0, x, 1)] : [];
      for (const [at, expert] of routed ? context.ints(routed.experts, row).entries() : []) {
        if (!routed || expert < 0) continue;
        const [first = 0, end = 0] = routed.firstUnit.slice(expert);
        const weight = context.floats(routed.weights, row)[at] as number;
        for (let group = first; group < end; group++) terms.push(swiglu(context.setup, routed, group, x, weight));
      }
      return someColumns(context, output.width, (column) => {
        const parts = terms.map((term) => term(column));
        return { value: sum(parts.map(({ value }) => value)), spread: Math.hypot(...parts.map((each) => each.spread)) };
      });
    };
    return [{ what: 'the output of the MLP', buffer: output, expected }];
  },
};
