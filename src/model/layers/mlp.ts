// The gated MLP, down(silu(gate x) * up x), split along its intermediate size.
import type { GatedUnits } from '../../addon/ops.js';
import type { Unbound } from '../builder.js';
import { matrix } from '../specs.js';
import type { BlockContext, FeedForward } from './layer.js';

export interface MlpSpec {
  readonly kind: 'mlp';
  readonly intermediateSize: number;
  /** The gate is capped at this, and `up` at plus or minus this. */
  readonly limit?: number | undefined;
}

export function mlpWeights(
  size: number,
  suffix: string,
  { at, index, hiddenSize }: BlockContext,
): Omit<Unbound<GatedUnits>, 'limit'> {
  const axis = { name: `${at}ffn${suffix}`, size, round: index };
  return {
    gate: matrix(`${at}ffn_gate${suffix}`, [size, hiddenSize], { by: 'outputs', axis }),
    up: matrix(`${at}ffn_up${suffix}`, [size, hiddenSize], { by: 'outputs', axis }),
    down: matrix(`${at}ffn_down${suffix}`, [hiddenSize, size], { by: 'inputs', axis }),
  };
}

export function mlp({ intermediateSize, limit }: MlpSpec, context: BlockContext): FeedForward {
  const { at, normed, partial } = context;
  const dense = mlpWeights(intermediateSize, '', context);
  return {
    weights: Object.values(dense),
    needsExactInput: false,
    emit(b, onlyOutputsOf) {
      if (!b.holds(dense.down)) return undefined;
      b.emit(`${at}feed_forward`, {
        kind: 'fused_moe',
        input: normed,
        dense: { ...dense, limit },
        output: partial,
        onlyOutputsOf,
      });
      return partial;
    },
  };
}
