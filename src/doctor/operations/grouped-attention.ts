// Grouped-query attention. Ranks hold different key heads, so each is checked against its own cache. Which heads those
// are follows from the ranks' query heads, end to end in rank order.
import type { AttendGrouped, StoreGrouped } from '../../addon/ops.js';
import type { GqaSpec } from '../../model/layers/gqa.js';
import { splitRows } from '../plain/file.js';
import { anglesAt, groupOf, headPairing, joined, rmsNorm, rope } from '../plain/formulas.js';
import { HALF } from '../tolerance.js';
import { attention, KEYS_READ } from './attention.js';
import { type Check, type Site, startsOf } from './site.js';

function firstHeads(site: Site<StoreGrouped> | Site<AttendGrouped>): number[] {
  return startsOf(site.shares.map(({ op }) => op.queries.width / (site.spec.attention as GqaSpec).headDim));
}

export const checkStoreGrouped: Check<StoreGrouped> = async (site) => {
  await site.run();
  const { at, config } = site;
  const { model, script } = site.context;
  const spec = site.spec.attention as GqaSpec;
  const width = spec.headDim;
  const vector = (name: string): Float32Array | undefined =>
    model.has(at + name) ? model.vector(at + name) : undefined;
  const slotsOf = (rows: readonly number[]): number[] => rows.map((row) => script.slotOf(site.positionOf(row)));

  /** Each sampled row's heads, as they should come out. */
  const expected = (part: 'q' | 'k' | 'v', inputs: Float32Array[], firstHead: number): Float32Array[][] => {
    const [bias, norm] = [vector(`attn_${part}.bias`), vector(`attn_${part}_norm.weight`)];
    return inputs.map((input, index) => {
      const biased = input.map((value, i) => value + (bias?.[firstHead * width + i] ?? 0));
      const heads = splitRows(biased, width).map((head) => (norm ? rmsNorm(head, norm, config.epsilon) : head));
      const angles = anglesAt(config, site.positionOf(site.rows[index] as number));
      return part === 'v' ? heads : heads.map((head) => rope(head, angles, headPairing(config)));
    });
  };

  const [turned, cached] = [{ what: 'the turned queries' }, { what: 'the cached keys and values' }];
  await site.each(async ({ rank, op }, place) => {
    const first = firstHeads(site)[place] as number;
    const queries = expected('q', await site.read(rank, op.queries), first);
    const keys = expected('k', await site.read(rank, op.keys), groupOf(spec, first));
    const values = expected('v', await site.read(rank, op.values), groupOf(spec, first));
    const pairs = keys.map((heads, row) => heads.flatMap((key, head) => [key, values[row]?.[head] as Float32Array]));
    await site.expectStored({ ...turned, rank }, op.output, queries.map(joined));
    await site.expectStored({ ...cached, rank }, op.cache, pairs.map(joined), slotsOf(site.rows));
  });
  await site.survey(turned, (op) => op.output, { replicated: false });
  await site.survey(cached, (op) => op.cache, { replicated: false, rows: slotsOf(site.everyRow) });
};

export const checkAttendGrouped: Check<AttendGrouped> = async (site) => {
  await site.run();
  const { noise, script } = site.context;
  const spec = site.spec.attention as GqaSpec;
  const width = spec.headDim;
  const { scale } = spec;
  const subject = { what: 'the output of attention' };
  const samples = site.shares.map(({ op }) =>
    site.rows.map((row) => noise.sample(op.output.width / width, Math.ceil(KEYS_READ / (site.positionOf(row) + 1)))),
  );
  await site.each(async ({ rank, op }, place) => {
    const first = firstHeads(site)[place] as number;
    const cache = await site.readCache(rank, op.cache);
    const [queries, outputs] = [await site.read(rank, op.queries), await site.read(rank, op.output)];
    const run = (all: Float32Array | undefined, index: number): Float32Array =>
      (all as Float32Array).subarray(index * width, (index + 1) * width);
    for (const [index, row] of site.rows.entries()) {
      const slots = script.slotsOf(0, site.positionOf(row) + 1);
      for (const head of (samples[place] as number[][])[index] as number[]) {
        const keyHead = groupOf(spec, first + head) - groupOf(spec, first);
        const keys = slots.map((slot) => run(cache[slot], 2 * keyHead));
        const values = slots.map((slot) => run(cache[slot], 2 * keyHead + 1));
        const actual = run(outputs[index], head);
        for (const [i, due] of attention(run(queries[index], head), keys, scale, width, values).entries())
          site.expect({ ...subject, rank }, [row, head * width + i], actual[i] as number, due, HALF);
      }
    }
  });
  await site.survey(subject, (op) => op.output, { replicated: false });
};
