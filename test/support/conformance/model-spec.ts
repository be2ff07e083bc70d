// The seeded models under models/. Their tensors are listed here apart from the server's own table, as a check on it.
import { readFileSync } from 'node:fs';

export interface ModelSpec {
  readonly name: string;
  readonly about: string;
  readonly seed: number;
  readonly architecture: string;
  readonly preTokenizer?: string;
  readonly metadata: Readonly<Record<string, number | string | boolean | readonly boolean[] | readonly number[]>>;
  /** Both by the first pattern that matches a tensor's name. */
  readonly types: Readonly<Record<string, string>>;
  readonly gains?: Readonly<Record<string, number>>;
  /** Float tensors that fill a range evenly. */
  readonly ranges?: Readonly<Record<string, readonly [number, number]>>;
  readonly layout?: {
    readonly tiedOutput?: boolean;
    readonly routingBias?: boolean;
    readonly fusedGateUp?: boolean;
    readonly headNorms?: boolean;
    readonly headBiases?: boolean;
    readonly ropeDivisors?: boolean;
  };
}

export interface SpecTensor {
  readonly name: string;
  /** Row-major. */
  readonly shape: readonly number[];
}

export function readSpec(name: string): ModelSpec {
  return JSON.parse(
    readFileSync(new URL(`../../conformance/models/${name}.json`, import.meta.url), 'utf8'),
  ) as ModelSpec;
}

/** 0 where the key is absent. */
export const sizeIn = ({ metadata }: ModelSpec, key: string): number => Number(metadata[key] ?? 0);

type Add = (name: string, ...shape: number[]) => void;

function listGqa(spec: ModelSpec, add: Add): void {
  const [hidden, heads] = [sizeIn(spec, 'embedding_length'), sizeIn(spec, 'attention.head_count')];
  const width = sizeIn(spec, 'attention.key_length') || hidden / heads;
  add('attn_norm', hidden);
  for (const part of ['q', 'k', 'v']) {
    const height = width * (part === 'q' ? heads : sizeIn(spec, 'attention.head_count_kv'));
    add(`attn_${part}`, height, hidden);
    if (spec.layout?.headBiases) add(`attn_${part}.bias`, height);
    if (spec.layout?.headNorms && part !== 'v') add(`attn_${part}_norm`, width);
  }
  add('attn_output', hidden, heads * width);
}

function listAttention(spec: ModelSpec, layer: number, add: Add): void {
  const size = (key: string): number => sizeIn(spec, `attention.${key}`);
  const [hidden, rotary] = [sizeIn(spec, 'embedding_length'), sizeIn(spec, 'rope.dimension_count')];
  const [heads, qLoraRank, latent] = [size('head_count'), size('q_lora_rank'), size('kv_lora_rank')];
  const key = size('key_length_mla') || size('key_length');
  const value = size('value_length_mla') || size('value_length');
  add('attn_norm', hidden);
  if (qLoraRank) {
    add('attn_q_a', qLoraRank, hidden);
    add('attn_q_a_norm', qLoraRank);
    add('attn_q_b', heads * key, qLoraRank);
  } else add('attn_q', heads * key, hidden);
  add('attn_kv_a_mqa', latent + rotary, hidden);
  add('attn_kv_a_norm', latent);
  if (size('key_length_mla')) {
    add('attn_k_b', heads, latent, key - rotary);
    add('attn_v_b', heads, value, latent);
  } else add('attn_kv_b', heads * (key - rotary + value), latent);
  add('attn_output', hidden, heads * value);

  const [indexHeads, indexWidth] = [size('indexer.head_count'), size('indexer.key_length')];
  const selects = spec.metadata['attention.indexer.types'] as readonly boolean[] | undefined;
  if (!indexHeads || selects?.[layer] === false) return;
  add('indexer.attn_q_b', indexHeads * indexWidth, qLoraRank);
  add('indexer.attn_k', indexWidth, hidden);
  add('indexer.k_norm', indexWidth);
  add('indexer.k_norm.bias', indexWidth);
  add('indexer.proj', indexHeads, hidden);
  if (!size('indexer.kpool')) return;
  add('indexer_compressor_gate', indexWidth, hidden);
  add('indexer_compressor_ape', size('indexer.kpool'), indexWidth);
}

