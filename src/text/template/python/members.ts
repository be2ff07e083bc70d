// `a.b` and `a[b]`, and the methods that they find.
import { refuse } from '../limits.js';
import { formatMethod, pad } from './format.js';
import { equals } from './operators.js';
import { repr } from './print.js';
import * as py from './values.js';

const { taking, textOf, integerOf } = py;

/** Unlike JavaScript's `\s`, they have U+001C to U+001F and U+0085, and lack U+FEFF. */
export const BLANKS: string = String.raw`\t-\r\x1c- \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000`;
const [BLANK, WORDS] = [new RegExp(`[${BLANKS}]`), new RegExp(`[^${BLANKS}]+`, 'g')];
const LINE_ENDS = String.raw`\n-\r\x1c-\x1e\x85\u2028\u2029`;
const LINES = new RegExp(`(?!$)([^${LINE_ENDS}]*)(?:\r\n|[${LINE_ENDS}]|$)`, 'g');

export const reverse = (text: string): string => [...text].reverse().join('');
export const lines = (text: string, keepEnds = false): string[] =>
  Array.from(text.matchAll(LINES), (line) => line[keepEnds ? 0 : 1] ?? '');
const lengthOf = (text: string): number => py.codePoints(text).length;
const joined = (points: string | string[]): string => (typeof points === 'string' ? points : points.join(''));

/** The library's own method, which is right once its arguments are bound. */
const library = (self: py.Value, name: string, ...args: py.Plain[]): py.Value =>
  (self.builtins.get(name) as { value: (args: py.Value[]) => py.Value }).value(args.map(py.wrap));

const stripping = (left: boolean, right: boolean): py.Builtin =>
  taking('chars?', (self, chars) => {
    const [points, dropped] = chars ? [py.codePoints(textOf(self)), new Set(textOf(chars))] : [textOf(self)];
    const drops = (point = ''): boolean => dropped?.has(point) ?? BLANK.test(point);
    let [start, end] = [0, points.length];
    while (left && start < end && drops(points[start])) start++;
    while (right && start < end && drops(points[end - 1])) end--;
    return joined(points.slice(start, end));
  });

function split(text: string, separator: string | undefined, maxsplit: number): string[] {
  if (separator !== undefined) return [...py.iterate(library(py.wrap(text), 'split', separator, maxsplit))].map(textOf);
  const words = [...text.matchAll(WORDS)].slice(0, maxsplit < 0 ? undefined : maxsplit + 1);
  return words.map((word, at) => (at === maxsplit ? text.slice(word.index) : word[0]));
}

const rsplit: typeof split = (text, separator, maxsplit) =>
  split(reverse(text), separator && reverse(separator), maxsplit)
    .map(reverse)
    .reverse();

const splitting = (divide: typeof split): py.Builtin =>
  taking('sep? maxsplit?', (self, sep, maxsplit) => divide(textOf(self), sep && textOf(sep), integerOf(maxsplit, -1)));

const partitioning = (divide: typeof split): py.Builtin =>
  taking('sep', (self, sep) => {
    const [first = '', second] = divide(textOf(self), textOf(sep), 1);
    return py.tuple(second !== undefined ? [first, sep, second] : divide === split ? [first, '', ''] : ['', '', first]);
  });

/** `search` is given the text from `start` up to `end`, unless those cross, and that part's offset. */
const searching = (search: (part: string | undefined, wanted: py.Value, offset: number) => py.Plain): py.Builtin =>
  taking('sub start? end?', (self, wanted, start, end) => {
    const points = start || end ? py.codePoints(textOf(self)) : textOf(self);
    const place = (bound: number): number => (bound < 0 ? Math.max(0, points.length + bound) : bound);
    const [from, to] = [place(integerOf(start)), Math.min(points.length, place(integerOf(end, Infinity)))];
    return search(from > to ? undefined : joined(points.slice(from, to)), wanted, from);
  });

