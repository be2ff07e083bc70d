import type { DeviceBuffer } from '../../addon/types.js';
import { rmsNorm } from '../formulas.js';
import { type SmokeData, WIDTH } from '../smoke-data.js';
import { blockSizes, HALF, SINGLE } from '../tolerance.js';
import type { Expected, OpCheck, SmokeCase } from '../types.js';

const added = (first: Float32Array, others: readonly Float32Array[]): Float32Array =>
  first.map((value, i) => others.reduce((total, other) => total + (other[i] as number), value));

/** Partial sums travel as block-scaled float16, and so may their sum. It is added to the residual in float32. */
function allReduce(residual: Float32Array, partials: readonly Float32Array[]): Expected {
  const [values, sizes] = [added(residual, partials), partials.map(blockSizes)];
  const errorOf = (before: number, i: number): number =>
    HALF * Math.hypot((values[i] as number) - before, ...sizes.map((size) => size[i] as number)) +
    SINGLE * Math.abs(before);
  return { values, allowed: () => residual.map(errorOf) };
}

function partialOf(data: SmokeData): DeviceBuffer {
  const [first, ...others] = data.shares(data.shape.rows * WIDTH);
  return data.holding('f32', WIDTH, added(first as Float32Array, others));
}

export const allReduceSum: OpCheck<'all_reduce_sum'> = {
  gathers: (op) => op.partial,
  cases: (op) => [{ long: 'prefill', build: (data) => data.like(op, { partial: partialOf(data) }, WIDTH) }],

  reference({ output }, context) {
    const expected = (row: number): Expected => allReduce(new Float32Array(output.width), context.setup.gathered(row));
    return [{ what: "the sum of the ranks' partial sums", buffer: output, replicated: true, expected }];
  },
};

export const allReduceRmsNorm: OpCheck<'all_reduce_rms_norm'> = {
  gathers: (op) => op.partial,

  cases(op) {
    const build: SmokeCase['build'] = (data) => {
      const partial = partialOf(data);
      const [residual, exactOutput] = [data.compared(data.random('f32', WIDTH)), data.output('f32', WIDTH)];
      return data.like(op, { partial, residual, accumulate: true, exactOutput }, WIDTH);
    };
    return [{ long: 'prefill', build }];
  },

  reference({ residual, accumulate, weight, epsilon, output, exactOutput }, context) {
    const before = new Map(context.setup.rows.map((row) => [row, accumulate && context.floats(residual, row)]));
    const summed = (row: number): Expected =>
      allReduce(before.get(row) || new Float32Array(residual.width), context.setup.gathered(row));
    const expected = (row: number): Expected => ({
      values: rmsNorm(context.floats(residual, row), context.floats(weight), epsilon),
    });
    return [
      {
        what: "the residual after adding the ranks' partial sums",
        buffer: residual,
        replicated: true,
        expected: summed,
      },
      { what: 'the normalized residual', buffer: output, weight, replicated: true, expected },
      ...(exactOutput ? [{ what: "the router's input", buffer: exactOutput, weight, expected }] : []),
    ];
  },
};
