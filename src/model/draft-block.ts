// Whether a file's draft (MTP) block can be served, and what a step reads with and without it.
import { UserError } from '../errors.js';
import { checkedModel, type Model } from './model.js';
import { planShard } from './shard-plan.js';

/** Some files keep the count in their metadata when the block has been stripped. */
export function hasDraftBlock({ config, file }: Model): boolean {
  return config.draftLayers > 0 && file.tensors.has(`blk.${config.layers}.nextn.eh_proj.weight`);
}

/** The model with its first draft block among the weights that are served. */
export function withDraftBlock(model: Model): Model {
  const { file, config } = model;
  if (!hasDraftBlock(model)) throw new UserError('the model has no MTP block');
  const { indexer, layers } = config;
  const keys = file.metadata.under(config.architecture);
  const key = 'attention.indexer.types';
  const selects =
    file.tensors.has(`blk.${layers}.indexer.attn_k.weight`) && !(keys.has(key) && !(keys.flags(key)[layers] ?? true));
  return checkedModel(file, {
    ...config,
    drafts: true,
    indexer: indexer && { ...indexer, selects: [...indexer.selects, selects] },
  });
}

/** The weights that a pass reads on rank 0. */
export interface PassBytes {
  readonly layers: number;
  /** Whatever the rows. */
  readonly fixed: number;
  /** If every routed expert is chosen. */
  readonly experts: number;
}

export interface StepBytes {
  readonly trunk: PassBytes;
  readonly draft: PassBytes;
  /** The share of the experts that a row chooses. */
  readonly expertShare: number;
}

export function stepBytes(model: Model, ranks: number): StepBytes {
  const { layers, experts, drafts } = model.config;
  const { weights } = planShard(model, { rank: 0, ranks });
  const head = (weights.get('output') ?? weights.get('token_embd'))?.bytes ?? 0;
  const trunk = { layers, fixed: head, experts: 0 };
  const draft = { layers: drafts ? 1 : 0, fixed: drafts ? head : 0, experts: 0 };
  for (const [name, { bytes, firstUnit }] of weights) {
    if (!name.startsWith('blk.') || /embed_tokens|shared_head_head/.test(name)) continue;
    (name.startsWith(`blk.${layers}.`) ? draft : trunk)[firstUnit ? 'experts' : 'fixed'] += bytes;
  }
  return { trunk, draft, expertShare: experts ? experts.used / experts.count : 0 };
}
