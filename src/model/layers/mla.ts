// Multi-head latent attention (MLA) with absorbed weights: queries are projected into the latent space and attend to
// the cached latents, and the result is projected up to values.
import type { MlaStoreKv, Projection } from '../../addon/ops.js';
import { FP8_BLOCK } from '../../addon/types.js';
import { UserError } from '../../errors.js';
import type { Builder, Unbound } from '../builder.js';
import {
  type ActivationSpec,
  activation,
  cache,
  floats,
  type MatrixSpec,
  matrix,
  type Split,
  tensorName,
} from '../specs.js';
import { type IndexerSpec, indexer, maxKeysOf } from './indexer.js';
import { type Attention, type BlockContext, combine } from './layer.js';
import { gatheredPagingOf, pagingOf, rows, shardsOf, storedRows, workspaceOf } from './step.js';

export interface MlaSpec {
  readonly kind: 'mla';
  readonly heads: number;
  /** Absent where queries come straight from the hidden state. */
  readonly qLoraRank: number | undefined;
  readonly kvLoraRank: number;
  readonly qkNopeDim: number;
  /** May be 0. */
  readonly qkRopeDim: number;
  readonly vHeadDim: number;
  /** Of the scores, before the softmax. */
  readonly scale: number;
  /** Older files hold one `attn_kv_b` in place of `attn_k_b` and `attn_v_b`. */
  readonly fusedKvB: boolean;
}

function requireFp8Widths({ kvLoraRank, qkRopeDim }: MlaSpec): void {
  if (kvLoraRank % FP8_BLOCK === 0 && qkRopeDim < FP8_BLOCK) return;
  throw new UserError(
    `--kv-cache-dtype fp8 needs a latent that is a multiple of ${FP8_BLOCK} wide and a RoPE part narrower than that, ` +
      `but this model's are ${kvLoraRank} and ${qkRopeDim}: leave the flag out`,
  );
}

/** The keys' and the values' up-projections, with a matrix for each head. */
function upProjections(spec: MlaSpec, at: string, split: Split): [MatrixSpec, MatrixSpec] {
  const { heads, kvLoraRank, qkNopeDim, vHeadDim } = spec;
  const [k, v] = [`${at}attn_k_b`, `${at}attn_v_b`];
  if (!spec.fusedKvB)
    return [matrix(k, [heads, kvLoraRank, qkNopeDim], split), matrix(v, [heads, vHeadDim, kvLoraRank], split)];
  const half = (name: string, first: number, count: number): MatrixSpec =>
    matrix(name, [heads * (qkNopeDim + vHeadDim), kvLoraRank], split, {
      tensor: `${at}attn_kv_b`,
      slice: { first, count },
    });
  return [{ ...half(k, 0, qkNopeDim), form: 'transposed' }, half(v, qkNopeDim, vHeadDim)];
}

