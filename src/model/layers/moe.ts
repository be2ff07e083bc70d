// A mixture of experts: the router, the routed experts and the shared ones.
import { activation, floats, type MatrixSpec, matrix } from '../specs.js';
import type { BlockContext, FeedForward } from './layer.js';
import { mlpWeights } from './mlp.js';
import { rows } from './step.js';

export interface MoeSpec {
  readonly kind: 'moe';
  readonly count: number;
  readonly used: number;
  readonly intermediateSize: number;
  /** Of all shared experts together; may be 0. */
  readonly sharedSize: number;
  readonly gate: 'sigmoid' | 'softmax';
  readonly hasBias: boolean;
  readonly groups: number;
  readonly groupsUsed: number;
  readonly normalize: boolean;
  readonly scale: number;
  /** As an MLP's, for the routed experts and the shared ones. */
  readonly limit?: number | undefined;
  readonly sharedLimit?: number | undefined;
}

export function moe(spec: MoeSpec, context: BlockContext): FeedForward {
  const { count, used, intermediateSize: size, gate, groups, groupsUsed, normalize, scale } = spec;
  const { at, hiddenSize, normed, normedExact, partial } = context;
  const axis = { name: `${at}ffn_exps`, size, round: context.index * count, experts: { count, used } };
  const tensor = `${at}ffn_gate_up_exps`;
  const half = (name: string, first: number): MatrixSpec =>
    context.has(tensor)
      ? matrix(name, [count, 2 * size, hiddenSize], { by: 'outputs', axis }, { tensor, slice: { first, count: size } })
      : matrix(name, [count, size, hiddenSize], { by: 'outputs', axis });
  const experts = {
    gate: half(`${at}ffn_gate_exps`, 0),
    up: half(`${at}ffn_up_exps`, size),
    down: matrix(`${at}ffn_down_exps`, [count, hiddenSize, size], { by: 'inputs', axis }),
  };
  const shared = spec.sharedSize > 0 ? mlpWeights(spec.sharedSize, '_shexp', context) : undefined;
  const weight = floats(`${at}ffn_gate_inp`, [count, hiddenSize]);
  const bias = spec.hasBias ? floats(`${at}exp_probs_b.bias`, [count]) : undefined;
  const chosen = { experts: activation('topkIds', 'i32', used), weights: activation('topkWeights', 'f32', used) };
  return {
    weights: [weight, ...(bias ? [bias] : []), ...Object.values(experts), ...(shared ? Object.values(shared) : [])],
    activations: [normedExact, chosen.experts, chosen.weights],
    needsExactInput: true,
    emit(b, onlyOutputsOf) {
      const dense = shared && b.holds(shared.down) ? { ...shared, limit: spec.sharedLimit } : undefined;
      const firstUnit = b.plan.weights.get(experts.down.name)?.firstUnit;
      if (!dense && !firstUnit) return undefined;
      const router = { weight, bias, gate, groups, groupsUsed, normalize, scale };
      if (firstUnit) b.emit(`${at}route`, { kind: 'route', rows, input: normedExact, ...router, ...chosen });
      const routed = firstUnit && { ...experts, limit: spec.limit, firstUnit, ...chosen };
      b.emit(`${at}feed_forward`, { kind: 'fused_moe', input: normed, dense, routed, output: partial, onlyOutputsOf });
      return partial;
    },
  };
}
