// Products with one weight. Where a rank's part lies is not taken from the shard plan: parts are put end to end in rank
// order, and together they must be the whole tensor.
import type { Embed, Operation, Project, ProjectHeads } from '../../addon/ops.js';
import type { DeviceBuffer, Matrix } from '../../addon/types.js';
import type { GqaSpec } from '../../model/layers/gqa.js';
import { groupOf } from '../plain/formulas.js';
import { blockSizes, product } from '../tolerance.js';
import { type Check, type Site, startsOf } from './site.js';

/** On each rank. */
const SAMPLED_COLUMNS = 48;

interface Part {
  readonly rank: number;
  readonly input: DeviceBuffer;
  readonly weight: Matrix;
  readonly output: DeviceBuffer;
}

/** Ranks may share a key head, so each one's part starts at the key head of its first query head. */
function keyHeadStarts(spec: GqaSpec, queries: readonly Part[], keys: readonly Part[]): number[] {
  const width = spec.headDim;
  const firstHeads = startsOf(queries.map(({ output }) => output.width / width)).slice(0, -1);
  const starts = firstHeads.map((head) => groupOf(spec, head) * width);
  return [...starts, (starts.at(-1) as number) + (keys.at(-1) as Part).output.width];
}

async function checkParts<Op extends Operation>(
  site: Site<Op>,
  name: string,
  parts: readonly Part[],
  rows: { readonly sampled: readonly number[]; readonly all: readonly number[] },
  overlapping?: readonly number[],
): Promise<void> {
  const { model, noise, factor } = site.context;
  const whole = model.matrix(name);
  const subject = { what: `the product with ${name}`, tensor: whole.tensor };
  const byCols = parts.some(({ weight }) => weight.cols !== whole.cols);
  const byRows = parts.some(({ output }) => output.width !== whole.rows);
  const starts = overlapping ?? startsOf(parts.map(({ weight, output }) => (byCols ? weight.cols : output.width)));
  if ((byCols && byRows) || ((byCols || byRows) && starts.at(-1) !== (byCols ? whole.cols : whole.rows))) {
    const held = parts.map(({ weight, output }) => `${output.width} x ${weight.cols}`).join(', ');
    return site.complain({ ...subject, rank: undefined }, `the ranks hold ${held} of ${whole.rows} x ${whole.cols}`);
  }
  const sampleRows = (first: number, count: number): (readonly [column: number, weights: Float32Array])[] =>
    noise.sample(count, SAMPLED_COLUMNS).map((column) => [column, whole.row(first + column)]);
  const commonRows = byRows ? undefined : sampleRows(0, whole.rows);
  const check = async ({ rank, input, weight, output }: Part, place: number): Promise<void> => {
    const start = starts[place] as number;
    const sampled = commonRows ?? sampleRows(start, output.width);
    const firstCol = byCols ? start : 0;
    const ofRank = { ...subject, rank };
    const inputs = await site.read(rank, input, rows.sampled);
    const outputs = await site.read(rank, output, rows.sampled);
    const sizes = inputs.map(blockSizes);
    for (const [column, wholeRow] of sampled) {
      const weights = wholeRow.subarray(firstCol, firstCol + weight.cols);
      const head = Math.floor(column / weight.rows) * weight.cols;
      for (const [index, row] of rows.sampled.entries()) {
        const ofHead = (all: Float32Array[]): Float32Array => (all[index] as Float32Array).subarray(head);
        const due = product(weights, ofHead(inputs), ofHead(sizes));
        site.expect(ofRank, [row, column], outputs[index]?.[column] as number, due, factor);
      }
    }
  };
  await Promise.all(parts.map(check));
  const outputOf = (_: Op, rank: number): DeviceBuffer | undefined => parts.find((part) => part.rank === rank)?.output;
  await site.survey(subject, outputOf, { replicated: !byRows && !byCols, rows: rows.all });
}

export const checkProject: Check<Project> = async (site) => {
  await site.run();
  const outputs = site.context.step.outputs.map((_, output) => output);
  const rows =
    site.first.op.over === 'rows'
      ? { sampled: site.rows, all: site.everyRow }
      : { sampled: site.context.noise.sample(outputs.length, site.rows.length), all: outputs };
  const parts = site.shares.flatMap(({ rank, op }) =>
    op.parts.map((part) => ({ ...part, rank, input: op.input, name: site.weightName(rank, part.weight) })),
  );
  for (const name of new Set(parts.map((part) => part.name))) {
    const holders = parts.filter((part) => part.name === name);
    const queries = parts.filter((part) => part.name === `${site.at}attn_q`);
    const overlapping = /^blk\.\d+\.attn_[kv]$/.test(name)
      ? keyHeadStarts(site.spec.attention as GqaSpec, queries, holders)
      : undefined;
    if (!site.failed) await checkParts(site, name, holders, rows, overlapping);
  }
};

export const checkProjectHeads: Check<ProjectHeads> = async (site) => {
  await site.run();
  const parts = site.shares.map(({ rank, op }) => ({ ...op, rank }));
  await checkParts(site, site.name, parts, { sampled: site.rows, all: site.everyRow });
};

export const checkEmbed: Check<Embed> = async (site) => {
  await site.run();
  const { model, step } = site.context;
  const table = model.matrix(site.weightName(site.first.rank, site.first.op.table));
  const starts = startsOf(site.shares.map(({ op }) => op.table.rows));
  await site.each(async ({ rank, op }, place) => {
    const subject = { rank, what: 'the embedding', tensor: table.tensor };
    const isHeld = (token: number): boolean =>
      token >= (starts[place] as number) && token < (starts[place + 1] as number);
    const expected = step.tokens.map((token) => (isHeld(token) ? table.row(token) : new Float32Array(table.cols)));
    await site.expectStored(subject, op.output, expected, site.everyRow);
  });
};
