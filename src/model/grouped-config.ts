// The metadata of grouped-query attention.
import type { Pairing } from '../addon/ops.js';
import { UserError } from '../errors.js';
import type { Metadata } from '../gguf/metadata.js';
import type { ModelFile } from '../gguf/model-file.js';
import type { GroupedTraits } from './architectures.js';
import { type Rope, readRope, slowedByFile } from './rope.js';
import { size, width } from './sizes.js';

/** Each run of heads / keyHeads query heads reads one head of keys and values. */
export interface GroupedConfig {
  readonly keyHeads: number;
  readonly pairing: Pairing;
  /** An RMS norm on each query head and key head, before RoPE. */
  readonly hasNorms: boolean;
  /** On queries, keys and values. */
  readonly hasBiases: boolean;
}

interface GroupedAttention {
  readonly heads: number;
  readonly plain: number;
  readonly rotary: number;
  readonly value: number;
  readonly rope: Rope;
  readonly grouped: GroupedConfig;
}

/** That of the YaRN paper. */
const YARN_LOG_MULTIPLIER = 0.1;

export function readGroupedAttention(keys: Metadata, file: ModelFile, traits: GroupedTraits): GroupedAttention {
  const heads = size(keys, 'attention.head_count', { most: 1024 });
  const keyHeads = size(keys, 'attention.head_count_kv', { most: heads, fallback: heads });
  if (heads % keyHeads !== 0) throw new UserError(`the model's ${heads} heads do not make ${keyHeads} equal groups`);
  const usual = Math.floor(keys.integer('embedding_length') / heads);
  const head = width(keys, 'attention.key_length', { fallback: usual });
  const value = width(keys, 'attention.value_length', { least: head, most: head, fallback: head });
  const rotary = width(keys, 'rope.dimension_count', { most: head, fallback: head });
  // YaRN scales RoPE's cosines and sines here, which is a gain on the score only if the whole head turns.
  if (keys.string('rope.scaling.type', '') === 'yarn' && rotary < head)
    throw new UserError("the model uses YaRN on a part of each head's values, which is not supported");
  return {
    heads,
    plain: head - rotary,
    rotary,
    value,
    rope: slowedByFile(readRope(keys, rotary, YARN_LOG_MULTIPLIER), file),
    grouped: {
      keyHeads,
      pairing: traits.pairing,
      hasNorms: traits.alwaysNorms ?? file.tensors.has('blk.0.attn_q_norm.weight'),
      hasBiases: file.tensors.has('blk.0.attn_q.bias') || file.tensors.has('blk.0.attn_qkv.bias'),
    },
  };
}
