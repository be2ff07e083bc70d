import { MIN_COLS, narrowest, referenceMatmul, typeOf } from '../matmul.js';
import type { OpCheck } from '../types.js';

export const batchedMatmul: OpCheck<'batched_matmul'> = {
  cases: ({ kind, weight }) => [
    {
      variant: typeOf(weight).name,
      build: (data) => ({
        kind,
        input: data.random('operand', 2 * narrowest(typeOf(weight))),
        weight: data.matrix(typeOf(weight), 2, MIN_COLS, narrowest(typeOf(weight))),
        output: data.output('operand', 2 * MIN_COLS),
      }),
    },
  ],
  reference: (op, context) => [referenceMatmul(context, op.input, op, true)],
};
