// Manifold-constrained hyper-connections (mHC): the residual is several streams, which gates mix around each sublayer.
// Only the sublayer's output is all-reduced, and every rank then mixes the streams alike.
import { activation, floats } from '../specs.js';
import type { LayerContext } from './layer.js';
import type { ResidualNorm } from './residual.js';

export interface HyperConnectionSpec {
  readonly kind: 'mhc';
  readonly streams: number;
  readonly iterations: number;
  /** Of the gates, and not of the norms. */
  readonly epsilon: number;
}

/** `gatesName` starts the names of the gates' tensors. Without it, the norm is of the streams' mean. */
export function hyperNorm(
  name: string,
  gatesName: string | undefined,
  { streams: count, iterations, epsilon: sumEpsilon }: HyperConnectionSpec,
  context: LayerContext,
): ResidualNorm {
  const { hiddenSize, residual: input, normed, normedExact, epsilon } = context;
  const weight = floats(name, [hiddenSize]);
  const gateCount = count * (count + 2);
  const tensors = gatesName && {
    fn: floats(`${gatesName}_fn`, [gateCount, count * hiddenSize]),
    base: floats(`${gatesName}_base`, [gateCount]),
    scale: floats(`${gatesName}_scale`, [3]),
  };
  const gates = tensors ? { ...tensors, iterations, sumEpsilon } : undefined;
  const streams = activation('streams', 'f32', count * hiddenSize);
  const mix = activation('streamMix', 'f32', count * (count + 1));
  return {
    weight,
    weights: [...Object.values(tensors || {}), weight],
    activations: [context.partial, input, streams, mix, normed],
    emit(b, partial, { first, exact }) {
      b.emit(`${name}_input`, { kind: 'all_reduce_sum', partial, output: input });
      const outputs = { output: normed, exactOutput: exact ? normedExact : undefined };
      b.emit(name, { kind: 'hyper_norm', input, streams, mix, accumulate: !first, gates, weight, epsilon, ...outputs });
    },
  };
}
