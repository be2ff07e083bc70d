// Grouped-query attention (GQA). A rank holds and caches only the KV heads that its query heads read.
import type { HeadGroups, RopeStyle } from '../../addon/ops.js';
import type { Builder } from '../builder.js';
import { ROPE_DIVISORS } from '../rope.js';
import { rangeOf } from '../shard-plan.js';
import {
  type ActivationSpec,
  type Axis,
  activation,
  cache,
  type Fused,
  floats,
  type MatrixSpec,
  matrix,
  type WeightSpec,
} from '../specs.js';
import type { Attention, BlockContext } from './layer.js';
import { pagingOf, rows } from './step.js';

export interface GqaSpec {
  readonly kind: 'gqa';
  readonly heads: number;
  readonly kvHeads: number;
  readonly headDim: number;
  readonly ropeStyle: RopeStyle;
  /** Of the scores, before the softmax. */
  readonly scale: number;
  /** An RMS norm on each query head and key head, before RoPE. */
  readonly qkNorm: boolean;
  readonly qkvBias: boolean;
}

interface QkvProjection {
  readonly weight: MatrixSpec;
  readonly bias: WeightSpec<'floats'>;
  readonly output: ActivationSpec;
}

export function gqa({ heads, kvHeads, headDim, ropeStyle, scale, ...spec }: GqaSpec, context: BlockContext): Attention {
  const { at, hiddenSize, epsilon, normed, partial, cosSin } = context;
  const axis: Axis = { name: 'heads', size: heads };
  const kvAxis: Axis = { name: 'kvHeads', size: kvHeads, groupsOf: axis };

  const projection = (part: string, firstHead: number, own: Axis): QkvProjection => {
    const slice = { first: firstHead * headDim, count: own.size * headDim };
    // Weights may be fused where biases are not.
    const source = (tensor: string): [number, Fused?] =>
      context.has(tensor) ? [(heads + 2 * kvHeads) * headDim, { tensor, slice }] : [slice.count];
    const [[height, fused], [length, fusedBias]] = [source(`${at}attn_qkv`), source(`${at}attn_qkv.bias`)];
    return {
      weight: matrix(`${at}attn_${part}`, [height, hiddenSize], { by: 'outputs', axis: own }, fused),
      bias: floats(`${at}attn_${part}.bias`, [length], fusedBias),
      output: activation(part, 'f32', headDim, { axis: own }),
    };
  };
  const [q, k, v] = [
    projection('q', 0, axis),
    projection('k', heads, kvAxis),
    projection('v', heads + kvHeads, kvAxis),
  ];
  const biases = spec.qkvBias ? { query: q.bias, key: k.bias, value: v.bias } : undefined;
  const [qNorm, kNorm] = [floats(`${at}attn_q_norm`, [headDim]), floats(`${at}attn_k_norm`, [headDim])];
  const norms = spec.qkNorm ? { query: qNorm, key: kNorm, epsilon } : undefined;
  const wo = matrix(`${at}attn_output`, [hiddenSize, heads * headDim], { by: 'inputs', axis });
  const queries = activation('qAfterRope', 'f32', headDim, { axis });
  const values = activation('attendedHeads', 'operand', headDim, { axis });
  const kv = cache(`${at}keys_values`, context.cacheFormat, 2 * headDim, { axis: kvAxis });

  const headsOf = (b: Builder): HeadGroups => ({
    width: headDim,
    groupSize: heads / kvHeads,
    first: rangeOf(b.plan, axis).first,
  });
  const emitCacheWrite = (b: Builder): void => {
    if (!b.holds(wo)) return;
    const parts = [q, k, v].map(({ weight, output }) => ({ weight, output }));
    b.linear(`${at}project_keys`, normed, parts);
    const inputs = { rows, cosSin, ropeStyle, heads: headsOf(b), queries: q.output, keys: k.output, values: v.output };
    b.emit(`${at}store_grouped`, { kind: 'gqa_store_kv', ...inputs, biases, norms, output: queries, cache: kv });
  };
  return {
    weights: [
      q.weight,
      k.weight,
      v.weight,
      ...(biases ? [q.bias, k.bias, v.bias] : []),
      ...(norms ? [qNorm, kNorm] : []),
      wo,
    ],
    activations: [q.output, k.output, v.output, queries, values],
    cache: [kv],
    // The config has read it.
    unused: [{ tensor: ROPE_DIVISORS }],
    draftsByDefault: false,
    emitCacheWrite,
    emit(b) {
      if (!b.holds(wo)) return undefined;
      emitCacheWrite(b);
      const inputs = { paging: pagingOf(b), heads: headsOf(b), queries, cache: kv };
      b.emit(`${at}attend_grouped`, { kind: 'gqa_attention', ...inputs, scale, output: values });
      b.linear(wo.name, values, [{ weight: wo, output: partial }]);
      return partial;
    },
  };
}
