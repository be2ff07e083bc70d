// `--speculative-config`, in vLLM's words.
import { MAX_DRAFTS } from '../../channel/layout.js';
import { JsonConfig } from '../../flags/json-config.js';
import type { JsonObject } from '../../flags/kinds.js';

export interface SpeculativeConfig {
  readonly method: 'mtp' | 'ngram' | 'none';
  /** Absent: as many as pay. */
  readonly numSpeculativeTokens?: number | undefined;
  /** With more running sequences than this, nothing is drafted. */
  readonly disableByBatchSize?: number | undefined;
  /** For `ngram`: how many of the last tokens must recur, and how many are compared. */
  readonly promptLookupMin?: number | undefined;
  readonly promptLookupMax?: number | undefined;
  /** The keys that were given and have no effect. */
  readonly ignored?: readonly string[];
}

const MAX_NGRAM = 64;

const KEYS = [
  'method',
  'model',
  'num_speculative_tokens',
  'prompt_lookup_min',
  'prompt_lookup_max',
  'disable_by_batch_size',
];

/** They choose another engine's kernels, its way to verify drafts, or where it finds the block. */
const IGNORED =
  /_backend$|_sample_method$|^(use_local_argmax_reduction|enforce_eager|disable_padded_drafter_batch|draft_tensor_parallel_size|draft_load_config|quantization|kv_cache_dtype|max_model_len|revision|code_revision|index_share_for_mtp_iteration|disable_eagle_block_drop|disable_mqa_scorer|disable_logprobs|num_speculative_tokens_per_batch_size|adaptive_\w+)$/;

const isMtp = (method: unknown): boolean => typeof method === 'string' && /^(\w+_)?mtp$/.test(method);

function methodOf(keys: JsonConfig, { method, model }: JsonObject): SpeculativeConfig['method'] {
  const looksUp = model === 'ngram' || model === '[ngram]';
  if (model && !looksUp && !isMtp(method))
    keys.refuse('names a draft model, which is not supported: drafts come from mtp or ngram');
  const name = method ?? (looksUp ? 'ngram' : 'mtp');
  if (name === 'ngram' || name === 'none') return name;
  // vLLM once named the method for each family, as in deepseek_mtp.
  if (isMtp(name)) return 'mtp';
  return keys.refuse(`has the method ${JSON.stringify(name)}, which is not supported; these are: mtp, ngram, none`);
}

export function readSpeculativeConfig(config: JsonObject): SpeculativeConfig {
  const keys = new JsonConfig('speculative-config', config);
  keys.requireKnownKeys(KEYS, IGNORED);
  // Under mtp, `model` names the checkpoint that holds the block.
  const ignored = Object.keys(config).filter((key) => IGNORED.test(key) || (key === 'model' && isMtp(config.method)));
  const promptLookupMin = keys.wholeNumber('prompt_lookup_min', 1, MAX_NGRAM);
  return {
    method: methodOf(keys, config),
    numSpeculativeTokens: keys.wholeNumber('num_speculative_tokens', 0, MAX_DRAFTS),
    disableByBatchSize: keys.wholeNumber('disable_by_batch_size', 1, 4096),
    promptLookupMin,
    promptLookupMax: keys.wholeNumber('prompt_lookup_max', promptLookupMin ?? 1, MAX_NGRAM),
    ...(ignored.length > 0 && { ignored }),
  };
}
