import { requireAtMost, TEMPLATE_LIMITS } from '../limits.js';
import { ARITHMETIC } from '../python/arithmetic.js';
import { compare, equals, sorted } from '../python/compare.js';
import { str } from '../python/print.js';
import { reverse } from '../python/strings.js';
import {
  type Arguments,
  asSequence,
  asText,
  Dict,
  hashOf,
  isTrue,
  iterate,
  LazySequence,
  markedAs,
  misuse,
  requireInteger,
  requireText,
  sizeOf,
  Tuple,
  Undefined,
  type Value,
} from '../python/values.js';
import { itemsOf } from './collection-methods.js';
import { itemOf } from './members.js';
import { type Builtin, plain, taking } from './signature.js';
import { applyTest } from './tests.js';

type Getter = (item: Value) => Value;

/** Its body runs only as its items are read, as in Python. */
function lazy<Rest extends unknown[]>(body: (...rest: Rest) => Iterator<Value>): (...rest: Rest) => LazySequence {
  return (...rest) => new LazySequence(body(...rest));
}

/** `attribute` is a path such as "function.name", an index, or None for the item itself. */
function getter(attribute: Value, fallback: Value = null): Getter {
  const steps = asText(attribute)
    ?.split('.')
    .map((step) => (/^\d+$/.test(step) ? BigInt(step) : step));
  const path: Value[] = steps ?? (attribute === null ? [] : [attribute]);
  return (item) =>
    path.reduce((object, key) => {
      const found = itemOf(object, key);
      return fallback !== null && found instanceof Undefined ? fallback : found;
    }, item);
}

function sortKey(get: Getter, caseSensitive: Value): Getter {
  return (item) => {
    const key = get(item);
    return isTrue(caseSensitive) ? key : (asText(key)?.toLowerCase() ?? key);
  };
}

const orEmpty = (item: Value | undefined): Value =>
  item === undefined ? new Undefined('the sequence is empty') : item;

function extreme(sign: 1 | -1): Builtin {
  return taking('case_sensitive? attribute?', (value, caseSensitive = false, attribute = null) => {
    const keyOf = sortKey(getter(attribute), caseSensitive);
    const items = Array.from(iterate(value), (item) => ({ item, key: keyOf(item) }));
    return orEmpty(
      items.length === 0
        ? undefined
        : items.reduce((best, next) => (sign * compare(next.key, best.key) > 0 ? next : best)).item,
    );
  });
}

function selecting(wanted: boolean, byAttribute: boolean): Builtin {
  return lazy(function* (value: Value, { positional, named }: Arguments) {
    if (!isTrue(value)) return;
    if (byAttribute && positional.length === 0) throw new Error("the attribute's name is missing");
    const get = getter(byAttribute ? (positional[0] as Value) : null);
    const [test, ...rest] = positional.slice(Number(byAttribute));
    for (const item of iterate(value)) {
      const passes =
        test === undefined ? isTrue(get(item)) : applyTest(requireText(test), get(item), { positional: rest, named });
      if (passes === wanted) yield item;
    }
  });
}

const attributeMap = taking<null, Getter>('attribute default?', (_, attribute, fallback = null) =>
  getter(attribute, fallback),
);

export function mapping(applyFilter: (name: string, value: Value, args: Arguments) => Value): Builtin {
  return lazy(function* (value: Value, args: Arguments) {
    if (!isTrue(value)) return;
    const [name, ...positional] = args.positional;
    const get: Getter =
      name === undefined
        ? attributeMap(null, args)
        : (item) => applyFilter(requireText(name), item, { ...args, positional });
    for (const item of iterate(value)) yield get(item);
  });
}

function* unique(value: Value, caseSensitive: Value = false, attribute: Value = null): Iterator<Value> {
  const keyOf = sortKey(getter(attribute), caseSensitive);
  const seen = new Set<unknown>();
  for (const item of iterate(value)) {
    const hash = hashOf(keyOf(item));
    if (!seen.has(hash)) yield item;
    seen.add(hash);
  }
}

