import type { DeviceBuffer } from '../../addon/types.js';
import { joined, rmsNorm, rope, splitRows } from '../formulas.js';
import type { Expected, OpCheck } from '../types.js';

export const gqaStoreKv: OpCheck<'gqa_store_kv'> = {
  cases: (op) => [{ build: (data) => data.like(op) }],

  reference(op, context) {
    const { heads, biases, norms } = op;
    const headsOf = (part: 'query' | 'key' | 'value', input: DeviceBuffer, row: number): Float32Array[] => {
      const first = (part === 'query' ? heads.first : Math.floor(heads.first / heads.groupSize)) * heads.width;
      const bias = biases && context.floats(biases[part]);
      const biased = context.floats(input, row).map((value, i) => value + (bias?.[first + i] ?? 0));
      return splitRows(biased, heads.width).map((head) => {
        if (part === 'value') return head;
        const normed = norms ? rmsNorm(head, context.floats(norms[part]), norms.epsilon) : head;
        return rope(normed, context.floats(op.cosSin, row), op.ropeStyle);
      });
    };
    const queries = (row: number): Expected => ({ values: joined(headsOf('query', op.queries, row)) });
    const cached = (row: number): Expected => {
      const [keys, values] = [headsOf('key', op.keys, row), headsOf('value', op.values, row)];
      return { values: joined(keys.flatMap((key, head) => [key, values[head] as Float32Array])) };
    };
    const slotOf = (row: number): number | undefined => context.row(op.rows, row)?.slot;
    return [
      { what: 'the queries', buffer: op.output, placeOf: (row) => context.row(op.rows, row) && row, expected: queries },
      { what: 'the cached keys and values', buffer: op.cache, placeOf: slotOf, expected: cached },
    ];
  },
};
