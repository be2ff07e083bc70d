// Plans a model's engine with as few shards of its cache as will do.
import { CacheTooSmallError, UserError } from '../../errors.js';
import { blockLayoutOf } from '../../model/block-layout.js';
import { planExpertOffload } from '../../model/expert-offload.js';
import {
  activationBytes,
  cacheBytesPerToken,
  canShardCache,
  graphBytes,
  isRecurrent,
  minBlockSize,
  planShards,
  shardBytes,
  stateBytes,
  weightBytes,
} from '../../model/memory.js';
import type { Model } from '../../model/model.js';
import type { EngineConfig } from '../config/config.js';
import type { ServedModel } from '../speculation/choose.js';
import type { Notify } from '../types.js';
import type { Host } from './host.js';
import type { ModelFootprint } from './memory-plan.js';
import { type EnginePlan, planEngine } from './plan.js';

export function footprintOf(
  { model, speculation }: ServedModel,
  rankCount: number = 1,
  dcp: number = 1,
): ModelFootprint {
  const plans = planShards(model, rankCount);
  return {
    speculation,
    vocabularySize: model.config.vocabularySize,
    contextLength: model.config.contextLength,
    defaultLength: model.config.defaultLength,
    cacheBytesPerToken: cacheBytesPerToken(model, rankCount, dcp),
    blockLayout: blockLayoutOf(model),
    minBlockSize: minBlockSize(model),
    stateBytes: isRecurrent(model) ? (ranks, limits) => stateBytes(model, ranks, limits) : undefined,
    weightBytes: (ranks) => (ranks === rankCount ? plans.map(shardBytes) : weightBytes(model, ranks)),
    expertOffloads: (request) => plans.map((plan) => planExpertOffload(model, plan, request)),
    activationBytes: (ranks, limits) => activationBytes(model, ranks, limits),
    graphBytes: (limits) => graphBytes(model, limits),
  };
}

/** Rising. */
export const possibleDcps = (model: Model, ranks: number): number[] =>
  Array.from({ length: canShardCache(model) ? ranks : 1 }, (_, at) => at + 1).filter((dcp) => ranks % dcp === 0);

/** Those that the flags allow. */
export function allowedDcps(model: Model, { parallel }: EngineConfig): number[] {
  const { tensorParallelSize: ranks, decodeContextParallelSize: asked, dataParallelSize } = parallel;
  const least = canShardCache(model) ? dataParallelSize : 1;
  const possible = possibleDcps(model, ranks).filter((dcp) => dcp % least === 0);
  if (asked === undefined) return possible;
  if (possible.includes(asked * least)) return [asked * least];
  const why = canShardCache(model)
    ? `does not divide --tp ${ranks / least}`
    : 'needs latent attention, which this model lacks';
  throw new UserError(`--decode-context-parallel-size ${asked} ${why}`);
}

export const withDcp = (config: EngineConfig, decodeContextParallelSize: number): EngineConfig => ({
  ...config,
  parallel: { ...config.parallel, decodeContextParallelSize },
});

/** `use` may find that a GPU has less room than was planned for, and is then given the next plan. */
export async function withFittingPlan<Result>(
  served: ServedModel,
  config: EngineConfig,
  host: Host,
  notify: Notify,
  use: (plan: EnginePlan) => Result | Promise<Result>,
): Promise<Result> {
  const said = new Set<string>();
  const notifyOnce: Notify = (level, message) => {
    if (!said.has(message)) notify(level, message);
    said.add(message);
  };
  const sizes = allowedDcps(served.model, config);
  const { dataParallelSize, tensorParallelSize } = config.parallel;
  if (dataParallelSize > 1)
    notify(
      'info',
      `--data-parallel-size ${dataParallelSize} is served as --tp ${tensorParallelSize} with -dcp ${sizes[0]}`,
    );
  for (let at = 0; ; at++) {
    const dcp = sizes[at] as number;
    try {
      const footprint = footprintOf(served, config.parallel.tensorParallelSize, dcp);
      const plan = planEngine(withDcp(config, dcp), footprint, host, notifyOnce);
      const reason = `so that it holds --max-model-len ${config.model.maxModelLen}`;
      if (at > 0) notify('info', `the cache is sharded with --decode-context-parallel-size ${dcp}, ${reason}`);
      return await use(plan);
    } catch (error) {
      if (!(error instanceof CacheTooSmallError)) throw error;
      if (at + 1 === sizes.length) throw at > 0 ? new UserError(`even with -dcp ${dcp}, ${error.message}`) : error;
    }
  }
}
