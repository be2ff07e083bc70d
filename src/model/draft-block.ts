// Whether a model's draft (MTP) block can be served, and what a step reads with and without it.
import { UserError } from '../errors.js';
import { draftFilesBeside } from '../gguf/locate.js';
import { type ModelFile, openModelFile } from '../gguf/model-file.js';
import { readConfig } from './config.js';
import { checkedModel, type Model } from './model.js';
import { planShard } from './shard-plan.js';

/** Some files keep the count in their metadata when the block has been stripped. */
function holdsDraftBlock({ config, file }: Pick<Model, 'config' | 'file'>): boolean {
  return config.draftLayers > 0 && file.tensors.has(`blk.${config.layers}.nextn.eh_proj.weight`);
}

const sideFilesOf = ({ file }: Model): string[] => file.paths.slice(0, 1).flatMap(draftFilesBeside);

/** In its own file, or in an `mtp-*.gguf` beside it. */
export const hasDraftBlock = (model: Model): boolean => holdsDraftBlock(model) || sideFilesOf(model).length > 0;

/** `source` is the file that describes the block. */
function drafting({ config }: Model, file: ModelFile, source: ModelFile, draftLayers: number): Model {
  const { indexer, layers } = config;
  const keys = source.metadata.under(config.architecture);
  const key = 'attention.indexer.types';
  const selects =
    file.tensors.has(`blk.${layers}.indexer.attn_k.weight`) && !(keys.has(key) && !(keys.flags(key)[layers] ?? true));
  return checkedModel(file, {
    ...config,
    draftLayers,
    drafts: true,
    indexer: indexer && { ...indexer, selects: [...indexer.selects, selects] },
  });
}

/** Only the side file's blocks are taken. Its embedding and output head are copies of the trunk's. */
function withSideFile(model: Model, path: string): Model {
  const side = openModelFile(path);
  const [ours, its] = [model.config, readConfig(side)];
  if (
    its.architecture !== ours.architecture ||
    its.layers !== ours.layers ||
    !holdsDraftBlock({ config: its, file: side })
  )
    throw new UserError(`it holds no MTP block for a ${ours.architecture} model of ${ours.layers} layers`);
  const blocks = [...side.tensors].filter(([name]) => Number(/^blk\.(\d+)\./.exec(name)?.[1]) >= ours.layers);
  const { paths, metadata, tensors } = model.file;
  const file = { paths: [...paths, ...side.paths], metadata, tensors: new Map([...tensors, ...blocks]) };
  return drafting(model, file, side, its.draftLayers);
}

/** The model with its first draft block among the weights that are served. */
export function withDraftBlock(model: Model): Model {
  if (holdsDraftBlock(model)) return drafting(model, model.file, model.file, model.config.draftLayers);
  const refusals: string[] = [];
  // A folder may hold the side files of several models.
  for (const path of sideFilesOf(model)) {
    try {
      return withSideFile(model, path);
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      refusals.push(`${path} cannot be used: ${error.message}`);
    }
  }
  throw new UserError(refusals.join('; ') || 'the model has no MTP block');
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
