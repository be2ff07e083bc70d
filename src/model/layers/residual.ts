// The residual stream and its all-reduce: residual += the all-reduced partial sums, and normed = rms(residual).
import type { Builder } from '../builder.js';
import { type ActivationSpec, activation, floats, type WeightSpec } from '../specs.js';
import type { HiddenStates, Layer, LayerContext } from './layer.js';

export function hiddenStates(hiddenSize: number, ropeDim: number): HiddenStates {
  return {
    partial: activation('partial', 'f32', hiddenSize),
    residual: activation('residual', 'f32', hiddenSize),
    normed: activation('normed', 'operand', hiddenSize),
    normedExact: activation('normedExact', 'f32', hiddenSize),
    cosSin: activation('cosSin', 'f32', ropeDim),
  };
}

export interface ResidualNorm extends Layer {
  readonly weight: WeightSpec<'floats'>;
  /** `first` replaces the residual, and `exact` writes `normedExact` too. */
  emit(b: Builder, partial: ActivationSpec | undefined, options: { first?: boolean; exact?: boolean }): void;
}

export function residualNorm(name: string, context: LayerContext): ResidualNorm {
  const { residual, normed, normedExact, epsilon } = context;
  const weight = floats(name, [context.hiddenSize]);
  return {
    weight,
    weights: [weight],
    activations: [context.partial, residual, normed],
    emit(b, partial, { first, exact }) {
      const outputs = { output: normed, exactOutput: exact ? normedExact : undefined };
      b.emit(name, { kind: 'all_reduce_rms_norm', partial, residual, accumulate: !first, weight, epsilon, ...outputs });
    },
  };
}
