// The keys of llama.cpp and its forks that the config does not read. To ignore one that changes the formulas would be
// to serve another model.
import type { Metadata, MetadataValue } from '../gguf/metadata.js';

const OFF: readonly MetadataValue[] = [0, false];
/** 0 is how a converter says that there is none. */
const NO_FACTOR: readonly MetadataValue[] = [0, 1];

/** Under the architecture's name, each with the values that leave the formulas as they are. */
const UNSERVED: Readonly<Record<string, readonly MetadataValue[]>> = {
  activation_sparsity_scale: OFF,
  'attention.causal': [true],
  'attention.clamp_kqv': OFF,
  'attention.compress_ratios': OFF,
  'attention.gate_lora_rank': OFF,
  'attention.group_norm_groups': NO_FACTOR,
  'attention.max_alibi_bias': OFF,
  'attention.output_group_count': NO_FACTOR,
  'attention.output_lora_rank': OFF,
  'attention.output_scale': NO_FACTOR,
  'attention.recurrent_layers': OFF,
  'attention.relative_buckets_count': OFF,
  'attention.scale': OFF,
  'attention.shared_kv_layers': OFF,
  'attention.sliding_window': OFF,
  'attention.temperature_scale': OFF,
  'attention.value_scale': NO_FACTOR,
  attn_logit_softcapping: OFF,
  embedding_length_per_layer_input: OFF,
  embedding_scale: NO_FACTOR,
  expert_chunk_feed_forward_length: OFF,
  expert_group_scale: OFF,
  experts_per_group: OFF,
  final_logit_softcapping: OFF,
  full_attention_interval: NO_FACTOR,
  hash_layer_count: OFF,
  hidden_activation: ['silu', 'swish', 'swiglu'],
  interleave_moe_layer_step: NO_FACTOR,
  logit_scale: NO_FACTOR,
  moe_every_n_layers: NO_FACTOR,
  moe_latent_size: OFF,
  norm_before_residual: OFF,
  pooling_type: OFF,
  rescale_every_n_layers: OFF,
  residual_scale: NO_FACTOR,
  'rope.dimension_sections': OFF,
  'rope.scaling.attn_factor': [1],
  'rope.scaling.yarn_attn_factor': [1],
  // -1 stands for the default.
  'rope.scaling.yarn_ext_factor': [1, -1],
  router_logit_softcapping: OFF,
  swiglu_clamp_exp: OFF,
  swiglu_clamp_shexp: OFF,
  swin_norm: OFF,
  token_shift_count: OFF,
  use_parallel_residual: OFF,
};

/** Any key of these that is not known changes the formulas, unless it is off. */
const UNSERVED_FAMILY = /^(altup|attention\.indexer|hyper_connection|kda|rope\.scaling|shortconv|ssm|wkv)\./;

/** The weights were rotated, and the activations would have to be too. */
const HADAMARD = 'prism.hadamard.';

const under = (prefix: string, names: string): string[] => names.split(/\s+/).map((name) => prefix + name);

/** The config reads these, or a tensor's shape repeats them, or they act only beside a key that is refused. */
const KNOWN: ReadonlySet<string> = new Set([
  ...under('', 'block_count context_length embedding_length embedding_length_out feed_forward_length vocab_size'),
  ...under('', 'leading_dense_block_count nextn_predict_layers tensor_data_layout'),
  ...under('expert_', 'count used_count shared_count feed_forward_length shared_feed_forward_length gating_func'),
  ...under('expert_', 'group_count group_used_count weights_norm weights_scale'),
  ...under('attention.', 'head_count head_count_kv q_lora_rank kv_lora_rank layer_norm_epsilon layer_norm_rms_epsilon'),
  ...under('attention.', 'key_length key_length_mla key_length_swa value_length value_length_mla value_length_swa'),
  ...under('attention.', 'sliding_window_pattern temperature_length'),
  ...under('attention.indexer.', 'head_count key_length top_k types'),
  ...under('rope.', 'dimension_count dimension_count_swa freq_base freq_base_swa scale_linear'),
  ...under('rope.scaling.', 'type factor finetuned original_context_length'),
  ...under('rope.scaling.yarn_', 'beta_fast beta_slow log_multiplier truncate'),
]);

function changesNothing(keys: Metadata, key: string, value: MetadataValue): boolean {
  const isWholeContext = typeof value === 'number' && value >= keys.integer('context_length');
  if (key === 'attention.sliding_window' && isWholeContext) return true;
  // A list has a value for each layer.
  return [value].flat().every((item) => (UNSERVED[key] ?? OFF).includes(item));
}

/** Refuses a key that changes the formulas, and gives the architecture's keys of which nothing is known. */
export function checkKeys(metadata: Metadata, architecture: string, own: readonly string[] = []): string[] {
  const keys = metadata.under(architecture);
  const unknown: string[] = [];
  for (const [fullKey, value] of metadata.values) {
    if (fullKey.startsWith(HADAMARD)) throw metadata.unsupported(fullKey);
    const key = fullKey.slice(architecture.length + 1);
    if (keys.fullKey(key) !== fullKey || KNOWN.has(key) || own.includes(key)) continue;
    if (!Object.hasOwn(UNSERVED, key) && !UNSERVED_FAMILY.test(key)) unknown.push(fullKey);
    else if (!changesNothing(keys, key, value)) throw keys.unsupported(key);
  }
  return unknown;
}
