// GLM-5.3-Flash: KDA and, in every few layers, MLA with no RoPE and a pooled indexer; mHC; and MoE with a clamped SwiGLU.
import { UserError } from '../../errors.js';
import type { Metadata } from '../../gguf/metadata.js';
import type { LayerSpec } from '../layers/decoder.js';
import type { HyperConnectionSpec } from '../layers/hyper-connection.js';
import type { KdaSpec } from '../layers/kda.js';
import { size, width } from '../sizes.js';
import { type Architecture, type ModelSource, readIndexers, readMla, readMoeFfns } from './hparams.js';

const MAX_STREAMS = 4;
const MAX_POOL_SIZE = 256;
const MAX_TAPS = 16;

function refuse(keys: Metadata, key: string, rule: string): never {
  throw new UserError(`the model's ${keys.fullKey(key)} ${rule}`);
}

/** A list has a value for each block, or for each of the trunk's. Its last stands for the MTP blocks then. */
function perBlock({ keys, trunk }: ModelSource, key: string, fallback?: number): (layer: number) => number {
  const values = keys.numbers(key, fallback);
  if (values.length !== 1 && values.length < trunk) refuse(keys, key, `should cover its ${trunk} layers`);
  return (layer) => values[layer] ?? (values.at(-1) as number);
}

function readKda(keys: Metadata): KdaSpec {
  const gateBound = keys.number('kda.gate_lower_bound');
  if (gateBound >= 0) refuse(keys, 'kda.gate_lower_bound', `is ${gateBound}, and should be below 0`);
  return {
    kind: 'kda',
    heads: size(keys, 'attention.head_count', { max: 1024 }),
    headDim: width(keys, 'kda.head_dim'),
    taps: size(keys, 'ssm.conv_kernel', { max: MAX_TAPS }),
    gateBound,
  };
}

function readStreams(keys: Metadata): HyperConnectionSpec {
  const epsilon = keys.number('hyper_connection.epsilon');
  if (epsilon < 0) refuse(keys, 'hyper_connection.epsilon', `is ${epsilon}, and should not be negative`);
  return {
    kind: 'mhc',
    streams: size(keys, 'hyper_connection.count', { max: MAX_STREAMS }),
    iterations: size(keys, 'hyper_connection.sinkhorn_iterations', { max: 1000 }),
    epsilon,
  };
}

function readPoolSize(keys: Metadata): number {
  const [key, tail] = ['attention.indexer.kpool', 'attention.indexer.kpool_select_tail'];
  const poolSize = size(keys, key, { max: Math.min(MAX_POOL_SIZE, keys.integer('attention.indexer.top_k')) });
  if (!Number.isInteger(Math.log2(poolSize))) refuse(keys, key, `is ${poolSize}, and only powers of two are served`);
  if (!keys.boolean(tail, true)) refuse(keys, tail, 'is false, which is not supported');
  return poolSize;
}

export const glm5Next: Architecture = (stated) => {
  const { keys: given, trunk } = stated;
  const keys = given.with([
    ['rope.dimension_count', size(given, 'rope.dimension_count', { min: 0, max: 0, fallback: 0 })],
    ['expert_gating_func', given.integer('expert_gating_func', 0) || 2],
  ]);
  const source = { ...stated, keys };
  const kvHeadsOf = perBlock(source, 'attention.head_count_kv');
  const isMla = (layer: number): boolean => layer >= trunk || kvHeadsOf(layer) !== 0;
  const [mla, ropeFrequencies] = readMla(source);
  const [kda, residual, poolSize] = [readKda(keys), readStreams(keys), readPoolSize(keys)];
  const indexerOf = readIndexers(source, 'interleaved', undefined, isMla);
  const routedOf = perBlock(source, 'swiglu_clamp_exp', 0);
  const sharedOf = keys.has('swiglu_clamp_shexp') ? perBlock(source, 'swiglu_clamp_shexp') : routedOf;
  const layers = readMoeFfns(source).map((ffn, layer): LayerSpec => {
    const [limit, sharedLimit] = [routedOf(layer), sharedOf(layer)].map((each) => (each > 0 ? each : undefined));
    return {
      ...(isMla(layer) ? { attention: mla, indexer: { ...indexerOf(layer), poolSize } } : { attention: kda }),
      ffn: ffn.kind === 'moe' ? { ...ffn, limit, sharedLimit } : { ...ffn, limit: sharedLimit },
      residual: layer < trunk ? residual : undefined,
    };
  });
  return { layers, ropeFrequencies };
};

/** It reads these, which any other architecture refuses. A draft that reuses no selection is still a sound one. */
glm5Next.ownKeys = [
  ...['swiglu_clamp_exp', 'swiglu_clamp_shexp', 'kda.head_dim', 'kda.gate_lower_bound', 'ssm.conv_kernel'],
  ...['count', 'sinkhorn_iterations', 'epsilon'].map((key) => `hyper_connection.${key}`),
  ...['kpool', 'kpool_select_tail', 'index_share_mtp'].map((key) => `attention.indexer.${key}`),
];