function* batch(value: Value, size: Value, fill: Value = null): Iterator<Value> {
  let row: Value[] = [];
  for (const item of iterate(value)) {
    if (row.length === requireInteger(size)) {
      yield row;
      row = [];
    }
    row.push(item);
  }
  if (row.length === 0) return;
  yield fill === null ? row : ARITHMETIC['+'](row, ARITHMETIC['*']([fill], BigInt(requireInteger(size) - row.length)));
}

/** The first columns get the items that are left over. */
function* slice(value: Value, slices: Value, fill: Value = null): Iterator<Value> {
  const [items, count] = [[...iterate(value)], requireAtMost(requireInteger(slices), TEMPLATE_LIMITS.range, 'slices')];
  if (count === 0) throw new Error('division by zero');
  const startOf = (column: number): number =>
    column * Math.floor(items.length / count) + Math.min(column, items.length % count);
  for (let column = 0; column < count; column++) {
    const part = items.slice(startOf(column), startOf(column + 1));
    yield fill !== null && column >= items.length % count ? [...part, fill] : part;
  }
}

function groupBy(value: Value, attribute: Value, fallback: Value = null, caseSensitive: Value = false): Value {
  const get = getter(attribute, fallback);
  const keyOf = sortKey(get, caseSensitive);
  const groups: [Value, ...Value[]][] = [];
  for (const item of sorted(iterate(value), keyOf)) {
    const last = groups.at(-1);
    if (last && equals(keyOf(last[0]), keyOf(item))) last.push(item);
    else groups.push([item]);
  }
  return groups.map((group) => new Tuple([get(group[0]), group], ['grouper', 'list']));
}

const requireDict = (value: Value): Dict =>
  value instanceof Dict ? value : misuse('a mapping is needed, not this', value);

const length = plain((value) => BigInt(sizeOf(value) ?? misuse('this has no length', value)));

export const COLLECTION_FILTERS: Readonly<Record<string, Builtin>> = {
  batch: taking('linecount fill_with?', lazy(batch)),
  count: length,
  dictsort: taking('case_sensitive? by? reverse?', (value, caseSensitive = false, by = 'key', descending = false) => {
    if (by !== 'key' && by !== 'value') throw new Error('dictsort sorts by key or by value');
    return sorted<Value>(
      itemsOf(requireDict(value)),
      sortKey(getter(BigInt(by === 'value')), caseSensitive),
      isTrue(descending),
    );
  }),
  first: plain((value) => {
    const [first] = iterate(value);
    return orEmpty(first);
  }),
  groupby: taking('attribute default? case_sensitive?', groupBy),
  items: plain(
    lazy(function* (value: Value) {
      if (!(value instanceof Undefined)) yield* itemsOf(requireDict(value));
    }),
  ),
  join: taking('d? attribute?', (value, separator = '', attribute = null) =>
    Array.from(iterate(value), getter(attribute)).map(str).join(str(separator)),
  ),
  last: plain((value) =>
    value instanceof LazySequence
      ? misuse('this has no last item', value)
      : orEmpty((asSequence(value) ?? [...iterate(value)]).at(-1)),
  ),
  length,
  list: plain((value) => [...iterate(value)]),
  max: extreme(1),
  min: extreme(-1),
  reject: selecting(false, false),
  rejectattr: selecting(false, true),
  reverse: plain((value) => {
    const text = asText(value);
    if (text !== undefined) return markedAs(value, reverse(text));
    const items = [...iterate(value)].reverse();
    return value instanceof LazySequence ? items : new LazySequence(items.values());
  }),
  select: selecting(true, false),
  selectattr: selecting(true, true),
  slice: taking('slices fill_with?', lazy(slice)),
  sort: taking(
    'reverse? case_sensitive? attribute?',
    (value, descending = false, caseSensitive = false, attribute = null) => {
      const keys = (asText(attribute)?.split(',') ?? [attribute]).map((each) => sortKey(getter(each), caseSensitive));
      return sorted(iterate(value), (item) => keys.map((keyOf) => keyOf(item)), isTrue(descending));
    },
  ),
  sum: taking('attribute? start?', (value, attribute = null, start = 0n) => {
    if (asText(start) !== undefined) throw new Error('sum does not join strings');
    return Array.from(iterate(value), getter(attribute)).reduce(ARITHMETIC['+'], start);
  }),
  unique: taking('case_sensitive? attribute?', lazy(unique)),
};
