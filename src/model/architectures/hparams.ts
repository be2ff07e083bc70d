// Reads the specs of layers from the metadata keys that architectures share.
import type { RopeStyle } from '../../addon/ops.js';
import { UserError } from '../../errors.js';
import type { Metadata } from '../../gguf/metadata.js';
import type { ModelFile } from '../../gguf/model-file.js';
import type { LayerSpec } from '../layers/decoder.js';
import type { GqaSpec } from '../layers/gqa.js';
import type { IndexerSpec } from '../layers/indexer.js';
import type { MlaSpec } from '../layers/mla.js';
import type { MlpSpec } from '../layers/mlp.js';
import type { MoeSpec } from '../layers/moe.js';
import { readRope, withFrequencyDivisors } from '../rope.js';
import { GRAIN, size, width } from '../sizes.js';

export interface ModelSource {
  readonly file: ModelFile;
  /** The metadata under the architecture's name. */
  readonly keys: Metadata;
  /** The first `trunk` of the file's `blocks` are not MTP layers. */
  readonly blocks: number;
  readonly trunk: number;
  /** Receives what the user should be told. */
  readonly notices: string[];
}

export interface Architecture {
  (
    source: ModelSource,
  ): {
    /** One for each block. */
    readonly layers: readonly LayerSpec[];
    readonly ropeFrequencies: Float32Array;
    readonly defaultLength?: number | undefined;
  };
  ownKeys?: readonly string[];
}

/** The indexer's kernels have it built in. */
const INDEX_NORM_EPSILON = 1e-6;
/** That of the YaRN paper. */
const YARN_LOG_MULTIPLIER = 0.1;

export function readMla({ keys }: ModelSource): [MlaSpec, ropeFrequencies: Float32Array] {
  const fusedKvB = keys.integer('attention.key_length_mla', 0) === 0;
  const suffix = fusedKvB ? '' : '_mla';
  const qkRopeDim = width(keys, 'rope.dimension_count', { min: 0 });
  const qkDim = width(keys, `attention.key_length${suffix}`, { min: qkRopeDim + GRAIN });
  const { frequencies, scoreGain } = readRope(keys, qkRopeDim);
  const spec: MlaSpec = {
    kind: 'mla',
    heads: size(keys, 'attention.head_count', { max: 1024 }),
    qLoraRank: width(keys, 'attention.q_lora_rank', { min: 0, fallback: 0 }) || undefined,
    kvLoraRank: width(keys, 'attention.kv_lora_rank'),
    qkNopeDim: qkDim - qkRopeDim,
    qkRopeDim,
    vHeadDim: width(keys, `attention.value_length${suffix}`),
    scale: scoreGain / Math.sqrt(qkDim),
    fusedKvB,
  };
  return [spec, frequencies];
}

export function readGqa(
  { keys, file }: ModelSource,
  ropeStyle: RopeStyle,
  qkNorm: boolean = file.tensors.has('blk.0.attn_q_norm.weight'),
): [GqaSpec, ropeFrequencies: Float32Array] {
  const heads = size(keys, 'attention.head_count', { max: 1024 });
  const kvHeads = size(keys, 'attention.head_count_kv', { max: heads, fallback: heads });
  if (heads % kvHeads !== 0) throw new UserError(`the model's ${heads} heads do not make ${kvHeads} equal groups`);
  const headDim = width(keys, 'attention.key_length', {
    fallback: Math.floor(keys.integer('embedding_length') / heads),
  });
  // Values must be as wide as keys.
  width(keys, 'attention.value_length', { min: headDim, max: headDim, fallback: headDim });
  const ropeDim = width(keys, 'rope.dimension_count', { max: headDim, fallback: headDim });
  // YaRN scales RoPE's cosines and sines here, which is a gain on the score only if RoPE covers the whole head.
  if (keys.string('rope.scaling.type', '') === 'yarn' && ropeDim < headDim)
    throw new UserError("the model uses YaRN on a part of each head's values, which is not supported");
  const { frequencies, scoreGain } = withFrequencyDivisors(readRope(keys, ropeDim, YARN_LOG_MULTIPLIER), file);
  const qkvBias = file.tensors.has('blk.0.attn_q.bias') || file.tensors.has('blk.0.attn_qkv.bias');
  const scale = scoreGain / Math.sqrt(headDim);
  return [{ kind: 'gqa', heads, kvHeads, headDim, ropeStyle, scale, qkNorm, qkvBias }, frequencies];
}

