import { locateParts } from '../gguf/locate.js';
import { activationBytes, cacheBytesPerToken, weightBytes } from '../model/memory.js';
import { type Model, openModel } from '../model/model.js';
import { currentHost } from './host.js';
import type { ModelFootprint } from './memory-plan.js';
import { ModelStamp } from './model-stamp.js';
import { planEngine } from './plan.js';
import { launchEngine } from './running-engine.js';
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
  const files = new ModelStamp(locateParts(options.modelPath));
  const model = footprintOf(openModel(options.modelPath, options.cacheFormat), options.ranks);
  const plan = planEngine(options, model, currentHost(), (level, message) => observer.notice(level, message));
  return launchEngine({ ...plan, files }, observer, signal);
}

export function footprintOf(model: Model, rankCount: number = 1): ModelFootprint {
  return {
    vocabularySize: model.config.vocabularySize,
    contextLength: model.config.contextLength,
    cacheBytesPerToken: cacheBytesPerToken(model, rankCount),
    weightBytes: (ranks) => weightBytes(model, ranks),
    activationBytes: (ranks, limits) => activationBytes(model, ranks, limits),
  };
}