export function mla(spec: MlaSpec, indexerSpec: IndexerSpec | undefined, context: BlockContext): Attention {
  const { heads, qLoraRank, kvLoraRank, qkNopeDim, qkRopeDim, vHeadDim, scale } = spec;
  const { at, hiddenSize, epsilon, cacheFormat, normed, partial, cosSin } = context;
  if (cacheFormat === 'fp8') requireFp8Widths(spec);
  const axis = { name: 'heads', size: heads };
  const poolSize = indexerSpec?.poolSize;
  const qShape = [heads * (qkNopeDim + qkRopeDim), qLoraRank ?? hiddenSize];
  const qPart = (name: string, first: number, count: number): MatrixSpec => {
    const fused = { tensor: at + (qLoraRank ? 'attn_q_b' : 'attn_q'), slice: { first, count } };
    return matrix(at + name, qShape, { by: 'heads', axis }, fused);
  };
  const wqA = matrix(`${at}attn_q_a`, [qLoraRank ?? 0, hiddenSize]);
  const qNorm = floats(`${at}attn_q_a_norm`, [qLoraRank ?? 0]);
  const wqNope = qPart('attn_q_nope', 0, qkNopeDim);
  const wqRope = qPart('attn_q_rope', qkNopeDim, qkRopeDim);
  const wkvA = matrix(`${at}attn_kv_a_mqa`, [kvLoraRank + qkRopeDim, hiddenSize]);
  const kvNorm = floats(`${at}attn_kv_a_norm`, [kvLoraRank]);
  const [wkB, wvB] = upProjections(spec, at, { by: 'batch', axis });
  const wo = matrix(`${at}attn_output`, [hiddenSize, heads * vHeadDim], { by: 'inputs', axis });

  const qLora = activation('qLora', 'f32', qLoraRank ?? 0);
  const qLoraNormed = activation('qLoraNormed', 'operand', qLoraRank ?? 0);
  const kvLora = activation('kvLora', 'f32', kvLoraRank + qkRopeDim);
  const qNope = activation('qNope', 'operand', qkNopeDim, { axis });
  const qRope = activation('qRope', 'f32', qkRopeDim, { axis });
  const qAbsorbed = activation('qAbsorbed', 'f32', kvLoraRank, { axis });
  const attended = activation('attendedLatents', 'operand', kvLoraRank, { axis });
  const values = activation('attendedValues', 'operand', vHeadDim, { axis });
  const latents = cache(`${at}latents`, cacheFormat, kvLoraRank + qkRopeDim, { allowsInt16: true, byPosition: true });
  const workspace = workspaceOf(latents, 'gatheredLatents', context.index);
  const index = indexerSpec && indexer(indexerSpec, qLoraRank ?? hiddenSize, context);

  const mlaStoreKv = (b: Builder, query?: Unbound<MlaStoreKv['query']>): void => {
    const store = { kind: 'mla_store_kv', cosSin, epsilon, input: kvLora, weight: kvNorm } as const;
    // The pages were gathered before the step's own keys were made. A pool's inputs can be read only once.
    const { store: own, workspace: copy } = index ?? {};
    const gathered = b.settings.gathers && copy ? { rows: storedRows, cache: copy } : undefined;
    const keys = own?.pool ? { ...own, pool: { ...own.pool, gathered } } : own;
    b.emit(`${at}store_keys`, { ...store, rows, cache: latents, query, index: keys, shards: shardsOf(b) });
    if (!b.settings.gathers) return;
    const copied = own && copy && !own.pool ? { ...own, cache: copy } : undefined;
    b.emit(`${at}store_gathered`, { ...store, rows: storedRows, cache: workspace, index: copied });
  };
  const attend = (b: Builder, selection: ActivationSpec | undefined): void => {
    const [shards, maxHeads = 0] = [shardsOf(b), b.settings.shards?.maxHeads];
    const own = b.holds(wo) ? { qAbsorbed, qRope, output: attended } : undefined;
    const common = { paging: pagingOf(b), cosSin, cache: latents, selection, poolSize, scale };
    if (own && !shards) b.emit(`${at}attend`, { kind: 'mla_attention', ...common, ...own });
    const gathered = { paging: gatheredPagingOf(b), cache: workspace };
    if (own && b.settings.gathers)
      b.emit(`${at}attend_gathered`, { kind: 'mla_attention', ...common, ...own, ...gathered });
    if (shards) b.emit(`${at}attend`, { kind: 'mla_shard_attention', ...common, shards, maxHeads, own });
  };
  const keys = (sparse: boolean): Unbound<Projection>[] => [
    { weight: wkvA, output: kvLora },
    ...(index?.keyProjections(sparse) ?? []),
  ];
  // Some converters write the up-projections in both forms.
  const otherForm = spec.fusedKvB ? ['attn_k_b', 'attn_v_b'] : ['attn_kv_b'];
  const own = {
    weights: [...(qLoraRank ? [wqA, qNorm] : []), wqNope, ...(qkRopeDim ? [wqRope] : []), wkvA, kvNorm, wkB, wvB, wo],
    activations: [qLora, qLoraNormed, kvLora, qNope, qRope, qAbsorbed, attended, values, workspace],
    cache: [latents],
    unused: otherForm.map((name) => ({ tensor: tensorName(at + name) })),
  };
  return {
    ...combine(own, index),
    draftsByDefault: true,
    topK: indexerSpec && maxKeysOf(indexerSpec),
    gathers: (b) => [
      { cache: latents, output: workspace },
      ...(b.settings.sparse && index?.store && index.workspace
        ? [{ cache: index.store.cache, poolSize, output: index.workspace }]
        : []),
    ],
    emitCacheWrite(b) {
      b.linear(`${at}project_keys`, normed, keys(false));
      mlaStoreKv(b);
    },
    emit(b) {
      const { sparse } = b.settings;
      const queries = [
        { weight: wqNope, output: qNope },
        { weight: wqRope, output: qRope },
        ...(index?.queryProjections(sparse) ?? []),
      ];
      // Precise, since an error in a key stays in the cache, and can change which keys every later token selects.
      const first = qLoraRank ? [{ weight: wqA, output: qLora }] : queries;
      b.linear(`${at}project_keys`, normed, [...first, ...keys(sparse)], true);
      mlaStoreKv(b, qLoraRank ? { input: qLora, weight: qNorm, output: qLoraNormed } : undefined);
      if (qLoraRank) b.linear(`${at}project_queries`, qLoraNormed, queries);
      // A rank with no heads still takes its part in selecting keys, and in attending to a sharded cache.
      const selection = index?.emit(b);
      if (b.holds(wo)) b.emit(wkB.name, { kind: 'batched_matmul', input: qNope, weight: wkB, output: qAbsorbed });
      attend(b, selection);
      if (!b.holds(wo)) return undefined;
      b.emit(wvB.name, { kind: 'batched_matmul', input: attended, weight: wvB, output: values });
      b.linear(wo.name, values, [{ weight: wo, output: partial }]);
      return partial;
    },
  };
}
