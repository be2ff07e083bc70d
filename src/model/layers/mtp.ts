// The multi-token prediction layer, which follows the trunk in a step. Its row t reads the token at t + 1 and the
// trunk's hidden state at t, and predicts the token at t + 2.
import { OutputResult, Row } from '../../addon/schema/step.js';
import type { Builder } from '../builder.js';
import { rangeOf } from '../shard-plan.js';
import { type ActivationSpec, activation, cache, floats, matrix } from '../specs.js';
import type { DecoderLayer } from './decoder.js';
import { embedding, type LmHead, lmHead } from './embedding.js';
import { type BlockContext, combine, type Layer, type ParallelLayer } from './layer.js';
import { residualNorm } from './residual.js';
import { carried, pagingOf, results, rows, type StepInputs, step, tokenCache } from './step.js';

/** The layers before and after the decoder layers. */
export interface ModelEnds {
  readonly inputs: StepInputs;
  readonly embedding: ParallelLayer;
  readonly lmHead: LmHead;
}

export interface Mtp extends Layer {
  emit(b: Builder): void;
}

export function mtp(layer: DecoderLayer, trunk: ModelEnds, context: BlockContext): Mtp {
  const { at, hiddenSize, epsilon, partial, residual, normedExact } = context;
  const [ownTable, ownHead] = [`${at}nextn.embed_tokens`, `${at}nextn.shared_head_head`];
  const table = context.has(ownTable) ? embedding(ownTable, context) : trunk.embedding;
  const head = context.has(ownHead) ? lmHead(ownHead, context) : trunk.lmHead;
  const enorm = residualNorm(`${at}nextn.enorm`, context);
  const hnorm = floats(`${at}nextn.hnorm`, [hiddenSize]);
  const headNorm = residualNorm(`${at}nextn.shared_head_norm`, context);
  const axis = { name: 'mtpInput', size: 2 * hiddenSize };
  const ehProj = matrix(`${at}nextn.eh_proj`, [hiddenSize, axis.size], { by: 'inputs', axis });

  const joined = activation('mtpInput', 'operand', 1, { axis });
  const sampleRows = activation('draftRows', 'i32', Row.size);
  const sources = activation('draftSources', 'i32', 1);
  const sampled = activation('draftResults', 'i32', OutputResult.size, { rows: 'outputs' });
  // A draft row holds the next position's token, which must not land among those that penalties count.
  const draftTokens = cache('draft_tokens', 'i32', 1);

  /** `normedExact` holds the trunk's last state, or the last draft pass's. */
  const emitInputs = (b: Builder, from?: ActivationSpec): void => {
    enorm.emit(b, table.emit(b), { first: true });
    const inputs = { embedding: residual, embeddingWeight: enorm.weight, hidden: normedExact, hiddenWeight: hnorm };
    const part = { firstColumn: rangeOf(b.plan, axis).first, output: joined };
    if (b.holds(ehProj))
      b.emit(`${at}join_states`, { kind: 'mtp_concat', rows, sources: from, ...inputs, epsilon, ...part });
    b.linear(ehProj.name, joined, [{ weight: ehProj, output: partial }]);
    layer.attentionNorm.emit(b, b.holds(ehProj) ? partial : undefined, { first: true });
  };
  const own = { weights: [ehProj, hnorm], activations: [normedExact, joined, sampleRows, sources, sampled] };
  return {
    ...combine(layer, own, { cache: [draftTokens] }, enorm, headNorm, table, head),
    emit(b) {
      const state = { step, paging: pagingOf(b), tokenCache, results, sampleRows, sources, carried };
      // Every row of a step needs the layer's keys, but only a drafting row needs the rest of it.
      b.emit('accept_drafts', { kind: 'accept_drafts', ...state });
      emitInputs(b);
      layer.attention.emitCacheWrite(b);

      const draft = b.drafting();
      trunk.inputs.emit(draft, draftTokens);
      emitInputs(draft, sources);
      layer.ffnNorm.emit(draft, layer.attention.emit(draft), { exact: layer.ffn.needsExactInput });
      headNorm.emit(draft, layer.ffn.emit(draft), { exact: true });
      head.emit(draft, { paging: { ...state.paging, rows: sampleRows }, mode: 'raw_logits', results: sampled });
      draft.emit('next_draft', { kind: 'next_draft', ...state, sampled });
    },
  };
}
