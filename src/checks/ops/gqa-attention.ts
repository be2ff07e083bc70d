import { attention } from '../attention.js';
import { splitRows } from '../formulas.js';
import type { Expected, OpCheck, SmokeCase } from '../types.js';

export const gqaAttention: OpCheck<'gqa_attention'> = {
  cases(op) {
    // The last head of one group and the whole of the next, so two keys and two values in a slot.
    const { width, groupSize } = op.heads;
    const build: SmokeCase['build'] = (data) => {
      const cache = data.whole('f16', 4 * width, data.slots);
      return data.like(op, { heads: { width, groupSize, first: groupSize - 1 }, cache }, (groupSize + 1) * width);
    };
    return [{ long: 'context', build }];
  },

  reference({ paging, heads: { width, groupSize, first }, cache, scale, output, ...op }, context) {
    const cached = (head: number, slot: number, part: 'key' | 'value'): Float32Array => {
      const kvHead = Math.floor(((first % groupSize) + head) / groupSize);
      return context.floats(cache, slot).subarray((2 * kvHead + Number(part === 'value')) * width);
    };
    const expected = (row: number): Expected => {
      const queries = splitRows(context.floats(op.queries, row), width);
      return attention(context, { queries, slots: context.slotsSeen(paging, row), scale, width }, cached);
    };
    return [{ what: 'the output of attention', buffer: output, expected }];
  },
};
