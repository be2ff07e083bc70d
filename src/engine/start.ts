import type { EngineConfig } from './config/config.js';
import { openConfiguredModel } from './open-model.js';
import { currentHost } from './planning/host.js';
import { ModelStamp } from './planning/model-stamp.js';
import { withSavedTuning } from './planning/saved-tuning.js';
import { withFittingPlan } from './planning/sharding.js';
import { launchEngine } from './running-engine.js';
import { chooseSpeculation } from './speculation/choose.js';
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
  const opened = openConfiguredModel(config);
  for (const notice of opened.config.notices) notify('warn', notice);
  const served = chooseSpeculation(opened, config, notify);
  const files = new ModelStamp(served.model.file.paths);
  return withFittingPlan(served, config, currentHost(), notify, (plan) =>
    launchEngine(withSavedTuning({ ...plan, files }, notify), observer, signal),
  );
}
