import { MIN_COLS, matmul, narrowest, typeOf } from '../matmul.js';
import type { OpCheck } from '../types.js';

export const projectHeads: OpCheck<'project_heads'> = {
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
  reference: (op, context) => [matmul(context, op.input, op, true)],
};
