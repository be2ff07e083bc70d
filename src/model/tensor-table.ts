// Every tensor that a model's file should hold: its shape, and how the ranks split it. Checking, sharding, memory
// planning and loading all derive from this.
import type { ExpertsConfig, ModelConfig } from './config.js';
import type { Range } from './deal.js';
import type { GroupedConfig } from './grouped-config.js';
import { ROPE_DIVISORS } from './rope.js';

/** The three tensors of a gated feed-forward unit share one cut, which has to respect the blocks of `down`. */
export interface GatedCut {
  readonly layer: number;
  readonly down: string;
  readonly width: number;
  /** Absent for a dense layer or a shared expert. */
  readonly experts?: number;
}

export type Split =
  /** Whole on every rank, decoded to float32. */
  | { readonly by: 'floats' }
  /** Whole on every rank. */
  | { readonly by: 'none' }
  | { readonly by: 'token' }
  /** `rows` of each head's rows, from `offset`: end to end, or as a matrix for each head, which may be transposed. */
  | {
      readonly by: 'head';
      readonly offset: number;
      readonly rows: number;
      readonly as: 'flat' | 'heads' | 'transposed';
    }
  /** The rows of the key heads that a rank's query heads read. Several ranks may hold one. */
  | { readonly by: 'key-head' }
  | { readonly by: 'head-input' }
  /** Columns of the draft block's joined states. */
  | { readonly by: 'joined' }
  /** A slice of the width, which is rows from `offset` in each expert for gate and up, and columns for down. */
  | { readonly by: 'width'; readonly cut: GatedCut; readonly offset: number }
  | { readonly by: 'width-input'; readonly cut: GatedCut };

/** A weight of the forward pass. A tensor that packs two has an entry for each. */
export interface WeightEntry {
  readonly name: string;
  readonly tensor: string;
  /** Row-major. */
  readonly shape: readonly number[];
  /** The part of the tensor's first dimension that is this weight, if not all of it. */
  readonly slice?: Range;
  readonly split: Split;
}

export interface TensorTable {
  readonly weights: readonly WeightEntry[];
  /** Tensors that may be in the file and are not served, with the shape that each must have if it is known. */
  readonly idle: ReadonlyMap<string, readonly number[] | undefined>;
}

type HasTensor = (name: string) => boolean;

const FLOATS: Split = { by: 'floats' };
const WHOLE: Split = { by: 'none' };

const fileName = (name: string): string => (name.endsWith('.bias') ? name : `${name}.weight`);

function entry(name: string, shape: readonly number[], split: Split, tensor: string = name): WeightEntry {
  return { name, tensor: fileName(tensor), shape, split };
}

function groupedWeights(config: ModelConfig, grouped: GroupedConfig, at: string, has: HasTensor): WeightEntry[] {
  const { hidden, attention } = config;
  const { heads, value: width } = attention;
  const [queries, keys] = [heads * width, grouped.keyHeads * width];
  const slices = {
    q: { first: 0, count: queries },
    k: { first: queries, count: keys },
    v: { first: queries + keys, count: keys },
  };
  /** From a tensor of its own, or from `attn_qkv`. Weights may be fused where biases are not. */
  const projection = (part: keyof typeof slices, suffix: string, cols: number[], split: Split): WeightEntry => {
    const [name, fused, slice] = [`${at}attn_${part}${suffix}`, `${at}attn_qkv${suffix}`, slices[part]];
    return has(fileName(fused))
      ? { ...entry(name, [queries + 2 * keys, ...cols], split, fused), slice }
      : entry(name, [slice.count, ...cols], split);
  };
  const biases = (['q', 'k', 'v'] as const).map((part) => projection(part, '.bias', [], FLOATS));
  const norms = ['q', 'k'].map((part) => entry(`${at}attn_${part}_norm`, [width], FLOATS));
  return [
    entry(`${at}attn_norm`, [hidden], FLOATS),
    projection('q', '', [hidden], { by: 'head', offset: 0, rows: width, as: 'flat' }),
    projection('k', '', [hidden], { by: 'key-head' }),
    projection('v', '', [hidden], { by: 'key-head' }),
    ...(grouped.hasBiases ? biases : []),
    ...(grouped.hasNorms ? norms : []),
    entry(`${at}attn_output`, [hidden, queries], { by: 'head-input' }),
  ];
}

function attentionWeights(config: ModelConfig, at: string, has: HasTensor): WeightEntry[] {
  const { hidden, attention } = config;
  if (attention.grouped) return groupedWeights(config, attention.grouped, at, has);
  const { heads, queryRank, latent, plain, rotary, value, jointKeyValue } = attention;
  const byHead = (offset: number, rows: number, as: 'flat' | 'heads' | 'transposed'): Split => ({
    by: 'head',
    offset,
    rows,
    as,
  });
  const queries = `${at}${queryRank ? 'attn_q_b' : 'attn_q'}`;
  const queryShape = [heads * (plain + rotary), queryRank ?? hidden];
  const jointShape = [heads * (plain + value), latent];
  return [
    entry(`${at}attn_norm`, [hidden], FLOATS),
    ...(queryRank
      ? [entry(`${at}attn_q_a`, [queryRank, hidden], WHOLE), entry(`${at}attn_q_a_norm`, [queryRank], FLOATS)]
      : []),
    entry(`${at}attn_q_plain`, queryShape, byHead(0, plain, 'flat'), queries),
    entry(`${at}attn_q_rotary`, queryShape, byHead(plain, rotary, 'flat'), queries),
    entry(`${at}attn_kv_a_mqa`, [latent + rotary, hidden], WHOLE),
    entry(`${at}attn_kv_a_norm`, [latent], FLOATS),
    ...(jointKeyValue
      ? [
          entry(`${at}attn_k_b`, jointShape, byHead(0, plain, 'transposed'), `${at}attn_kv_b`),
          entry(`${at}attn_v_b`, jointShape, byHead(plain, value, 'heads'), `${at}attn_kv_b`),
        ]
      : [
          entry(`${at}attn_k_b`, [heads, latent, plain], byHead(0, latent, 'heads')),
          entry(`${at}attn_v_b`, [heads, value, latent], byHead(0, value, 'heads')),
        ]),
    entry(`${at}attn_output`, [hidden, heads * value], { by: 'head-input' }),
  ];
}

