import type { HyperNorm } from '../../addon/ops.js';
import type { CheckContext } from '../context.js';
import { indices, joined, rmsNorm, sigmoid, softmax, splitRows, sum } from '../formulas.js';
import { blockSizes, SINGLE } from '../tolerance.js';
import type { Expected, OpCheck, Output, SmokeCase } from '../types.js';

/** Two slices of a GPU's, of which the second is not whole. */
const WIDTH = 160;

/** Sums of 16,384 products, and then an exponential. A wrong gate is off by a tenth. */
const GATE_ERROR = 16 * SINGLE;

const weighed = (rows: readonly Float32Array[], weights: readonly number[]): Float32Array =>
  (rows[0] as Float32Array).map((_, at) => sum(rows.map((row, i) => (weights[i] as number) * (row[at] as number))));

function sinkhorn(logits: readonly number[][], iterations: number, epsilon: number): number[][] {
  const byColumn = (c: number[][]): number[][] =>
    c.map((row) => row.map((value, j) => value / (sum(c.map((its) => its[j] as number)) + epsilon)));
  const byRow = (c: number[][]): number[][] => c.map((row) => row.map((value) => value / (sum(row) + epsilon)));
  let c = byColumn(logits.map((row) => softmax(row).map((value) => value + epsilon)));
  for (let iteration = 1; iteration < iterations; iteration++) c = byColumn(byRow(c));
  return c;
}

function gatesOf(
  { gates, streams, output, epsilon }: HyperNorm,
  context: CheckContext,
  row: number,
): { pre: number[]; mix: number[] } {
  const count = streams.width / output.width;
  if (!gates) return { pre: indices(count).map(() => 1 / count), mix: [] };
  const values = context.floats(streams, row);
  const normed = rmsNorm(
    values,
    values.map(() => 1),
    epsilon,
  );
  const logits = (kind: number, first: number): number[] =>
    indices(count).map((at) => {
      const m = context
        .floats(gates.fn, first + at)
        .reduce((total, weight, i) => total + weight * (normed[i] as number), 0);
      return (context.floats(gates.scale)[kind] as number) * m + (context.floats(gates.base)[first + at] as number);
    });
  const c = sinkhorn(
    indices(count).map((i) => logits(2, (2 + i) * count)),
    gates.iterations,
    gates.sumEpsilon,
  );
  const post = logits(1, count).map((logit) => 2 * sigmoid(logit));
  return { pre: logits(0, 0).map((logit) => sigmoid(logit) + gates.sumEpsilon), mix: [...post, ...c.flat()] };
}

export const hyperNorm: OpCheck<'hyper_norm'> = {
  cases(op) {
    const count = op.streams.width / op.output.width;
    const build: SmokeCase['build'] = (data) => {
      const fn = op.gates && data.random('f32', count * WIDTH, op.gates.fn.rows, 0.05);
      const gates = op.gates &&
        fn && { ...op.gates, fn, base: data.random('f32', fn.rows, 1), scale: data.random('f32', 3, 1) };
      const streams = data.compared(data.random('f32', count * WIDTH));
      const mix = data.compared(data.random('f32', op.mix.width));
      return data.like(op, { gates, streams, mix, exactOutput: data.output('f32', WIDTH) }, WIDTH);
    };
    return [
      { variant: op.accumulate ? (op.gates ? undefined : 'of the mean') : 'of the embedding', long: 'prefill', build },
    ];
  },

  reference(op, context) {
    const { input, streams, mix, accumulate, gates, weight, epsilon, output, exactOutput } = op;
    const count = streams.width / output.width;
    const before = new Map(
      context.setup.rows.map((row) => [row, [context.floats(streams, row), context.floats(mix, row)]]),
    );
    const mixed = (row: number): Expected => {
      const [old, factors] = before.get(row) as [Float32Array, Float32Array];
      const terms = [context.floats(input, row), ...(accumulate ? splitRows(old, output.width) : [])];
      const factorsOf = (j: number): number[] =>
        terms.map((_, i) => (accumulate ? (factors[i * count + j] as number) : 1));
      const sizes = terms.map((term) => term.map(Math.abs));
      return {
        values: joined(indices(count).map((j) => weighed(terms, factorsOf(j)))),
        allowed: () =>
          joined(
            indices(count).map((j) =>
              weighed(
                sizes,
                factorsOf(j).map((factor) => SINGLE * Math.abs(factor)),
              ),
            ),
          ),
      };
    };
    const normed = (row: number): Float32Array =>
      rmsNorm(
        weighed(splitRows(context.floats(streams, row), output.width), gatesOf(op, context, row).pre),
        context.floats(weight),
        epsilon,
      );
    const gated = (row: number): Expected => {
      const values = gatesOf(op, context, row).mix;
      return { values, allowed: () => values.map(() => GATE_ERROR) };
    };
    const exact = (row: number): Expected => {
      const values = normed(row);
      return { values, allowed: () => blockSizes(values).map((size) => GATE_ERROR * size) };
    };
    const outputs: Output[] = [
      { what: "the residual's streams", buffer: streams, expected: mixed },
      ...(gates ? [{ what: "mHC's post and C", buffer: mix, weight: gates.fn, expected: gated }] : []),
      { what: 'the normalized residual', buffer: output, weight, expected: (row) => ({ values: normed(row) }) },
      ...(exactOutput ? [{ what: "the router's input", buffer: exactOutput, weight, expected: exact }] : []),
    ];
    return outputs.map((each) => ({ ...each, replicated: true }));
  },
};
