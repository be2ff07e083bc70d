// `--hf-overrides`, of which only the keys of the indexer's pattern can be served.
import { JsonConfig } from '../../flags/json-config.js';
import type { JsonObject } from '../../flags/kinds.js';
import type { IndexPattern } from '../../model/index-pattern.js';

const KEYS = ['use_index_cache', 'index_topk_pattern', 'index_topk_freq', 'index_skip_topk_offset'];

export function readHfOverrides(config: JsonObject): { readonly indexPattern?: IndexPattern } {
  const keys = new JsonConfig('hf-overrides', config);
  // A draft that makes a selection of its own is as sound as one that shares.
  keys.requireKnownKeys(KEYS, /^index_share_for_mtp_iteration$/);
  const letters = keys.text('index_topk_pattern');
  if (letters !== undefined && !/^[FS]+$/.test(letters)) keys.refuse('needs only F and S in index_topk_pattern');
  const period = keys.wholeNumber('index_topk_freq', 1, 1024);
  const offset = keys.wholeNumber('index_skip_topk_offset', 1, 1024) ?? 2;
  if (keys.boolean('use_index_cache') === false) return {};
  if (letters) return { indexPattern: { letters } };
  return period ? { indexPattern: { period, offset } } : {};
}
