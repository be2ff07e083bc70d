import { activationBytes, cacheBytesPerToken, graphBytes, weightBytes } from '../model/memory.js';
import { openModel } from '../model/model.js';
import { ModelStamp } from './executor/model-stamp.js';
import type { Notify } from './planning/devices.js';
import { currentHost } from './planning/host.js';
import type { ModelFootprint } from './planning/memory-plan.js';
import { planEngine } from './planning/plan.js';
import { launchEngine } from './running-engine.js';
import { chooseSpeculation, type ServedModel } from './speculation/choose.js';
import type { Engine, EngineObserver, EngineOptions } from './types.js';

/**
 * Checks the model and the options, starts a worker for each rank, and resolves when all have loaded. If it rejects,
 * with a `UserError` for what the user can mend or with the signal's reason, no worker is left.
 */
export async function startEngine(
  options: EngineOptions,
  observer: EngineObserver,
  signal?: AbortSignal,
): Promise<Engine> {
  const notify: Notify = (level, message) => observer.notice(level, message);
  const opened = openModel(options.modelPath, options.cacheFormat);
  for (const notice of opened.config.notices) notify('warn', notice);
  const served = chooseSpeculation(opened, options, notify);
  const files = new ModelStamp(served.model.file.paths);
  const plan = planEngine(options, footprintOf(served, options.ranks), currentHost(), notify);
  return launchEngine({ ...plan, files }, observer, signal);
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
