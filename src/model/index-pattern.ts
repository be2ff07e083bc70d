// Lets layers share an earlier one's selection of keys where the model has them make their own.
import { UserError } from '../errors.js';
import type { ModelConfig } from './config.js';

/** A letter for each layer, `S` for one that shares; or every `period` layers select, after the first `offset`. */
export type IndexPattern = { readonly letters: string } | { readonly period: number; readonly offset: number };

function refuse(why: string): never {
  throw new UserError(`--hf-overrides cannot be served: ${why}`);
}

/** Undefined past the last letter. */
function shares(pattern: IndexPattern, layer: number): boolean | undefined {
  if ('period' in pattern) return Math.max(0, layer - pattern.offset + 1) % pattern.period !== 0;
  return layer < pattern.letters.length ? pattern.letters[layer] === 'S' : undefined;
}

export function withIndexPattern(config: ModelConfig, pattern: IndexPattern | undefined): ModelConfig {
  if (!pattern) return config;
  const first = config.layers.findIndex(({ indexer }) => indexer);
  if (first < 0) refuse('the model has no indexer');
  if (shares(pattern, first)) refuse(`layer ${first} has no earlier selection to share`);
  const layers = config.layers.map((spec, layer) => {
    const { indexer } = spec;
    if (indexer?.selection === 'shared' && shares(pattern, layer) === false)
      refuse(`layer ${layer} has no indexer of its own`);
    return indexer && shares(pattern, layer)
      ? { ...spec, indexer: { ...indexer, selection: 'shared' as const } }
      : spec;
  });
  return { ...config, layers };
}
