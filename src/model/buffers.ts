// The shapes of everything that a rank holds besides weights. A buffer that the model or the rank has no use for comes
// out with a width of 0.
import type { BufferFormat, BufferShape } from '../addon/types.js';
import type { ModelConfig } from './config.js';
import type { StepLimits } from './limits.js';
import type { ShardPlan } from './shard-plan.js';

/** The sizes of `Row`, `OutputResult` and `Carried` in kernels/step.h. */
const ROW_WORDS = 4;
const RESULT_WORDS = 4;
const CARRIED_WORDS = 19;

export type ActivationName =
  | 'step'
  | 'results'
  | 'rows'
  | 'pageTable'
  | 'lastSampled'
  | 'frequencies'
  | 'rotation'
  | 'partial'
  | 'residual'
  | 'normed'
  | 'normedExact'
  | 'queryLatent'
  | 'queryLatentNormed'
  | 'keyLatent'
  | 'plainQueries'
  | 'rotaryQueries'
  | 'latentQueries'
  | 'headQueries'
  | 'headKeys'
  | 'headValues'
  | 'turnedQueries'
  | 'indexKey'
  | 'indexQueries'
  | 'indexHeadWeights'
  | 'selection'
  | 'attended'
  | 'values'
  | 'experts'
  | 'expertWeights'
  | 'picked'
  | 'logits'
  | 'joined'
  | 'drawRows'
  | 'sources'
  | 'drawn'
  | 'carried';

/** Whether a sequence can outgrow the indexer's top-k, so that keys have to be selected. */
export function canBeSparse({ indexer }: ModelConfig, limits: StepLimits): boolean {
  return indexer !== undefined && limits.length > indexer.topK;
}

/** Every layer uses the same ones. */
export function activationShapes(
  config: ModelConfig,
  plan: ShardPlan,
  limits: StepLimits,
): Record<ActivationName, BufferShape> {
  const { hidden, indexer, experts, drafts } = config;
  const { queryRank = 0, latent, plain, rotary, value, grouped } = config.attention;
  const heads = plan.heads.count;
  const [latentHeads, groupedHeads] = grouped ? [0, heads] : [heads, 0];
  const selector = canBeSparse(config, limits) ? indexer : undefined;
  const byRow = (format: BufferFormat, width: number = 0): BufferShape => ({ format, rows: limits.rows, width });
  const single = (format: BufferFormat, width: number): BufferShape => ({ format, rows: 1, width });
  return {
    step: single('i32', limits.stepWords),
    results: single('i32', limits.resultWords),
    rows: byRow('i32', ROW_WORDS),
    pageTable: { format: 'i32', rows: limits.sequences, width: Math.ceil(limits.length / limits.pageSize) },
    lastSampled: single('i32', limits.sequences),
    frequencies: single('f32', rotary / 2),
    rotation: byRow('f32', rotary),
    partial: byRow('f32', hidden),
    residual: byRow('f32', hidden),
    normed: byRow('operand', hidden),
    normedExact: byRow('f32', experts || drafts ? hidden : 0),
    queryLatent: byRow('f32', queryRank),
    queryLatentNormed: byRow('operand', queryRank),
    keyLatent: byRow('f32', grouped ? 0 : latent + rotary),
    plainQueries: byRow('operand', latentHeads * plain),
    rotaryQueries: byRow('f32', latentHeads * rotary),
    latentQueries: byRow('f32', heads * latent),
    headQueries: byRow('f32', groupedHeads * value),
    headKeys: byRow('f32', plan.keyHeads.count * value),
    headValues: byRow('f32', plan.keyHeads.count * value),
    turnedQueries: byRow('f32', groupedHeads * value),
    indexKey: byRow('f32', indexer?.width),
    indexQueries: byRow('f32', selector && selector.heads * selector.width),
    indexHeadWeights: byRow('f32', selector?.heads),
    selection: byRow('i32', selector?.topK),
    attended: byRow('operand', heads * latent),
    values: byRow('operand', heads * value),
    experts: byRow('i32', experts?.used),
    expertWeights: byRow('f32', experts?.used),
    picked: { format: 'operand', rows: limits.outputs, width: hidden },
    logits: { format: 'f32', rows: limits.outputs, width: plan.tokens.count },
    joined: byRow('operand', plan.joined.count),
    drawRows: byRow('i32', drafts ? ROW_WORDS : 0),
    sources: byRow('i32', drafts ? 1 : 0),
    drawn: { format: 'i32', rows: limits.outputs, width: drafts ? RESULT_WORDS : 0 },
    carried: { format: 'i32', rows: limits.sequences, width: CARRIED_WORDS },
  };
}

export type CacheName =
  'tokens' | 'draft_tokens' | `blk.${number}.latents` | `blk.${number}.index_keys` | `blk.${number}.keys_values`;

/** The paged caches, with a row for each of `slots` tokens. A rank holds only its own key heads, and all else whole. */
export function cacheShapes(
  { layers, drafts, attention, indexer, cacheFormat: format = 'f16' }: ModelConfig,
  { keyHeads }: Pick<ShardPlan, 'keyHeads'>,
  slots: number,
): Map<CacheName, BufferShape> {
  const shapes = new Map<CacheName, BufferShape>([['tokens', { format: 'i32', rows: slots, width: 1 }]]);
  // A draft row holds the next position's token, which must not land among those that penalties count.
  if (drafts) shapes.set('draft_tokens', { format: 'i32', rows: slots, width: 1 });
  for (let layer = 0; layer < layers + Number(drafts); layer++) {
    if (keyHeads.count > 0)
      shapes.set(`blk.${layer}.keys_values`, { format, rows: slots, width: 2 * keyHeads.count * attention.value });
    if (attention.grouped) continue;
    shapes.set(`blk.${layer}.latents`, { format, rows: slots, width: attention.latent + attention.rotary });
    if (indexer?.selects[layer]) shapes.set(`blk.${layer}.index_keys`, { format, rows: slots, width: indexer.width });
  }
  return shapes;
}
