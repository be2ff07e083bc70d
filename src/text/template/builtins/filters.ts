// What follows `|`.
import { type Arguments, isTrue, requireText, Undefined, type Value } from '../python/values.js';
import { COLLECTION_FILTERS, mapping } from './collection-filters.js';
import { orUndefined, ownAttribute } from './members.js';
import { NUMBER_FILTERS } from './number-filters.js';
import { type Builtins, builtins, taking } from './signature.js';
import { TEXT_FILTERS } from './text-filters.js';

const withDefault = taking('default_value? boolean?', (value: Value, fallback = '', ifFalse = false) =>
  value instanceof Undefined || (isTrue(ifFalse) && !isTrue(value)) ? fallback : value,
);

const FILTERS: Builtins = builtins({
  ...TEXT_FILTERS,
  ...NUMBER_FILTERS,
  ...COLLECTION_FILTERS,
  attr: taking('name', (value, name) => orUndefined(ownAttribute(value, requireText(name)), value, name)),
  d: withDefault,
  default: withDefault,
  map: mapping(applyFilter),
});

export function applyFilter(name: string, value: Value, args: Arguments): Value {
  const filter = FILTERS.get(name);
  if (!filter) throw new Error(`the filter ${name} is not supported`);
  return filter(value, args);
}
