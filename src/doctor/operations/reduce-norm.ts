import type { ReduceNorm } from '../../addon/ops.js';
import { rmsNorm } from '../plain/formulas.js';
import { blockSizes, type Estimate, HALF, SINGLE } from '../tolerance.js';
import type { Check } from './site.js';

/** Partial sums travel as block-scaled float16, and are added to the residual in float32. */
function sumOf(residual: Float32Array, partials: readonly Float32Array[]): Estimate[] {
  const sizes = partials.map(blockSizes);
  return Array.from(residual, (before, column) => {
    let value = before;
    let squares = 0;
    for (const [rank, partial] of partials.entries()) {
      value += partial[column] as number;
      squares += (sizes[rank]?.[column] as number) ** 2;
    }
    // The sum itself may travel back.
    return { value, spread: Math.sqrt(squares + (value - before) ** 2) + (SINGLE / HALF) * Math.abs(before) };
  });
}

export const checkReduceNorm: Check<ReduceNorm> = async (site) => {
  const { first, config } = site;
  const before = await site.read(first.rank, first.op.residual);
  const partials = await site.each(async ({ rank, op }) => (op.partial ? site.read(rank, op.partial) : []));
  await site.run();

  const tensor = `${site.name}.weight`;
  const weight = site.context.model.vector(tensor);
  const sums = before.map((residual, index) =>
    sumOf(
      first.op.accumulate ? residual : residual.fill(0),
      partials.flatMap((rows) => rows.slice(index, index + 1)),
    ),
  );
  const residual = { what: "the residual after adding the ranks' partial sums" };
  const normed = { what: 'the normalized residual', tensor };
  await site.each(async ({ rank, op }) => {
    const actual = await site.read(rank, op.residual);
    const ofRank = { ...residual, rank };
    for (const [index, row] of site.rows.entries()) {
      for (const [column, due] of sums[index]?.entries() ?? [])
        site.expect(ofRank, [row, column], actual[index]?.[column] as number, due, HALF);
    }
    const expected = actual.map((values) => rmsNorm(values, weight, config.epsilon));
    for (const output of [op.output, op.exactOutput]) {
      if (output) await site.expectStored({ ...normed, rank }, output, expected);
    }
  });
  await site.survey(residual, (op) => op.residual, { replicated: true });
  await site.survey(normed, (op) => op.output, { replicated: true });
};
