import { attention } from '../attention.js';
import { indices, joined, rope, splitRows } from '../formulas.js';
import type { Expected, OpCheck, SmokeCase } from '../types.js';

export const mlaAttention: OpCheck<'mla_attention'> = {
  cases(op) {
    const build: SmokeCase['build'] = (data) => {
      const [{ rows }, selected] = [data.shape, data.shape.selected / data.poolSize];
      const slots = indices(op.selection ? rows * selected : 0).map((i) => (7 * i) % (data.slots / data.poolSize));
      const selection = op.selection && data.ints(selected, slots);
      return data.like(op, { cache: data.keysLike(op.cache), selection, scale: 1 / 16 });
    };
    return [{ variant: op.selection && 'over selected keys', long: 'context', poolSize: op.poolSize, build }];
  },

  reference({ paging, cosSin, qAbsorbed, qRope, cache, selection, poolSize, scale, output }, context) {
    const width = cache.width - cosSin.width;
    const expected = (row: number): Expected => {
      const slots = context.slotsAttended(paging, row, selection, poolSize);
      const queries = splitRows(context.floats(qAbsorbed, row), width).map((latent, head) => {
        const rotary = context.floats(qRope, row).subarray(head * cosSin.width, (head + 1) * cosSin.width);
        return joined([latent, rope(rotary, context.floats(cosSin, row), 'interleaved')]);
      });
      return attention(context, { queries, slots, scale, width }, (_, slot) => context.floats(cache, slot));
    };
    return [{ what: 'the output of attention', buffer: output, expected }];
  },
};
