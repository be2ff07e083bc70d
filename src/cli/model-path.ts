// From MODEL as it was typed to a path. What exists on disk wins over a repository of the same name.
import { existsSync } from 'node:fs';
import type { Logger } from 'pino';
import { cachedModel } from '../hub/cache.js';
import { type HubModel, parseHubModel } from '../hub/model-name.js';
import { hubSettings } from '../hub/settings.js';
import { packagePath } from '../package-root.js';
import { expandHome } from '../paths.js';
import type { ServeArgs } from './flags/serve-flags.js';

export const DEMO_PATH = packagePath('demo');

export function hubModelOf({ model, revision }: ServeArgs): HubModel | undefined {
  return model === undefined || existsSync(model) ? undefined : parseHubModel(model, revision);
}

/** A hub model has to be in the cache already. */
export function localModelPath(flags: ServeArgs): string {
  if (flags.model === undefined) return DEMO_PATH;
  const model = hubModelOf(flags);
  return model ? cachedModel(model, hubSettings(process.env, flags.downloadDir)) : expandHome(flags.model);
}

/** Downloads a hub model first, or brings it up to date. */
export async function fetchedModelPath(flags: ServeArgs, logger: Logger, stop: AbortSignal): Promise<string> {
  const model = hubModelOf(flags);
  if (!model) return localModelPath(flags);
  const [{ pullModel }, { Progress }] = await Promise.all([import('../hub/pull.js'), import('./logging.js')]);
  const bar = new Progress(logger, 'downloading');
  const warn = (message: string): void => {
    bar.pause();
    logger.warn(message);
  };
  try {
    const settings = hubSettings(process.env, flags.downloadDir);
    return await pullModel(model, settings, { warn, progress: (done, total) => bar.update(done, total) }, stop);
  } finally {
    bar.pause();
  }
}
