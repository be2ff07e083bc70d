// The indexer of DeepSeek Sparse Attention, which selects the top-k cached tokens that MLA attends to.
import type { MlaStoreKv, Projection, RopeStyle } from '../../addon/ops.js';
import { MAX_DRAFTS } from '../../addon/schema/step.js';
import type { Builder, Unbound } from '../builder.js';
import {
  type ActivationSpec,
  activation,
  type CacheSpec,
  cache,
  floats,
  type MatrixSpec,
  matrix,
  type WeightSpec,
} from '../specs.js';
import { type BlockContext, type Layer, notServed } from './layer.js';
import { gatheredPagingOf, pagingOf, shardsOf, workspaceOf } from './step.js';

export interface IndexerSpec {
  readonly heads: number;
  readonly headDim: number;
  /** In tokens. */
  readonly topK: number;
  /** It scores and selects pools of this many tokens, each by one key. */
  readonly poolSize?: number | undefined;
  readonly ropeStyle: RopeStyle;
  /** `shared` reuses the last selection that a layer made. Under `none` the layer attends to every token. */
  readonly selection: 'own' | 'shared' | 'none';
}

/** The most tokens that a row attends to: the selected ones, and those of an unfinished pool. */
export const maxKeysOf = ({ topK, poolSize = 1 }: IndexerSpec): number => topK - (topK % poolSize) + poolSize - 1;

/** Its projections and its cache write are fused into MLA's operations. */
export interface Indexer extends Layer {
  /** Of the hidden state: the key and, for a step that selects, the heads' weights. */
  keyProjections(sparse: boolean): Unbound<Projection>[];
  /** Of the query LoRA. */
  queryProjections(sparse: boolean): Unbound<Projection>[];
  readonly store?: NonNullable<Unbound<MlaStoreKv['index']>>;
  readonly workspace?: ActivationSpec;
  /** Gives the selection to attend to, if there is one. */
  emit(b: Builder): ActivationSpec | undefined;
}

interface Pool {
  readonly projection: { readonly weight: MatrixSpec; readonly output: ActivationSpec };
  readonly store: { poolSize: number; gates: ActivationSpec; ape: WeightSpec<'floats'>; recent: CacheSpec };
}

function poolOf(poolSize: number, headDim: number, { at, hiddenSize, has }: BlockContext): Pool {
  // Early files have the other names.
  const stem = at + (has(`${at}indexer.kpool_gate`) ? 'indexer.kpool_' : 'indexer_compressor_');
  const gates = activation('indexGates', 'f32', headDim);
  const recent = cache(`${at}recent_keys`, 'f32', 2 * headDim * (poolSize + 3 * MAX_DRAFTS), { per: 'sequence' });
  return {
    projection: { weight: matrix(`${stem}gate`, [headDim, hiddenSize]), output: gates },
    store: { poolSize, gates, ape: floats(`${stem}ape`, [poolSize, headDim]), recent },
  };
}

export function indexer(spec: IndexerSpec, qLoraRank: number, context: BlockContext): Indexer {
  const { heads, headDim, topK, ropeStyle, poolSize } = spec;
  const { at, hiddenSize, cosSin } = context;
  const wq = matrix(`${at}indexer.attn_q_b`, [heads * headDim, qLoraRank]);
  const wk = matrix(`${at}indexer.attn_k`, [headDim, hiddenSize]);
  const kNorm = floats(`${at}indexer.k_norm`, [headDim]);
  const kBias = floats(`${at}indexer.k_norm.bias`, [headDim]);
  const weightsProj = matrix(`${at}indexer.proj`, [heads, hiddenSize]);
  const pool = poolSize ? poolOf(poolSize, headDim, context) : undefined;
  const weights = [wq, wk, kNorm, kBias, weightsProj, ...(pool ? [pool.projection.weight, pool.store.ape] : [])];

  const ifSparse = (name: string, format: 'f32' | 'i32', width: number): ActivationSpec =>
    activation(name, format, ({ length }) => (length > maxKeysOf(spec) ? width : 0));
  const key = activation('indexKey', 'f32', headDim);
  const queries = ifSparse('indexQueries', 'f32', heads * headDim);
  const headWeights = ifSparse('indexHeadWeights', 'f32', heads);
  const selection = ifSparse('selection', 'i32', Math.floor(topK / (poolSize ?? 1)));
  const keys = cache(`${at}index_keys`, context.cacheFormat, headDim, { byPosition: true, poolSize });
  const workspace = workspaceOf(keys, 'gatheredIndexKeys', context.index);

  if (spec.selection !== 'own') {
    return {
      ...notServed({ weights }),
      keyProjections: () => [],
      queryProjections: () => [],
      emit: (b) => (b.settings.sparse && spec.selection === 'shared' ? selection : undefined),
    };
  }
  return {
    weights,
    activations: [key, queries, headWeights, selection, workspace, ...(pool ? [pool.store.gates] : [])],
    cache: [keys, ...(pool ? [pool.store.recent] : [])],
    workspace,
    keyProjections: (sparse) => [
      { weight: wk, output: key },
      ...(pool ? [pool.projection] : []),
      ...(sparse ? [{ weight: weightsProj, output: headWeights }] : []),
    ],
    queryProjections: (sparse) => (sparse ? [{ weight: wq, output: queries }] : []),
    store: { input: key, weight: kNorm, bias: kBias, ropeStyle, cache: keys, pool: pool?.store },
    emit(b) {
      if (!b.settings.sparse) return undefined;
      const select = { kind: 'indexer_top_k', cosSin, ropeStyle, poolSize, queries, headWeights, selection } as const;
      if (b.settings.gathers)
        b.emit(`${at}select_gathered`, { ...select, paging: gatheredPagingOf(b), cache: workspace });
      b.emit(`${at}select_keys`, { ...select, paging: pagingOf(b), cache: keys, shards: shardsOf(b) });
      return selection;
    },
  };
}
