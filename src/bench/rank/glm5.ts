// GLM-5's headers, made in memory: the model that `openModel` would give, with no file behind it.
import type { TensorInfo } from '../../gguf/header.js';
import { Metadata } from '../../gguf/metadata.js';
import { bytesOf, tensorTypeNamed } from '../../gguf/tensor-types.js';
import { readConfig } from '../../model/config.js';
import { buildModel, type Model } from '../../model/model.js';
import type { WeightSpec } from '../../model/specs.js';

export type ModelSize = 'full' | 'small';

const FULL = {
  block_count: 78,
  leading_dense_block_count: 3,
  context_length: 202_752,
  vocab_size: 154_880,
  embedding_length: 6144,
  feed_forward_length: 12_288,
  'attention.head_count': 64,
  'attention.layer_norm_rms_epsilon': Math.fround(1e-5),
  'attention.q_lora_rank': 2048,
  'attention.kv_lora_rank': 512,
  'attention.key_length_mla': 256,
  'attention.value_length_mla': 256,
  'attention.indexer.head_count': 32,
  'attention.indexer.key_length': 128,
  'attention.indexer.top_k': 2048,
  'rope.dimension_count': 64,
  'rope.freq_base': 1e6,
  expert_count: 256,
  expert_used_count: 8,
  expert_shared_count: 1,
  expert_feed_forward_length: 2048,
  expert_gating_func: 2,
  expert_weights_norm: true,
  expert_weights_scale: 2.5,
};

const SMALL: typeof FULL = {
  ...FULL,
  block_count: 3,
  leading_dense_block_count: 1,
  vocab_size: 2048,
  embedding_length: 256,
  feed_forward_length: 2048,
  'attention.head_count': 8,
  'attention.q_lora_rank': 256,
  'attention.indexer.head_count': 4,
  'attention.indexer.top_k': 64,
  expert_count: 8,
  expert_used_count: 2,
};

const KEYS: Readonly<Record<ModelSize, typeof FULL>> = { full: FULL, small: SMALL };

/** A mix close to UD-Q4_K_XL. The first match counts, and the rest is Q4_K. */
const TYPES: readonly (readonly [RegExp, string])[] = [
  [/attn_k_b|attn_v_b|attn_kv_a_mqa/, 'Q8_0'],
  [/^output|ffn_down_shexp/, 'Q6_K'],
  [/blk\.([3-7]|7\d)\.ffn_down|shexp/, 'Q5_K'],
];

function tensorFor({ tensor: name, shape, form }: WeightSpec): TensorInfo {
  const type = tensorTypeNamed(form === 'floats' ? 'F32' : (TYPES.find(([each]) => each.test(name))?.[1] ?? 'Q4_K'));
  const values = shape.reduce((product, size) => product * size);
  return { name, shape, type, path: '', offset: 0, bytes: bytesOf(type, values) };
}

export const layersOf = (size: ModelSize): number => KEYS[size].block_count;

/** Cut to its first `layers`. */
export function glm5(size: ModelSize, layers: number = layersOf(size)): Model {
  const dense = Math.min(layers, KEYS[size].leading_dense_block_count);
  const keys = Object.entries({ ...KEYS[size], block_count: layers, leading_dense_block_count: dense });
  const metadata = new Metadata(
    new Map<string, number | boolean | string>([
      ['general.architecture', 'glm-dsa'],
      ...keys.map(([key, value]) => [`glm-dsa.${key}`, value] as const),
    ]),
  );
  // Until the layers have said what it is, this entry only shows that the output head is not the embedding.
  const tensors = new Map([['output.weight', {} as TensorInfo]]);
  const file = { paths: [], metadata, tensors };
  const model = buildModel(file, readConfig(file), { cacheFormat: 'f16', mtp: false });
  for (const weight of model.weights) tensors.set(weight.tensor, tensorFor(weight));
  return model;
}
