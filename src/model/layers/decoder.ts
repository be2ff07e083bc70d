// A decoder layer: attention and an MLP or MoE, each after a norm of the residual.
import { type GqaSpec, gqa } from './gqa.js';
import type { IndexerSpec } from './indexer.js';
import { type Attention, type BlockContext, combine, type FeedForward, type Layer } from './layer.js';
import { type MlaSpec, mla } from './mla.js';
import { type MlpSpec, mlp } from './mlp.js';
import { type MoeSpec, moe } from './moe.js';
import { type ResidualNorm, residualNorm } from './residual.js';

export interface LayerSpec {
  readonly attention: MlaSpec | GqaSpec;
  readonly indexer?: IndexerSpec;
  readonly ffn: MlpSpec | MoeSpec;
  /** What the file calls the norm before the MLP or MoE, if not `ffn_norm`. */
  readonly ffnNorm?: string;
}

export interface DecoderLayer extends Layer {
  readonly attentionNorm: ResidualNorm;
  readonly attention: Attention;
  readonly ffnNorm: ResidualNorm;
  readonly ffn: FeedForward;
}

export function decoderLayer({ attention, indexer, ffn, ffnNorm }: LayerSpec, context: BlockContext): DecoderLayer {
  const parts = {
    attentionNorm: residualNorm(`${context.at}attn_norm`, context),
    attention: attention.kind === 'mla' ? mla(attention, indexer, context) : gqa(attention, context),
    ffnNorm: residualNorm(context.at + (ffnNorm ?? 'ffn_norm'), context),
    ffn: ffn.kind === 'moe' ? moe(ffn, context) : mlp(ffn, context),
  };
  return { ...combine(...Object.values(parts)), ...parts };
}
