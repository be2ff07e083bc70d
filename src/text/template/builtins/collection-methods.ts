// The methods of lists, tuples and dictionaries. transformers' sandbox hides those that change them.
import { equals } from '../python/compare.js';
import { repr } from '../python/print.js';
import { Dict, DictView, requireInteger, Tuple, type Value } from '../python/values.js';
import { builtins, plain, taking } from './signature.js';

export const SEQUENCE_METHODS = builtins<readonly Value[]>({
  count: taking('value', (items, wanted) => BigInt(items.filter((item) => equals(item, wanted)).length)),
  index: taking('value start? stop?', (items, wanted, start = 0n, stop = BigInt(items.length)) => {
    const places = [...items.keys()].slice(requireInteger(start), requireInteger(stop));
    const at = places.find((place) => equals(items[place] as Value, wanted));
    if (at === undefined) throw new Error(`${repr(wanted)} is not in the list`);
    return BigInt(at);
  }),
});

export const LIST_METHODS = builtins<Value[]>({
  ...Object.fromEntries(SEQUENCE_METHODS),
  copy: plain((items) => [...items]),
  // Kimi's templates need these two.
  append: taking('value', (items, value) => {
    items.push(value);
    return null;
  }),
  pop: taking('index?', (items, index = -1n) => {
    if (items.at(requireInteger(index)) === undefined) throw new Error('the list has no such item to pop');
    return items.splice(requireInteger(index), 1)[0] as Value;
  }),
});

export const itemsOf = (dict: Dict): Tuple[] => dict.entries().map((pair) => new Tuple(pair));

export const DICT_METHODS = builtins<Dict>({
  copy: plain((dict) => new Dict(dict.entries())),
  get: taking('key default?', (dict, key, fallback = null) => {
    const value = dict.get(key);
    return value === undefined ? fallback : value;
  }),
  items: plain((dict) => new DictView('dict_items', itemsOf(dict))),
  keys: plain(
    (dict) =>
      new DictView(
        'dict_keys',
        dict.entries().map(([key]) => key),
      ),
  ),
  values: plain(
    (dict) =>
      new DictView(
        'dict_values',
        dict.entries().map(([, value]) => value),
      ),
  ),
});