const finding = (find: 'indexOf' | 'lastIndexOf', mustFind: boolean): py.Builtin =>
  searching((part, wanted, offset) => {
    const at = (part ?? '')[find](textOf(wanted));
    if (part !== undefined && at >= 0) return offset + lengthOf(part.slice(0, at));
    return mustFind ? py.misuse('the substring is not found', wanted) : -1;
  });

const affixed = (name: string): py.Builtin =>
  searching((part, wanted) => {
    const affix = py.typeOf(wanted) === 'tuple' ? wanted : textOf(wanted);
    return py.isTrue(library(py.wrap(part ?? ''), name, affix)) && part !== undefined;
  });

const padding = (align: string): py.Builtin =>
  taking('width fillchar?', (self, width, fill) =>
    pad(textOf(self), integerOf(width), fill ? textOf(fill) : ' ', align),
  );

const onText = (body: (text: string) => py.Plain): py.Builtin => py.plain((self) => body(textOf(self)));

/** A first letter that becomes several, as ß does, keeps only the first of them a capital. */
function capitalize(text: string): string {
  const [first = ''] = text;
  const [capital = '', ...others] = first.toUpperCase();
  return capital + others.join('').toLowerCase() + text.toLowerCase().slice(first.toLowerCase().length);
}

export const STRING_METHODS = py.table<py.Builtin>({
  capitalize: onText(capitalize),
  count: searching((part, sub) =>
    textOf(sub) === '' && part !== undefined ? lengthOf(part) + 1 : (part?.split(textOf(sub)).length ?? 1) - 1,
  ),
  endswith: affixed('endswith'),
  find: finding('indexOf', false),
  format: formatMethod,
  index: finding('indexOf', true),
  isalnum: onText((text) => /^[\p{L}\p{N}]+$/u.test(text)),
  isalpha: onText((text) => /^\p{L}+$/u.test(text)),
  isdigit: onText((text) => /^[\p{Nd}²³¹⁰⁴-⁹₀-₉①-⑨]+$/u.test(text)),
  islower: onText((text) => /\p{Lowercase}/u.test(text) && !/[\p{Uppercase}\p{Lt}]/u.test(text)),
  isspace: onText((text) => text !== '' && text.search(WORDS) < 0),
  isupper: onText((text) => /\p{Uppercase}/u.test(text) && !/[\p{Lowercase}\p{Lt}]/u.test(text)),
  join: taking('iterable', (self, items) => Array.from(py.iterate(items), textOf).join(textOf(self))),
  ljust: padding('<'),
  lower: py.plain((self) => library(self, 'lower')),
  lstrip: stripping(true, false),
  partition: partitioning(split),
  removeprefix: taking('prefix', (self, prefix) =>
    textOf(self).slice(textOf(self).startsWith(textOf(prefix)) ? textOf(prefix).length : 0),
  ),
  removesuffix: taking('suffix', (self, suffix) =>
    textOf(self).endsWith(textOf(suffix)) ? textOf(self).slice(0, -textOf(suffix).length || undefined) : self,
  ),
  replace: taking('old new count?', (self, old, fresh, count) =>
    library(self, 'replace', old, fresh, integerOf(count, -1)),
  ),
  rfind: finding('lastIndexOf', false),
  rindex: finding('lastIndexOf', true),
  rjust: padding('>'),
  rpartition: partitioning(rsplit),
  rsplit: splitting(rsplit),
  rstrip: stripping(false, true),
  split: splitting(split),
  splitlines: taking('keepends?', (self, keepEnds) => lines(textOf(self), py.isTrue(keepEnds))),
  startswith: affixed('startswith'),
  strip: stripping(true, true),
  title: onText((text) => text.replace(/\p{Cased}+/gu, capitalize)),
  upper: py.plain((self) => library(self, 'upper')),
  zfill: taking('width', (self, width) => {
    const sign = /^[-+]?/.exec(textOf(self))?.[0] ?? '';
    return sign + pad(textOf(self).slice(sign.length), integerOf(width) - sign.length, '0', '>');
  }),
});

