// What follows `|` and `is`. The library's filters take few types of operand, and miss arguments.
import { Environment } from '@huggingface/jinja';
import { parseJson } from '../../json/parse.js';
import { ExactNumber, toExact } from '../../json/spelling.js';
import { writeExact } from '../../json/write.js';
import { refuse } from '../limits.js';
import { COLLECTION_FILTERS, getter, sizeOf } from './collections.js';
import { decimal, percentFormat } from './format.js';
import { BLANKS, lines, STRING_METHODS } from './members.js';
import { COMPARISONS, compare, equals, modulo } from './operators.js';
import { escapeHtml, fromJson, str, toJson } from './print.js';
import * as py from './values.js';

const { integerOf, isTrue, iterate, lazy, plain, taking } = py;

const selecting = (wanted: boolean, byAttribute: boolean): py.Builtin =>
  lazy(function* (value, args, named) {
    const [get, [test, ...rest]] = [getter(byAttribute ? args[0] : undefined), args.slice(Number(byAttribute))];
    const verdict = (of: py.Value): py.Value => (test ? applyFilter(`is ${py.textOf(test)}`, of, rest, named) : of);
    for (const item of isTrue(value) ? iterate(value) : []) if (isTrue(verdict(get(item))) === wanted) yield item;
  });

const attributeOf = taking('attribute default?', (item, path, fallback) => getter(path, fallback)(item));

const map: py.Builtin = lazy(function* (value, [name, ...rest], named) {
  for (const item of isTrue(value) ? iterate(value) : []) {
    yield name ? applyFilter(py.textOf(name), item, rest, named) : py.wrap(attributeOf(item, [], named));
  }
});

const FLOAT = /^[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|inf(?:inity)?|nan)$/;

/** Undefined where Python's `float` would refuse the value. The library takes "12 apples" for 12. */
function toNumber(value: py.Value): number | bigint | undefined {
  if (typeof value.value !== 'string') return py.isUndefined(value) ? py.numberOf(value) : py.asNumber(value);
  const text = str(callMethod('lower', callMethod('strip', value))).replace(/(?<=\d)_(?=\d)/g, '');
  if (/^\P{L}*$/u.test(text) && /[^\P{Nd}0-9]/u.test(text)) refuse('a digit other than 0 to 9');
  if (/^[-+]?\d{16,4300}$/.test(text)) return BigInt(text);
  return FLOAT.test(text) ? Number(text.replace(/inf.*/, 'Infinity')) : undefined;
}

function toInteger(value: py.Value, fallback: py.Value = py.wrap(0), base?: py.Value): py.Plain {
  const number = integerOf(base, 10) === 10 ? toNumber(value) : refuse('a base other than 10');
  if (typeof number === 'bigint') return number;
  return Number.isFinite(number) ? BigInt(Math.trunc(Number(number))) : fallback;
}

function round(value: py.Value, precision?: py.Value, method?: py.Value): py.Value {
  const [number, places, way] = [py.numberOf(value), integerOf(precision), method ? str(method) : 'common'];
  if (places < 0 || places > 20) refuse(`rounding to ${places} places`);
  if (way === 'ceil' || way === 'floor')
    return py.float(Number(BigInt(Math[way](number * 10 ** places))) / 10 ** places);
  if (way !== 'common') throw new Error("round's method must be common, ceil or floor");
  if (value.type !== 'FloatValue') return py.wrap(number);
  return number === 0 || !Number.isFinite(number) ? value : py.float(Number(decimal(number, places)));
}

/** Spaces, or the text itself. */
const marginOf = (width?: py.Value): string => (width && py.asText(width)) ?? py.repeat(' ', integerOf(width, 4));

/** As transformers defines it: `json.dumps`, with nothing escaped for HTML. */
const tojson = taking('ensure_ascii? indent? separators? sort_keys?', (value, ascii, indent, separators, sorts) => {
  const byKey = (keys: py.Key[]): py.Key[] => keys.sort((a, b) => compare(py.wrap(a), py.wrap(b)));
  return writeExact(toJson(value, isTrue(sorts) ? byKey : undefined), {
    ensureAscii: isTrue(ascii),
    indent: indent && marginOf(indent),
    separators: separators && (Array.from(iterate(separators), py.textOf) as [string, string]),
  });
});

/** A string's method, on any value as it prints. */
const callMethod = (name: string, value: py.Value, ...args: py.Plain[]): py.Value =>
  py.markedAs(value, (STRING_METHODS.get(name) as py.Builtin)(py.wrap(str(value)), args.map(py.wrap), new Map()));
const method = (name: string): py.Builtin => plain((value) => callMethod(name, value));

