// `--speculative-config`, in vLLM's words.
import { MOST_DRAFTS } from '../../channel/layout.js';
import type { SpeculationOptions } from '../../engine/speculation/types.js';
import { UserError } from '../../errors.js';
import type { JsonObject } from '../../text/json/spelling.js';

const MOST_MATCH = 64;

const KEYS = [
  'method',
  'model',
  'num_speculative_tokens',
  'prompt_lookup_min',
  'prompt_lookup_max',
  'disable_by_batch_size',
];

function refuse(why: string): never {
  throw new UserError(`--speculative-config ${why}`);
}

function wholeNumber(config: JsonObject, key: string, least: number, most: number): number | undefined {
  const value = config[key] ?? undefined;
  if (value === undefined || (Number.isInteger(value) && Number(value) >= least && Number(value) <= most))
    return value as number | undefined;
  return refuse(`needs a whole number from ${least} to ${most} for ${key}, not ${JSON.stringify(value)}`);
}

function methodOf({ method, model }: JsonObject): SpeculationOptions['method'] {
  const looksUp = model === 'ngram' || model === '[ngram]';
  if (model && !looksUp) refuse('names a draft model, which is not supported: drafts come from mtp or ngram');
  const name = method ?? (looksUp ? 'ngram' : 'mtp');
  if (name === 'ngram' || name === 'none') return name;
  // vLLM once named the method for each family, as in deepseek_mtp.
  if (typeof name === 'string' && /^(\w+_)?mtp$/.test(name)) return 'mtp';
  return refuse(`has the method ${JSON.stringify(name)}, which is not supported; these are: mtp, ngram, none`);
}

export function speculationOptions(config: JsonObject | undefined): SpeculationOptions | undefined {
  if (!config) return undefined;
  const unknown = Object.keys(config).find((key) => !KEYS.includes(key));
  if (unknown) refuse(`has no key ${JSON.stringify(unknown)}; it has ${KEYS.join(', ')}`);
  const leastMatch = wholeNumber(config, 'prompt_lookup_min', 1, MOST_MATCH);
  return {
    method: methodOf(config),
    drafts: wholeNumber(config, 'num_speculative_tokens', 0, MOST_DRAFTS),
    mostSequences: wholeNumber(config, 'disable_by_batch_size', 1, 4096),
    leastMatch,
    mostMatch: wholeNumber(config, 'prompt_lookup_max', leastMatch ?? 1, MOST_MATCH),
  };
}
