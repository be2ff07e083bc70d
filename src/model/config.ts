// What a file's metadata says of its model. The family's differences all end here, as values.
import type { Pairing } from '../addon/ops.js';
import type { CacheFormat } from '../addon/types.js';
import { UserError } from '../errors.js';
import type { Metadata } from '../gguf/metadata.js';
import type { ModelFile } from '../gguf/model-file.js';
import { architectureNamed } from './architectures.js';
import { type GroupedConfig, readGroupedAttention } from './grouped-config.js';
import { completeKeys, droppedIndexerTopK } from './omissions.js';
import { type Rope, readRope } from './rope.js';
import { GRAIN, size, width } from './sizes.js';
import { checkKeys } from './unserved-keys.js';

export interface AttentionConfig {
  readonly heads: number;
  /** The width of the query LoRA; absent where queries come straight from the hidden state. */
  readonly queryRank: number | undefined;
  /** 0 under grouped-query attention. */
  readonly latent: number;
  /** A head's widths. */
  readonly plain: number;
  readonly rotary: number;
  readonly value: number;
  readonly rope: Rope;
  /** Older files hold one `attn_kv_b` in place of `attn_k_b` and `attn_v_b`. */
  readonly jointKeyValue: boolean;
  /** Present where the cache holds heads of keys and values, and not a latent. */
  readonly grouped?: GroupedConfig;
}

export interface IndexerConfig {
  readonly heads: number;
  readonly width: number;
  readonly topK: number;
  readonly pairing: Pairing;
  /** By layer. One that does not select reuses the last selection. */
  readonly selects: readonly boolean[];
}

export interface ExpertsConfig {
  readonly count: number;
  readonly used: number;
  readonly width: number;
  /** Of all shared experts together; may be 0. */
  readonly sharedWidth: number;
  readonly gate: 'sigmoid' | 'softmax';
  readonly hasBias: boolean;
  readonly groups: number;
  readonly groupsUsed: number;
  readonly normalize: boolean;
  readonly scale: number;
}

export interface ModelConfig {
  /** Chosen by the user, not by the file; `f16` by default. */
  readonly cacheFormat?: CacheFormat;
  readonly architecture: string;
  readonly vocabularySize: number;
  readonly contextLength: number;
  /** The context unless the user asks for more: less than `contextLength` where only that much can be served exactly. */
  readonly defaultLength: number;
  readonly hidden: number;
  readonly epsilon: number;
  /** The trunk. The first `denseLayers` have no experts, and `draftLayers` more follow it in the file. */
  readonly layers: number;
  readonly denseLayers: number;
  readonly draftLayers: number;
  /** Whether the first of those is served, as layer `layers`: see `withDraftBlock`. */
  readonly drafts: boolean;
  readonly denseWidth: number;
  /** What the file calls the norm before a layer's feed-forward part. */
  readonly feedForwardNorm: string;
  readonly attention: AttentionConfig;
  readonly indexer: IndexerConfig | undefined;
  readonly experts: ExpertsConfig | undefined;
  /** What the user should be told of how the file was read. */
  readonly notices: readonly string[];
}

/** The kernels' own. */
const INDEX_NORM_EPSILON = 1e-6;
const MAX_LAYERS = 1024;
const GLM_5_2_CONTEXT = 1_048_576;

function readAttention(keys: Metadata, file: ModelFile, architecture: string): AttentionConfig {
  const { grouped } = architectureNamed(architecture);
  if (grouped)
    return { ...readGroupedAttention(keys, file, grouped), queryRank: undefined, latent: 0, jointKeyValue: false };
  const jointKeyValue = keys.integer('attention.key_length_mla', 0) === 0;
  const suffix = jointKeyValue ? '' : '_mla';
  const rotary = width(keys, 'rope.dimension_count');
  return {
    heads: size(keys, 'attention.head_count', { most: 1024 }),
    queryRank: width(keys, 'attention.q_lora_rank', { least: 0, fallback: 0 }) || undefined,
    latent: width(keys, 'attention.kv_lora_rank'),
    plain: width(keys, `attention.key_length${suffix}`, { least: rotary + GRAIN }) - rotary,
    rotary,
    value: width(keys, `attention.value_length${suffix}`),
    rope: readRope(keys, rotary),
    jointKeyValue,
  };
}

function readSelectingLayers(keys: Metadata, architecture: string, layers: number): readonly boolean[] {
  const key = 'attention.indexer.types';
  if (!keys.has(key)) {
    // Early GLM-5.2 files lack the key, and only their context tells them from GLM-5.
    const shares = architecture === 'glm-dsa' && keys.integer('context_length') >= GLM_5_2_CONTEXT;
    return Array.from({ length: layers }, (_, layer) => !shares || layer < 2 || layer % 4 === 2);
  }
  const selects = keys.flags(key);
  if (selects.length < layers || !selects[0]) {
    throw new UserError(`the model's ${keys.fullKey(key)} should cover its ${layers} layers, and start with true`);
  }
  return selects.slice(0, layers);
}