/** Unlike the method, `title` starts a word only after a blank, a hyphen or an opening bracket. */
const WORD = new RegExp(`([^${BLANKS}\\-({[<])([^${BLANKS}\\-({[<]*)`, 'gu');

const FILTERS = py.table<py.Builtin>({
  ...COLLECTION_FILTERS,
  abs: plain((value) => (value.type === 'FloatValue' ? py.float : py.wrap)(Math.abs(py.numberOf(value)))),
  capitalize: method('capitalize'),
  default: taking('default_value= boolean?', (value, fallback, ifFalse) =>
    py.isUndefined(value) || (isTrue(ifFalse) && !isTrue(value)) ? (fallback ?? '') : value,
  ),
  escape: plain((value) => py.markup(escapeHtml(value))),
  float: taking('default=', (value, fallback = py.float(0)) =>
    toNumber(value) === undefined ? fallback : py.float(Number(toNumber(value))),
  ),
  format: (value, positional, named) => percentFormat(value, named.size > 0 ? py.dict(named) : py.tuple(positional)),
  // Not Jinja's, but DeepSeek V3.2's template needs it.
  from_json: plain((value) => {
    const json = parseJson(py.textOf(value));
    return fromJson(typeof json === 'number' ? new ExactNumber(str(value).trim()) : toExact(json));
  }),
  indent: taking('width? first? blank?', (value, width, first, blank) => {
    const indents = (line: string, at: number): boolean => (at === 0 ? isTrue(first) : line !== '' || isTrue(blank));
    const indented = lines(`${py.textOf(value)}\n`).map(
      (line, at) => (indents(line, at) ? marginOf(width) : '') + line,
    );
    return py.markedAs(value, indented.join('\n'));
  }),
  int: taking('default= base?', toInteger),
  lower: method('lower'),
  map,
  reject: selecting(false, false),
  rejectattr: selecting(false, true),
  replace: taking('old new count?', (value, old, fresh, count = py.NONE) =>
    str(callMethod('replace', value, str(old), str(fresh), count)),
  ),
  round: taking('precision? method?', round),
  safe: plain((value) => py.markup(str(value))),
  select: selecting(true, false),
  selectattr: selecting(true, true),
  string: plain((value) => py.markedAs(value, str(value))),
  title: plain((value) => str(value).replace(WORD, (_, first, rest) => first.toUpperCase() + rest.toLowerCase())),
  tojson,
  trim: taking('chars?', (value, chars = py.NONE) => callMethod('strip', value, chars)),
  upper: method('upper'),
});

const { tests } = new Environment() as { tests: ReadonlyMap<string, (value: py.Value) => boolean> };
const leaves = (value: py.Value, divisor: py.Plain, rest: number): boolean =>
  equals(modulo(value, py.wrap(divisor)), py.wrap(rest));

const TESTS = py.table<py.Builtin>({
  ...Object.fromEntries([...tests].map(([name, holds]) => [name, plain(holds)])),
  ...Object.fromEntries([...COMPARISONS].map(([symbol, holds]) => [symbol, taking('other', holds)])),
  callable: plain((value) => value.type === 'FunctionValue' || py.isUndefined(value)),
  divisibleby: taking('num', (value, divisor) => leaves(value, divisor, 0)),
  even: plain((value) => leaves(value, 2, 0)),
  float: plain((value) => value.type === 'FloatValue'),
  iterable: plain((value) => typeof value.value === 'string' || py.asIterable(value) !== undefined),
  lower: method('islower'),
  number: plain((value) => py.asNumber(value) !== undefined),
  odd: plain((value) => leaves(value, 2, 1)),
  sameas: taking('other', (value, other) => value.type === other.type && value.value === other.value),
  sequence: plain((value) => sizeOf(value) !== undefined && !value.kind?.startsWith('dict')),
  upper: method('isupper'),
});

const FILTER_ALIASES = py.table({ count: 'length', d: 'default', e: 'escape' });
const TEST_ALIASES = py.table({
  ...{ eq: '==', equalto: '==', ne: '!=' },
  ...{ lt: '<', lessthan: '<', le: '<=', gt: '>', greaterthan: '>', ge: '>=' },
});

/** A test is the filter "is NAME". */
export function applyFilter(name: string, value: py.Value, positional: readonly py.Value[], named: py.Named): py.Value {
  const test = name.startsWith('is ') && name.slice(3);
  const builtin = test ? TESTS.get(TEST_ALIASES.get(test) ?? test) : FILTERS.get(FILTER_ALIASES.get(name) ?? name);
  return py.wrap((builtin ?? refuse(test ? `the test ${test}` : `the filter ${name}`))(value, positional, named));
}
