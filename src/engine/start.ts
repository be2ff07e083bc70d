import { activationBytes, cacheBytesPerToken, graphBytes, weightBytes } from '../model/memory.js';
import { openModel } from '../model/model.js';
import type { EngineConfig } from './config/config.js';
import { currentHost } from './planning/host.js';
import type { ModelFootprint } from './planning/memory-plan.js';
import { ModelStamp } from './planning/model-stamp.js';
import { planEngine } from './planning/plan.js';
import { withSavedTuning } from './planning/saved-tuning.js';
import { launchEngine } from './running-engine.js';
import { chooseSpeculation, type ServedModel } from './speculation/choose.js';
import type { Engine, EngineObserver, Notify } from './types.js';

/**
 * Checks the model and the config, starts a worker for each rank, and resolves when all have loaded. If it rejects,
 * with a `UserError` for what the user can fix or with the signal's reason, no worker is left.
 */
export async function startEngine(
  config: EngineConfig,
  observer: EngineObserver,
  signal?: AbortSignal,
): Promise<Engine> {
  const notify: Notify = (level, message) => observer.notice(level, message);
  const opened = openModel(config.modelPath, config.cache.format);
  for (const notice of opened.config.notices) notify('warn', notice);
  const served = chooseSpeculation(opened, config, notify);
  const files = new ModelStamp(served.model.file.paths);
  const plan = planEngine(config, footprintOf(served, config.parallel.tensorParallelSize), currentHost(), notify);
  return launchEngine(withSavedTuning({ ...plan, files }, notify), observer, signal);
}

export function footprintOf({ model, speculation }: ServedModel, rankCount: number = 1): ModelFootprint {
  return {
    speculation,
    vocabularySize: model.config.vocabularySize,
    contextLength: model.config.contextLength,
    defaultLength: model.config.defaultLength,
    cacheBytesPerToken: cacheBytesPerToken(model, rankCount),
    weightBytes: (ranks) => weightBytes(model, ranks),
    activationBytes: (ranks, limits) => activationBytes(model, ranks, limits),
    graphBytes: (limits) => graphBytes(model, limits),
  };
}