function indexerWeights({ hidden, attention, indexer }: ModelConfig, at: string): WeightEntry[] {
  if (!indexer) return [];
  return [
    entry(`${at}indexer.attn_q_b`, [indexer.heads * indexer.width, attention.queryRank ?? hidden], WHOLE),
    entry(`${at}indexer.attn_k`, [indexer.width, hidden], WHOLE),
    entry(`${at}indexer.k_norm`, [indexer.width], FLOATS),
    entry(`${at}indexer.k_norm.bias`, [indexer.width], FLOATS),
    entry(`${at}indexer.proj`, [indexer.heads, hidden], WHOLE),
  ];
}

function denseWeights(hidden: number, layer: number, suffix: string, width: number): WeightEntry[] {
  const name = (part: string): string => `blk.${layer}.ffn_${part}${suffix}`;
  const cut: GatedCut = { layer, down: fileName(name('down')), width };
  return [
    entry(name('gate'), [width, hidden], { by: 'width', cut, offset: 0 }),
    entry(name('up'), [width, hidden], { by: 'width', cut, offset: 0 }),
    entry(name('down'), [hidden, width], { by: 'width-input', cut }),
  ];
}

function expertWeights(hidden: number, experts: ExpertsConfig, layer: number, has: HasTensor): WeightEntry[] {
  const { count, width, sharedWidth } = experts;
  const at = `blk.${layer}.`;
  const cut: GatedCut = { layer, down: fileName(`${at}ffn_down_exps`), width, experts: count };
  const fused = `${at}ffn_gate_up_exps`;
  const half = (name: string, offset: number): WeightEntry =>
    has(fileName(fused))
      ? entry(name, [count, 2 * width, hidden], { by: 'width', cut, offset }, fused)
      : entry(name, [count, width, hidden], { by: 'width', cut, offset: 0 });
  return [
    entry(`${at}ffn_gate_inp`, [count, hidden], FLOATS),
    ...(experts.hasBias ? [entry(`${at}exp_probs_b.bias`, [count], FLOATS)] : []),
    half(`${at}ffn_gate_exps`, 0),
    half(`${at}ffn_up_exps`, width),
    entry(`${at}ffn_down_exps`, [count, hidden, width], { by: 'width-input', cut }),
    ...(sharedWidth > 0 ? denseWeights(hidden, layer, '_shexp', sharedWidth) : []),
  ];
}

function feedForwardWeights(config: ModelConfig, layer: number, has: HasTensor): WeightEntry[] {
  const { hidden, experts, denseLayers, denseWidth } = config;
  return [
    entry(`blk.${layer}.${config.feedForwardNorm}`, [hidden], FLOATS),
    ...(experts && layer >= denseLayers
      ? expertWeights(hidden, experts, layer, has)
      : denseWeights(hidden, layer, '', denseWidth)),
  ];
}

function draftWeights({ hidden, vocabularySize }: ModelConfig, at: string, has: HasTensor): WeightEntry[] {
  return [
    entry(`${at}nextn.eh_proj`, [hidden, 2 * hidden], { by: 'joined' }),
    ...['enorm', 'hnorm', 'shared_head_norm'].map((name) => entry(`${at}nextn.${name}`, [hidden], FLOATS)),
    ...['embed_tokens', 'shared_head_head']
      .map((name) => entry(`${at}nextn.${name}`, [vocabularySize, hidden], { by: 'token' }))
      .filter(({ tensor }) => has(tensor)),
  ];
}

export function tensorTable(config: ModelConfig, has: HasTensor): TensorTable {
  const { hidden, vocabularySize, layers, draftLayers, indexer, attention } = config;
  const byToken = (name: string): WeightEntry => entry(name, [vocabularySize, hidden], { by: 'token' });
  const weights = [byToken('token_embd')];
  const idle = new Map<string, readonly number[] | undefined>();
  const leave = (entries: readonly WeightEntry[]): void => {
    for (const { tensor, shape } of entries) idle.set(tensor, shape);
  };
  for (let layer = 0; layer < layers + draftLayers; layer++) {
    const at = `blk.${layer}.`;
    const block = [...attentionWeights(config, at, has), ...feedForwardWeights(config, layer, has)];
    if (layer >= layers) block.push(...draftWeights(config, at, has));
    if (layer < layers + Number(config.drafts)) weights.push(...block);
    else leave(block);
    if (indexer?.selects[layer]) weights.push(...indexerWeights(config, at));
    else leave(indexerWeights(config, at));
    if (attention.grouped) continue;
    // Some converters write the keys' and values' projections in both forms.
    for (const twin of attention.jointKeyValue ? ['attn_k_b', 'attn_v_b'] : ['attn_kv_b']) {
      idle.set(fileName(at + twin), undefined);
    }
  }
  // The config has read it.
  if (attention.grouped) idle.set(ROPE_DIVISORS, undefined);
  weights.push(entry('output_norm', [hidden], FLOATS));
  if (has('output.weight')) weights.push(byToken('output'));
  return { weights, idle };
}
