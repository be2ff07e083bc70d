import type { Engine, EngineObserver, EngineOptions } from './types.js';

export async function startEngine(
  options: EngineOptions,
  _observer: EngineObserver,
  _signal?: AbortSignal,
): Promise<Engine> {
  throw new Error(`${options.modelPath} cannot be loaded: the model's loader is not written yet`);
}
