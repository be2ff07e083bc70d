import type { OperationOf } from '../../addon/ops.js';
import type { TensorType } from '../../gguf/tensor-types.js';
import { ANY_TYPE, MIN_COLS, narrowest, referenceMatmul, SPLIT_K_COLS, typeOf } from '../matmul.js';
import type { OpCheck, SmokeCase } from '../types.js';

const smokeCase = (type: TensorType, variant: string = type.name, width: number = narrowest(type)): SmokeCase => ({
  variant,
  build: (data) => ({
    kind: 'matmul',
    over: 'rows',
    input: data.random('operand', width),
    parts: (['f32', 'operand'] as const).map((format) => ({
      weight: data.matrix(type, 1, MIN_COLS, width),
      output: data.output(format, MIN_COLS),
    })),
  }),
});

const withOwnInput: SmokeCase = {
  variant: 'a part with its own input',
  build(data) {
    const op = smokeCase(ANY_TYPE).build(data) as OperationOf<'matmul'>;
    const ownInput = data.random('operand', op.input.width);
    return { ...op, parts: op.parts.map((part, at) => (at > 0 ? { ...part, ownInput } : part)) };
  },
};

export const matmul: OpCheck<'matmul'> = {
  over: (op) => op.over,
  cases: (op) => [
    ...op.parts.map(({ weight }) => smokeCase(typeOf(weight))),
    smokeCase(ANY_TYPE, 'split-K', SPLIT_K_COLS),
    ...(op.parts.some(({ ownInput }) => ownInput) ? [withOwnInput] : []),
  ],
  reference: ({ input, parts, precise }, context) =>
    parts.map((part) => referenceMatmul(context, part.ownInput ?? input, part, precise)),
};
