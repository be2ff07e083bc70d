// The filters of lists, dictionaries and whatever else has items.
import { refuse, requireAtMost, TEMPLATE_LIMITS } from '../limits.js';
import { memberOf, reverse } from './members.js';
import { add, compare, equals, modulo, repeated } from './operators.js';
import { str } from './print.js';
import * as py from './values.js';

const { integerOf, isTrue, iterate, lazy, plain, taking } = py;
type Getter = (item: py.Value) => py.Value;

/** `attribute` is a path such as "function.name", or an index. */
export function getter(attribute?: py.Value, fallback?: py.Value): Getter {
  if (!attribute) return (item) => item;
  const steps = py.asText(attribute)?.split('.');
  const path = steps?.map((step) => py.wrap(/^\d+$/.test(step) ? Number(step) : step)) ?? [attribute];
  const step = (object: py.Value, key: py.Value): py.Value => {
    const found = memberOf(object, key);
    return fallback && py.isUndefined(found) ? fallback : found;
  };
  return (item) => path.reduce(step, item);
}

const pluck = (value: py.Value, attribute?: py.Value): py.Value[] => Array.from(iterate(value), getter(attribute));

function sortKey(caseSensitive: py.Value | undefined, get: Getter): Getter {
  return isTrue(caseSensitive) ? get : (item) => py.wrap(py.asText(get(item))?.toLowerCase() ?? get(item));
}

function sorted(items: Iterable<py.Value>, keyOf: Getter, descending = false): py.Value[] {
  const keyed = Array.from(items, (item) => ({ item, key: keyOf(item) }));
  return keyed.sort((a, b) => (descending ? -1 : 1) * compare(a.key, b.key)).map(({ item }) => item);
}

const orEmpty = ([first]: Iterable<py.Value>): py.Value => first ?? py.missing('the sequence is empty');

const extreme = (sign: 1 | -1): py.Builtin =>
  taking('case_sensitive? attribute?', (value, cased, path) => {
    const keyOf = sortKey(cased, getter(path));
    const keyed = Array.from(iterate(value), (item) => ({ item, key: keyOf(item) }));
    if (keyed.length === 0) return orEmpty([]);
    return keyed.reduce((best, next) => (sign * compare(next.key, best.key) > 0 ? next : best)).item;
  });

function* unique(value: py.Value, caseSensitive?: py.Value, attribute?: py.Value): Iterator<py.Value> {
  const [keyOf, seen] = [sortKey(caseSensitive, getter(attribute)), new Set<py.Key>()];
  for (const item of iterate(value)) if (seen.size < seen.add(py.hashOf(keyOf(item))).size) yield item;
}

function* batch(value: py.Value, linecount: py.Value, fill?: py.Value): Iterator<py.Value> {
  const [items, size] = [[...iterate(value)], integerOf(linecount)];
  if (size < 1) refuse('a batch of no items');
  for (let at = 0; at < items.length; at += size) {
    const padding = repeated(py.list(fill ? [fill] : []), py.wrap(at + size - items.length));
    yield add(py.list(items.slice(at, at + size)), padding as py.Value);
  }
}

/** The first columns get the items that are left over. */
function* slice(value: py.Value, slices: py.Value, fill?: py.Value): Iterator<py.Value> {
  const [items, count] = [[...iterate(value)], requireAtMost(integerOf(slices), TEMPLATE_LIMITS.range, 'slices')];
  const spare = py.numberOf(modulo(py.wrap(items.length), slices));
  const startOf = (column: number): number => column * Math.floor(items.length / count) + Math.min(column, spare);
  for (let at = 0; at < count; at++)
    yield py.list(items.slice(startOf(at), startOf(at + 1)).concat(fill && at >= spare ? [fill] : []));
}

function groupBy(value: py.Value, attribute: py.Value, fallback?: py.Value, caseSensitive?: py.Value): py.Plain {
  const [get, groups] = [getter(attribute, fallback), [] as [py.Value, ...py.Value[]][]];
  const keyOf = sortKey(caseSensitive, get);
  for (const item of sorted(iterate(value), keyOf)) {
    const last = groups.at(-1);
    if (last && equals(keyOf(last[0]), keyOf(item))) last.push(item);
    else groups.push([item]);
  }
  const pairs = groups.map((group) => [get(group[0]), py.list(group)]);
  return pairs.map((pair) => py.list(pair, { kind: 'tuple', fields: ['grouper', 'list'] }));
}

export function sizeOf(value: py.Value): number | undefined {
  const text = py.isUndefined(value) ? '' : py.asText(value);
  return py.asDict(value)?.size ?? (text === undefined ? py.asItems(value) : py.codePoints(text))?.length;
}

export const COLLECTION_FILTERS: Readonly<Record<string, py.Builtin>> = {
  batch: taking('linecount fill_with?', lazy(batch)),
  dictsort: taking('case_sensitive? by? reverse?', (value, cased, by = py.wrap('key'), descending) => {
    if (by.value !== 'key' && by.value !== 'value') throw new Error('dictsort sorts by key or by value');
    return sorted(py.pairsOf(value), sortKey(cased, getter(py.wrap(by.value === 'value'))), isTrue(descending));
  }),
  first: plain((value) => orEmpty(iterate(value))),
  groupby: taking('attribute default? case_sensitive?', groupBy),
  items: plain((value) => py.generator((py.isUndefined(value) ? [] : py.pairsOf(value)).values())),
  join: taking('d= attribute?', (value, d = py.wrap(''), path) => pluck(value, path).map(str).join(str(d))),
  last: plain((value) => {
    if (value.type === 'generator') py.misuse('this has no last item', value);
    return orEmpty((py.asItems(value) ?? [...iterate(value)]).slice(-1));
  }),
  length: plain((value) => sizeOf(value) ?? py.misuse('this has no length', value)),
  list: plain((value) => py.list([...iterate(value)])),
  max: extreme(1),
  min: extreme(-1),
  reverse: plain((value) => {
    if (typeof value.value === 'string') return py.markedAs(value, reverse(value.value));
    const items = [...iterate(value)].reverse();
    return value.type === 'generator' ? items : py.generator(items.values());
  }),
  slice: taking('slices fill_with?', lazy(slice)),
  sort: taking('reverse? case_sensitive? attribute?', (value, descending, cased, attribute) => {
    const paths = (attribute && py.asText(attribute)?.split(',').map(py.wrap)) ?? [attribute];
    const keys = paths.map((path) => sortKey(cased, getter(path)));
    return sorted(iterate(value), (item) => py.list(keys.map((keyOf) => keyOf(item))), isTrue(descending));
  }),
  sum: taking('attribute? start=', (value, path, start = py.wrap(0)) => pluck(value, path).reduce(add, start)),
  unique: taking('case_sensitive? attribute?', lazy(unique)),
};
