// Kimi Delta Attention (KDA): linear attention whose heads each keep one matrix for a sequence, and cache no keys.

import { rangeOf } from '../shard-plan.js';
import type { ActivationSpec, MatrixSpec } from '../specs.js';
import { activation, cache, floats, matrix } from '../specs.js';
import type { Attention, BlockContext } from './layer.js';
import { rows, runs, step } from './step.js';

export interface KdaSpec {
  readonly kind: 'kda';
  readonly heads: number;
  readonly headDim: number;
  /** Of the convolution. */
  readonly taps: number;
  /** The least that the logarithm of a decay can be. */
  readonly gateBound: number;
}

export function kda({ heads, headDim, taps, gateBound }: KdaSpec, context: BlockContext): Attention {
  const { at, hiddenSize, epsilon, normed, partial } = context;
  const axis = { name: 'heads', size: heads };
  const channels = heads * headDim;
  const byHead = (name: string, height: number, cols: number): MatrixSpec =>
    matrix(at + name, [height, cols], { by: 'outputs', axis });
  const perChannel = (name: string): ActivationSpec => activation(name, 'f32', headDim, { axis });
  const [queries, keys, values] = [perChannel('kdaQueries'), perChannel('kdaKeys'), perChannel('kdaValues')];
  const [forget, gate] = [perChannel('kdaForget'), perChannel('kdaGate')];
  const beta = activation('kdaBeta', 'f32', 1, { axis });
  const forgetLora = activation('kdaForgetLora', 'operand', headDim);
  const gateLora = activation('kdaGateLora', 'operand', headDim);
  const output = activation('kdaOutput', 'operand', headDim, { axis });

  const first = [
    { weight: byHead('attn_q', channels, hiddenSize), output: queries },
    { weight: byHead('attn_k', channels, hiddenSize), output: keys },
    { weight: byHead('attn_v', channels, hiddenSize), output: values },
    { weight: byHead('ssm_beta', heads, hiddenSize), output: beta },
    { weight: matrix(`${at}ssm_f_a`, [headDim, hiddenSize]), output: forgetLora },
    { weight: matrix(`${at}ssm_g_a`, [headDim, hiddenSize]), output: gateLora },
  ];
  const second = [
    { weight: byHead('ssm_f_b', channels, headDim), output: forget },
    { weight: byHead('ssm_g_b', channels, headDim), output: gate, ownInput: gateLora },
  ];
  const wo = matrix(`${at}attn_output`, [hiddenSize, channels], { by: 'inputs', axis });
  const convolutions = [...'qkv'].map((part) => ({ taps: floats(`${at}ssm_conv1d_${part}`, [channels, 1, taps]) }));
  const vectors = {
    rates: floats(`${at}ssm_a`, [heads]),
    forgetBias: floats(`${at}ssm_dt.bias`, [channels]),
    norm: floats(`${at}ssm_norm`, [headDim]),
  };

  // kernels/kda.h has the layouts.
  const stateWidth = headDim * (headDim + 3 * (taps - 1));
  const state = cache(`${at}state`, 'f32', stateWidth, { per: 'sequence', axis });
  const snapshots = cache(`${at}snapshots`, 'f32', stateWidth, { per: 'snapshot', axis });
  const pending = cache(`${at}pending`, 'f32', 4 * (headDim + 1), { per: 'sequence', axis, byPendingPosition: true });
  const inputs = { queries, keys, values, forget, gate, beta };
  return {
    weights: [
      ...[...first, ...second].map(({ weight }) => weight),
      ...convolutions.map((each) => each.taps),
      ...Object.values(vectors),
      wo,
    ],
    activations: [...Object.values(inputs), forgetLora, gateLora, output],
    cache: [state, snapshots, pending],
    draftsByDefault: true,
    emitCacheWrite() {
      throw new Error('an MTP layer cannot have recurrent state');
    },
    emit(b) {
      if (!b.holds(wo)) return undefined;
      b.linear(`${at}project_inputs`, normed, first);
      b.linear(`${at}project_gates`, forgetLora, second);
      const own = { state, pending, snapshots: b.settings.snapshots ? snapshots : undefined };
      const weights = { ...vectors, convolutions, gateBound, epsilon, firstHead: rangeOf(b.plan, axis).first };
      b.emit(`${at}attend`, { kind: 'kda', step, rows, runs, ...inputs, ...weights, ...own, output });
      b.linear(wo.name, output, [{ weight: wo, output: partial }]);
      return partial;
    },
  };
}
