import { MIN_COLS, narrowest, referenceMatmul, typeOf } from '../matmul.js';
import type { OpCheck, SmokeCase } from '../types.js';

export const batchedMatmul: OpCheck<'batched_matmul'> = {
  cases({ kind, weight }) {
    const [type, cols] = [typeOf(weight), narrowest(typeOf(weight))];
    const build: SmokeCase['build'] = (data) => ({
      kind,
      input: data.random('operand', 2 * cols),
      weight: data.matrix(type, 2, MIN_COLS, cols),
      output: data.output('operand', 2 * MIN_COLS),
    });
    return [{ variant: type.name, build }];
  },
  reference: (op, context) => [referenceMatmul(context, op.input, op, true)],
};
