import { UserError } from '../errors.js';
import { RepositoryCache } from './cache.js';
import { chooseParts, type HubModel } from './model-name.js';
import type { HubSettings } from './settings.js';

/** The path of the model's first part, with no use of the network. */
export function cachedModel(model: HubModel, settings: HubSettings): string {
  const { repository, revision } = model;
  const cache = new RepositoryCache(settings.cache, repository);
  const snapshot = cache.snapshot(revision);
  if (!snapshot) {
    const remedy = settings.offline ? 'unset HF_HUB_OFFLINE to download it' : '"octavo pull" downloads it';
    throw new UserError(`${repository} is no file or folder, and is not in the cache at ${settings.cache}: ${remedy}`);
  }
  const [first] = chooseParts(model, snapshot.files, `the cached copy of ${repository}`);
  return cache.filePath(snapshot.commit, first as string);
}
