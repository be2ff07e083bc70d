import { attention } from '../attention.js';
import { indices, joined, rope, splitRows } from '../formulas.js';
import type { Expected, OpCheck, SmokeCase } from '../types.js';

export const mlaAttention: OpCheck<'mla_attention'> = {
  cases(op) {
    const build: SmokeCase['build'] = (data) => {
      const { rows, selected } = data.shape;
      const slots = indices(op.selection ? rows * selected : 0).map((i) => (7 * i) % data.slots);
      const selection = op.selection && data.ints(selected, slots);
      return data.like(op, { cache: data.keysLike(op.cache), selection, scale: 1 / 16 });
    };
    return [{ variant: op.selection && 'over selected keys', long: 'context', build }];
  },

  reference({ paging, cosSin, qAbsorbed, qRope, cache, selection, scale, output }, context) {
    const width = cache.width - cosSin.width;
    const expected = (row: number): Expected => {
      const seen = context.slotsSeen(paging, row);
      const slots = selection && seen.length > selection.width ? [...context.ints(selection, row)] : seen;
      const latents = splitRows(context.floats(qAbsorbed, row), width);
      const queries = splitRows(context.floats(qRope, row), cosSin.width).map((query, head) =>
        joined([latents[head] as Float32Array, rope(query, context.floats(cosSin, row), 'interleaved')]),
      );
      return attention(context, { queries, slots, scale, width }, (_, slot) => context.floats(cache, slot));
    };
    return [{ what: 'the output of attention', buffer: output, expected }];
  },
};