const itemsOf = (self: py.Value): py.Value[] => self.value as py.Value[];

const SEQUENCE_METHODS = py.table<py.Builtin>({
  count: taking('value', (self, wanted) => itemsOf(self).filter((item) => equals(item, wanted)).length),
  index: taking('value start? stop?', (self, wanted, start, stop) => {
    const places = [...itemsOf(self).keys()].slice(integerOf(start), integerOf(stop, Infinity));
    return places.find((at) => equals(wanted, itemsOf(self)[at])) ?? py.misuse('the list does not hold this', wanted);
  }),
});

const METHODS = py.table<ReadonlyMap<string, py.Builtin>>({
  ...{ str: STRING_METHODS, Markup: STRING_METHODS, tuple: SEQUENCE_METHODS, range: SEQUENCE_METHODS },
  list: py.table({
    ...Object.fromEntries(SEQUENCE_METHODS),
    copy: py.plain(itemsOf),
    // transformers' sandbox hides what changes a list, but Kimi's templates need these two.
    append: taking('value', (self, item) => {
      itemsOf(self).push(item);
      return null;
    }),
    pop: taking('index?', (self, index) => {
      const [items, at] = [itemsOf(self), integerOf(index, -1)];
      return (items.at(at) && items.splice(at, 1)[0]) ?? py.misuse('there is no such item to pop', self);
    }),
  }),
  dict: py.table({
    copy: py.plain((self) => py.dict(new Map(py.dictOf(self)))),
    get: taking('key default=', (self, key, fallback = py.NONE) => py.dictOf(self).get(py.hashOf(key)) ?? fallback),
    items: py.plain((self) => py.list(py.pairsOf(self), { kind: 'dict_items' })),
    keys: py.plain((self) => py.list([...py.iterate(self)], { kind: 'dict_keys' })),
    values: py.plain((self) => py.list([...py.dictOf(self).values()], { kind: 'dict_values' })),
  }),
});

function methodOf(object: py.Value, name: string): py.Value | undefined {
  const method = METHODS.get(py.typeOf(object))?.get(name);
  if (!method || object.kind !== 'Markup') return method && py.bound(method, object);
  // These would escape their arguments.
  if (/^(join|replace|.just)$/.test(name)) refuse('formatting a safe string');
  return py.bound((...args) => py.markedAs(object, method(...args)), object);
}

function itemOf(object: py.Value, key: py.Value): py.Value | undefined {
  if (object.value instanceof Map) return typeof key.value === 'object' ? undefined : object.value.get(py.hashOf(key));
  if (!/Integer|Boolean/.test(key.type)) return object.fields && itemsOf(object)[object.fields.indexOf(key.value)];
  const text = py.asText(object);
  const item = (text === undefined ? py.asSequence(object) : py.codePoints(text))?.at(Number(key.value));
  return item === undefined ? undefined : py.markedAs(object, item);
}

/** The sandbox hides these methods of a dictionary, and with them such items. */
const HIDDEN: ReadonlySet<string> = new Set(['clear', 'pop', 'popitem', 'setdefault', 'update']);

/** After a dot, a method comes before an item of its name, as with a schema's `items`. */
export function memberOf(object: py.Value, key: py.Value, afterDot = false): py.Value {
  if (py.isUndefined(object)) py.misuse('this has no members', object);
  const name = py.asText(key) ?? '';
  const item = afterDot && HIDDEN.has(name) && py.asDict(object) ? undefined : itemOf(object, key);
  const found = afterDot ? (methodOf(object, name) ?? item) : (item ?? methodOf(object, name));
  return found ?? py.missing(`the ${py.typeOf(object)} has no ${repr(key)}`);
}
