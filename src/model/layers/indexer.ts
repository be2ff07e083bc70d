// The indexer of DeepSeek Sparse Attention, which selects the top-k cached tokens that MLA attends to.
import type { MlaStoreKv, Projection, RopeStyle } from '../../addon/ops.js';
import type { Builder, Unbound } from '../builder.js';
import { type ActivationSpec, activation, cache, floats, matrix } from '../specs.js';
import { type BlockContext, type Layer, notServed } from './layer.js';
import { gatheredPagingOf, pagingOf, shardsOf, workspaceOf } from './step.js';

export interface IndexerSpec {
  readonly heads: number;
  readonly headDim: number;
  readonly topK: number;
  readonly ropeStyle: RopeStyle;
  /** `shared` reuses the last selection that a layer made. Under `none` the layer attends to every token. */
  readonly selection: 'own' | 'shared' | 'none';
}

/** Its projections and its cache write are fused into MLA's operations. */
export interface Indexer extends Layer {
  /** Of the hidden state: the key and, for a step that selects, the heads' weights. */
  keyProjections(sparse: boolean): Unbound<Projection>[];
  /** Of the query LoRA. */
  queryProjections(sparse: boolean): Unbound<Projection>[];
  readonly store?: Unbound<MlaStoreKv['index']>;
  readonly workspace?: ActivationSpec;
  /** Gives the selection to attend to, if there is one. */
  emit(b: Builder): ActivationSpec | undefined;
}

export function indexer(spec: IndexerSpec, qLoraRank: number, context: BlockContext): Indexer {
  const { heads, headDim, topK, ropeStyle } = spec;
  const { at, hiddenSize, cosSin } = context;
  const wq = matrix(`${at}indexer.attn_q_b`, [heads * headDim, qLoraRank]);
  const wk = matrix(`${at}indexer.attn_k`, [headDim, hiddenSize]);
  const kNorm = floats(`${at}indexer.k_norm`, [headDim]);
  const kBias = floats(`${at}indexer.k_norm.bias`, [headDim]);
  const weightsProj = matrix(`${at}indexer.proj`, [heads, hiddenSize]);
  const weights = [wq, wk, kNorm, kBias, weightsProj];

  const ifSparse = (name: string, format: 'f32' | 'i32', width: number): ActivationSpec =>
    activation(name, format, ({ length }) => (length > topK ? width : 0));
  const key = activation('indexKey', 'f32', headDim);
  const queries = ifSparse('indexQueries', 'f32', heads * headDim);
  const headWeights = ifSparse('indexHeadWeights', 'f32', heads);
  const selection = ifSparse('selection', 'i32', topK);
  const keys = cache(`${at}index_keys`, context.cacheFormat, headDim, { byPosition: true });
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
    activations: [key, queries, headWeights, selection, workspace],
    cache: [keys],
    workspace,
    keyProjections: (sparse) => [
      { weight: wk, output: key },
      ...(sparse ? [{ weight: weightsProj, output: headWeights }] : []),
    ],
    queryProjections: (sparse) => (sparse ? [{ weight: wq, output: queries }] : []),
    store: { input: key, weight: kNorm, bias: kBias, ropeStyle, cache: keys },
    emit(b) {
      if (!b.settings.sparse) return undefined;
      const select = { kind: 'indexer_top_k', cosSin, ropeStyle, queries, headWeights, selection } as const;
      if (b.settings.gathers)
        b.emit(`${at}select_gathered`, { ...select, paging: gatheredPagingOf(b), cache: workspace });
      b.emit(`${at}select_keys`, { ...select, paging: pagingOf(b), cache: keys, shards: shardsOf(b) });
      return selection;
    },
  };
}