function listKda(spec: ModelSpec, add: Add): void {
  const [hidden, heads, dim] = [
    sizeIn(spec, 'embedding_length'),
    sizeIn(spec, 'attention.head_count'),
    sizeIn(spec, 'kda.head_dim'),
  ];
  add('attn_norm', hidden);
  for (const part of 'qkv') {
    add(`attn_${part}`, heads * dim, hidden);
    add(`ssm_conv1d_${part}`, heads * dim, 1, sizeIn(spec, 'ssm.conv_kernel'));
  }
  for (const gate of 'fg') {
    add(`ssm_${gate}_a`, dim, hidden);
    add(`ssm_${gate}_b`, heads * dim, dim);
  }
  add('ssm_a', heads);
  add('ssm_dt.bias', heads * dim);
  add('ssm_beta', heads, hidden);
  add('ssm_norm', dim);
  add('attn_output', hidden, heads * dim);
}

function listStreams(spec: ModelSpec, add: Add): void {
  const streams = sizeIn(spec, 'hyper_connection.count');
  for (const sublayer of streams ? ['attn', 'ffn'] : []) {
    add(`hc_${sublayer}_fn`, (2 + streams) * streams, streams * sizeIn(spec, 'embedding_length'));
    add(`hc_${sublayer}_base`, (2 + streams) * streams);
    add(`hc_${sublayer}_scale`, 3);
  }
}

function listFfn(spec: ModelSpec, layer: number, add: Add): void {
  const size = (key: string): number => sizeIn(spec, key);
  const [hidden, experts, width] = [size('embedding_length'), size('expert_count'), size('expert_feed_forward_length')];
  const gated = (suffix: string, its: number): void => {
    add(`ffn_gate${suffix}`, its, hidden);
    add(`ffn_up${suffix}`, its, hidden);
    add(`ffn_down${suffix}`, hidden, its);
  };
  add(spec.architecture === 'glm4moe' ? 'post_attention_norm' : 'ffn_norm', hidden);
  if (!experts || layer < size('leading_dense_block_count')) {
    gated('', size('feed_forward_length'));
    return;
  }
  add('ffn_gate_inp', experts, hidden);
  if (size('expert_gating_func') === 2 || spec.layout?.routingBias) add('exp_probs_b.bias', experts);
  if (spec.layout?.fusedGateUp) add('ffn_gate_up_exps', experts, 2 * width, hidden);
  else for (const name of ['ffn_gate_exps', 'ffn_up_exps']) add(name, experts, width, hidden);
  add('ffn_down_exps', experts, hidden, width);
  if (size('expert_shared_count')) gated('_shexp', width * size('expert_shared_count'));
}

export function listTensors(spec: ModelSpec): SpecTensor[] {
  const [hidden, vocabulary, blocks] = ['embedding_length', 'vocab_size', 'block_count'].map((key) =>
    sizeIn(spec, key),
  ) as [number, number, number];
  const tensors: SpecTensor[] = [];
  const add: Add = (name, ...shape) =>
    tensors.push({ name: /\.(bias|ssm_a)$/.test(name) ? name : `${name}.weight`, shape });
  add('token_embd', vocabulary, hidden);
  add('output_norm', hidden);
  if (!spec.layout?.tiedOutput) add('output', vocabulary, hidden);
  if (spec.layout?.ropeDivisors) add('rope_freqs', sizeIn(spec, 'rope.dimension_count') / 2);
  for (let layer = 0; layer < blocks; layer++) {
    const addToBlock: Add = (name, ...shape) => add(`blk.${layer}.${name}`, ...shape);
    const isTrunk = layer < blocks - sizeIn(spec, 'nextn_predict_layers');
    if (isTrunk) listStreams(spec, addToBlock);
    if ([spec.metadata['attention.head_count_kv']].flat()[layer] === 0) listKda(spec, addToBlock);
    else if (sizeIn(spec, 'attention.kv_lora_rank')) listAttention(spec, layer, addToBlock);
    else listGqa(spec, addToBlock);
    listFfn(spec, layer, addToBlock);
    if (isTrunk) continue;
    addToBlock('nextn.eh_proj', hidden, 2 * hidden);
    for (const name of ['enorm', 'hnorm', 'shared_head_norm']) addToBlock(`nextn.${name}`, hidden);
  }
  return tensors;
}
