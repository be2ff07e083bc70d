import { type Model, openModel } from '../model/model.js';
import type { EngineConfig } from './config/config.js';

/** With the cache's format and the indexer's pattern that the flags ask for. */
export function openConfiguredModel({ modelPath, cache, model }: EngineConfig): Model {
  return openModel(modelPath, cache.format, model.hfOverrides?.indexPattern);
}
