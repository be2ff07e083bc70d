import { indices } from '../formulas.js';
import { WIDTH } from '../smoke-data.js';
import type { DraftCheck } from '../types.js';

export const mtpConcat: DraftCheck<'mtp_concat'> = {
  cases: (op) => [
    {
      build(data) {
        const sources = data.ints(1, indices(data.shape.rows).reverse());
        const hidden = data.random('f32', WIDTH, data.shape.rows, 3);
        return data.like(op, { sources, hidden, firstColumn: WIDTH / 2 }, WIDTH);
      },
    },
  ],
};
