// `--speculative-config`, in vLLM's words.
import { MOST_DRAFTS } from '../../channel/layout.js';
import type { SpeculationOptions } from '../../engine/speculation/types.js';
import type { JsonObject } from '../../text/json/spelling.js';
import { JsonConfig } from './json-config.js';

const MOST_MATCH = 64;

const KEYS = [
  'method',
  'model',
  'num_speculative_tokens',
  'prompt_lookup_min',
  'prompt_lookup_max',
  'disable_by_batch_size',
];

function methodOf(keys: JsonConfig, { method, model }: JsonObject): SpeculationOptions['method'] {
  const looksUp = model === 'ngram' || model === '[ngram]';
  if (model && !looksUp) keys.refuse('names a draft model, which is not supported: drafts come from mtp or ngram');
  const name = method ?? (looksUp ? 'ngram' : 'mtp');
  if (name === 'ngram' || name === 'none') return name;
  // vLLM once named the method for each family, as in deepseek_mtp.
  if (typeof name === 'string' && /^(\w+_)?mtp$/.test(name)) return 'mtp';
  return keys.refuse(`has the method ${JSON.stringify(name)}, which is not supported; these are: mtp, ngram, none`);
}

export function speculationOptions(config: JsonObject | undefined): SpeculationOptions | undefined {
  if (!config) return undefined;
  const keys = new JsonConfig('speculative-config', config);
  keys.requireKnownKeys(KEYS);
  const leastMatch = keys.wholeNumber('prompt_lookup_min', 1, MOST_MATCH);
  return {
    method: methodOf(keys, config),
    drafts: keys.wholeNumber('num_speculative_tokens', 0, MOST_DRAFTS),
    mostSequences: keys.wholeNumber('disable_by_batch_size', 1, 4096),
    leastMatch,
    mostMatch: keys.wholeNumber('prompt_lookup_max', leastMatch ?? 1, MOST_MATCH),
  };
}
