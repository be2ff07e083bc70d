// The draft (MTP) block, which follows the trunk in a step. Its row t reads the token at t + 1 and the trunk's state at
// t, and predicts the token at t + 2.
import type { DraftState, NamedOperation } from '../addon/ops.js';
import type { DeviceBuffer } from '../addon/types.js';
import { ForwardPass } from './forward.js';
import { groupedAttention } from './grouped-attention.js';

export class DraftPass extends ForwardPass {
  /** Every row of a step needs the block's keys, but only a drafting row needs the rest of it. */
  override build(): NamedOperation[] {
    const at = `blk.${this.config.layers}.`;
    this.emit('accept_drafts', { kind: 'accept_drafts', ...this.state() });
    this.readInputs(at, undefined);
    this.keysAlone(at);
    const everyRow = this.operations.splice(0);
    this.draft(at);
    return [...everyRow, ...this.operations.map((op) => ({ ...op, name: `${op.name} (draft)`, drafting: true }))];
  }

  private draft(at: string): void {
    const { held, plan } = this;
    const { layers: layer, denseLayers, experts } = this.config;
    const routing = layer >= denseLayers ? experts : undefined;
    const drawn = held.activation('drawn');
    this.beginStep(held.cache('draft_tokens'));
    this.readInputs(at, held.activation('sources'));
    this.reduceAndNorm(at + this.config.feedForwardNorm, this.attention(layer), { exact: routing !== undefined });
    this.reduceAndNorm(`${at}nextn.shared_head_norm`, this.feedForward(layer, routing), { exact: true });
    this.sample(plan.weights.has(`${at}nextn.shared_head_head`) ? `${at}nextn.shared_head_head` : undefined, {
      paging: { ...this.paging, rows: held.activation('drawRows') },
      mode: 'raw_logits',
      results: drawn,
    });
    this.emit('next_draft', { kind: 'next_draft', ...this.state(), drawn });
  }

  /** `normedExact` holds the trunk's last state, or the last pass's. `eh_proj` is split along its input. */
  private readInputs(at: string, sources: DeviceBuffer | undefined): void {
    const { held, plan } = this;
    const table = plan.weights.has(`${at}nextn.embed_tokens`) ? `${at}nextn.embed_tokens` : 'token_embd';
    this.reduceAndNorm(`${at}nextn.enorm`, this.embed(table), { first: true });
    const hasShare = plan.joined.count > 0;
    if (hasShare) {
      this.emit(`${at}join_states`, {
        kind: 'join_states',
        rows: this.paging.rows,
        sources,
        embedding: held.activation('residual'),
        embeddingWeight: held.floats(`${at}nextn.enorm`),
        hidden: held.activation('normedExact'),
        hiddenWeight: held.floats(`${at}nextn.hnorm`),
        epsilon: this.config.epsilon,
        firstColumn: plan.joined.first,
        output: held.activation('joined'),
      });
      this.project(`${at}nextn.eh_proj`, 'joined', [this.projection(`${at}nextn.eh_proj`, 'partial')]);
    }
    this.reduceAndNorm(`${at}attn_norm`, hasShare ? held.activation('partial') : undefined, { first: true });
  }

  private keysAlone(at: string): void {
    const { config, plan } = this;
    const { layers: layer, indexer, attention } = config;
    if (attention.grouped) {
      if (plan.heads.count === 0) return;
      const whole = groupedAttention(config, attention.grouped, plan, this.held, this.paging, layer);
      this.operations.push(...whole.slice(0, 1 + whole.findIndex(({ kind }) => kind === 'store_grouped')));
      return;
    }
    this.project(`${at}project_keys`, 'normed', [
      this.projection(`${at}attn_kv_a_mqa`, 'keyLatent'),
      ...(indexer?.selects[layer] ? [this.projection(`${at}indexer.attn_k`, 'indexKey')] : []),
    ]);
    this.storeKeys(layer, { queries: false });
  }

  private state(): DraftState {
    return {
      ...this.buffers('step', 'results', 'drawRows', 'sources', 'carried'),
      paging: this.paging,
      tokenCache: this.held.cache('tokens'),
    };
  }
}
