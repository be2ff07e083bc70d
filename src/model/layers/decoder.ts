// A decoder layer: attention and an MLP or MoE, each after a norm of the residual.
import { type GqaSpec, gqa } from './gqa.js';
import { type HyperConnectionSpec, hyperNorm } from './hyper-connection.js';
import type { IndexerSpec } from './indexer.js';
import { type KdaSpec, kda } from './kda.js';
import { type Attention, type BlockContext, combine, type FeedForward, type Layer } from './layer.js';
import { type MlaSpec, mla } from './mla.js';
import { type MlpSpec, mlp } from './mlp.js';
import { type MoeSpec, moe } from './moe.js';
import { type ResidualNorm, residualNorm } from './residual.js';

export interface LayerSpec {
  readonly attention: MlaSpec | GqaSpec | KdaSpec;
  readonly indexer?: IndexerSpec;
  readonly ffn: MlpSpec | MoeSpec;
  /** One plain stream by default. */
  readonly residual?: HyperConnectionSpec | undefined;
  /** What the file calls the norm before the MLP or MoE, if not `ffn_norm`. */
  readonly ffnNorm?: string;
}

export interface DecoderLayer extends Layer {
  readonly attentionNorm: ResidualNorm;
  readonly attention: Attention;
  readonly ffnNorm: ResidualNorm;
  readonly ffn: FeedForward;
}

function attentionOf({ attention, indexer }: LayerSpec, context: BlockContext): Attention {
  if (attention.kind === 'mla') return mla(attention, indexer, context);
  return attention.kind === 'kda' ? kda(attention, context) : gqa(attention, context);
}

export function decoderLayer(spec: LayerSpec, context: BlockContext): DecoderLayer {
  const { ffn, ffnNorm = 'ffn_norm', residual } = spec;
  const norm = (name: string, gates: string): ResidualNorm =>
    residual
      ? hyperNorm(context.at + name, context.at + gates, residual, context)
      : residualNorm(context.at + name, context);
  const parts = {
    attentionNorm: norm('attn_norm', 'hc_attn'),
    attention: attentionOf(spec, context),
    ffnNorm: norm(ffnNorm, 'hc_ffn'),
    ffn: ffn.kind === 'moe' ? moe(ffn, context) : mlp(ffn, context),
  };
  return { ...combine(...Object.values(parts)), ...parts };
}