/** Gives a layer's indexer. `selectsByDefault` stands in for `attention.indexer.types`. */
export function readIndexers(
  { keys, file, trunk }: ModelSource,
  ropeStyle: RopeStyle,
  selectsByDefault: (layer: number) => boolean = () => true,
  hasIndexer: (layer: number) => boolean = () => true,
): (layer: number) => IndexerSpec {
  // The indexer's queries come from the query LoRA, so it has to be there.
  width(keys, 'attention.q_lora_rank');
  const [epsilon, types] = ['attention.layer_norm_epsilon', 'attention.indexer.types'];
  if (Math.fround(keys.number(epsilon, 0) || INDEX_NORM_EPSILON) !== Math.fround(INDEX_NORM_EPSILON))
    throw keys.unsupported(epsilon);
  const heads = size(keys, 'attention.indexer.head_count', { max: 1024 });
  const headDim = width(keys, 'attention.indexer.key_length', {
    min: Math.max(GRAIN, keys.integer('rope.dimension_count')),
  });
  const topK = size(keys, 'attention.indexer.top_k');
  const selects = keys.has(types) ? keys.flags(types) : undefined;
  if (selects && (selects.length < trunk || selects.find((_, layer) => hasIndexer(layer)) === false))
    throw new UserError(`the model's ${keys.fullKey(types)} should cover its ${trunk} layers, and start with true`);
  const selectionOf = (layer: number): IndexerSpec['selection'] => {
    if (layer < trunk) return (selects?.[layer] ?? selectsByDefault(layer)) ? 'own' : 'shared';
    // The trunk's selections are those of other rows, so an MTP layer cannot share them.
    return file.tensors.has(`blk.${layer}.indexer.attn_k.weight`) && selects?.[layer] !== false ? 'own' : 'none';
  };
  return (layer) => ({ heads, headDim, topK, ropeStyle, selection: selectionOf(layer) });
}

function readMoe({ keys, file }: ModelSource, normalizes: boolean): MoeSpec {
  const count = size(keys, 'expert_count', { max: 4096 });
  const intermediateSize = width(keys, 'expert_feed_forward_length');
  const anyBias = [...file.tensors.keys()].some((name) => name.includes('exp_probs_b'));
  // 0 is how a converter says that it does not know.
  const gating = size(keys, 'expert_gating_func', { min: 0, max: 2, fallback: 0 }) || (anyBias ? 2 : 1);
  const groups = size(keys, 'expert_group_count', { min: 0, max: count, fallback: 1 }) || 1;
  if (count % groups !== 0) throw new UserError(`the model's ${count} experts do not make ${groups} equal groups`);
  const groupsUsed = groups === 1 ? 1 : size(keys, 'expert_group_used_count', { max: groups });
  return {
    kind: 'moe',
    count,
    used: size(keys, 'expert_used_count', { max: (count / groups) * groupsUsed }),
    intermediateSize,
    sharedSize: intermediateSize * size(keys, 'expert_shared_count', { min: 0, fallback: 0 }),
    gate: gating === 2 ? 'sigmoid' : 'softmax',
    hasBias: anyBias || gating === 2,
    groups,
    groupsUsed,
    normalize: keys.boolean('expert_weights_norm', normalizes),
    scale: keys.number('expert_weights_scale', 1) || 1,
  };
}

const readMlp = (keys: Metadata): MlpSpec => ({ kind: 'mlp', intermediateSize: width(keys, 'feed_forward_length') });

/** For each block of an architecture that has no experts. */
export function readDenseFfns({ keys, blocks }: ModelSource): MlpSpec[] {
  if (keys.integer('expert_count', 0) !== 0) throw keys.unsupported('expert_count');
  return Array.from({ length: blocks }, () => readMlp(keys));
}

/** For each block: the leading dense ones, and then MoE. `normalizes` stands in for `expert_weights_norm`. */
export function readMoeFfns(source: ModelSource, normalizes: boolean = false): (MlpSpec | MoeSpec)[] {
  const { keys, blocks } = source;
  const dense = size(keys, 'leading_dense_block_count', { min: 0, max: blocks, fallback: 0 });
  const moe = dense < blocks ? readMoe(source, normalizes) : undefined;
  return Array.from({ length: blocks }, (_, layer) => (moe && layer >= dense ? moe : readMlp(keys)));
}
