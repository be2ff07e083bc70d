import { UserError } from '../../errors.js';
import { stepBytes } from '../../model/memory.js';
import type { Model } from '../../model/model.js';
import { draftsByDefault, withMtp } from '../../model/mtp-block.js';
import { planShard } from '../../model/shard-plan.js';
import type { EngineConfig } from '../config/config.js';
import type { Notify } from '../types.js';
import type { SpeculationChoice } from './types.js';

const MAX_ADAPTIVE_DRAFTS = 5;
const DEFAULT_NGRAM = 5;

export interface ServedModel {
  /** With its MTP block, if that is used. */
  readonly model: Model;
  readonly speculation?: SpeculationChoice | undefined;
}

/** A block that nobody asked for must not keep a model from being served. */
function withUsableBlock(model: Model, asked: boolean, notify: Notify): Model | undefined {
  if (!asked && !draftsByDefault(model)) return undefined;
  try {
    return withMtp(model);
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    if (asked) throw new UserError(`--speculative-config asks for mtp, but ${error.message}; ngram needs no block`);
    notify('warn', `the model's MTP block is not used: ${error.message}`);
    return undefined;
  }
}

export function chooseSpeculation(base: Model, { scheduler, parallel }: EngineConfig, notify: Notify): ServedModel {
  const asked = scheduler.speculativeConfig;
  const { method = 'mtp', numSpeculativeTokens: drafts, promptLookupMin, promptLookupMax } = asked ?? {};
  if (method === 'none' || drafts === 0) return { model: base };
  const model = method === 'mtp' ? withUsableBlock(base, asked !== undefined, notify) : base;
  if (!model) return { model: base };
  const count = drafts ?? `as many as pay, up to ${MAX_ADAPTIVE_DRAFTS}`;
  notify('info', `speculating with ${method}; drafts a step: ${count}`);
  return {
    model,
    speculation: {
      method,
      maxDrafts: drafts ?? MAX_ADAPTIVE_DRAFTS,
      adaptive: drafts === undefined,
      maxSequences: asked?.disableByBatchSize ?? Number.MAX_SAFE_INTEGER,
      minNgram: promptLookupMin ?? promptLookupMax ?? DEFAULT_NGRAM,
      maxNgram: promptLookupMax ?? promptLookupMin ?? DEFAULT_NGRAM,
      bytes: stepBytes(model, planShard(model, { rank: 0, ranks: parallel.tensorParallelSize })),
    },
  };
}