function readIndexer(keys: Metadata, architecture: string, layers: number): IndexerConfig | undefined {
  const pairing = architectureNamed(architecture).indexPairing;
  if (!pairing) return undefined;
  // The indexer's queries come from the query LoRA, so it has to be there.
  width(keys, 'attention.q_lora_rank');
  const epsilon = 'attention.layer_norm_epsilon';
  if (Math.fround(keys.number(epsilon, 0) || INDEX_NORM_EPSILON) !== Math.fround(INDEX_NORM_EPSILON))
    throw keys.unsupported(epsilon);
  return {
    heads: size(keys, 'attention.indexer.head_count', { most: 1024 }),
    width: width(keys, 'attention.indexer.key_length', { least: keys.integer('rope.dimension_count') }),
    topK: size(keys, 'attention.indexer.top_k'),
    pairing,
    selects: readSelectingLayers(keys, architecture, layers),
  };
}

function readExperts(keys: Metadata, file: ModelFile, normalizes: boolean): ExpertsConfig {
  const count = size(keys, 'expert_count', { most: 4096 });
  const expertWidth = width(keys, 'expert_feed_forward_length');
  const anyBias = [...file.tensors.keys()].some((name) => name.includes('exp_probs_b'));
  // 0 is how a converter says that it does not know.
  const gating = size(keys, 'expert_gating_func', { least: 0, most: 2, fallback: 0 }) || (anyBias ? 2 : 1);
  const groups = size(keys, 'expert_group_count', { least: 0, most: count, fallback: 1 }) || 1;
  if (count % groups !== 0) throw new UserError(`the model's ${count} experts do not make ${groups} equal groups`);
  const groupsUsed = groups === 1 ? 1 : size(keys, 'expert_group_used_count', { most: groups });
  return {
    count,
    used: size(keys, 'expert_used_count', { most: (count / groups) * groupsUsed }),
    width: expertWidth,
    sharedWidth: expertWidth * size(keys, 'expert_shared_count', { least: 0, fallback: 0 }),
    gate: gating === 2 ? 'sigmoid' : 'softmax',
    hasBias: anyBias || gating === 2,
    groups,
    groupsUsed,
    normalize: keys.boolean('expert_weights_norm', normalizes),
    scale: keys.number('expert_weights_scale', 1) || 1,
  };
}

export function readConfig(file: ModelFile): ModelConfig {
  const architecture = file.metadata.string('general.architecture');
  const { dense, normalizesExperts = false, feedForwardNorm = 'ffn_norm' } = architectureNamed(architecture);
  const unknown = checkKeys(file.metadata, architecture);
  const { keys, notices } = completeKeys(file, architecture);
  if (dense && keys.integer('expert_count', 0) !== 0) throw keys.unsupported('expert_count');
  if (unknown.length > 0) notices.push(`these keys of the model are unknown, and are ignored: ${unknown.join(', ')}`);

  const contextLength = size(keys, 'context_length');
  const defaultLength = Math.min(contextLength, droppedIndexerTopK(file, architecture) ?? contextLength);
  if (defaultLength < contextLength)
    notices.push(
      `the file lacks the indexer of its sparse attention, and dense attention is the same model only up to ${defaultLength} ` +
        'tokens: that is the context, unless --max-model-len asks for more',
    );
  const blocks = size(keys, 'block_count', { most: MAX_LAYERS });
  const draftLayers = size(keys, 'nextn_predict_layers', { least: 0, most: blocks - 1, fallback: 0 });
  const layers = blocks - draftLayers;
  const denseLayers = dense ? blocks : size(keys, 'leading_dense_block_count', { least: 0, most: blocks, fallback: 0 });
  return {
    architecture,
    vocabularySize: size(keys, 'vocab_size', { fallback: file.tensors.get('token_embd.weight')?.shape[0] }),
    contextLength,
    defaultLength,
    hidden: width(keys, 'embedding_length'),
    epsilon: keys.number('attention.layer_norm_rms_epsilon'),
    layers,
    denseLayers,
    draftLayers,
    drafts: false,
    denseWidth: denseLayers > 0 ? width(keys, 'feed_forward_length') : 0,
    feedForwardNorm,
    attention: readAttention(keys, file, architecture),
    indexer: readIndexer(keys, architecture, layers),
    experts: denseLayers < blocks ? readExperts(keys, file, normalizesExperts) : undefined,
    notices,
  };
}
