// What follows `is`.
import { ARITHMETIC } from '../python/arithmetic.js';
import { COMPARISONS, type Comparison, equals } from '../python/compare.js';
import { str } from '../python/print.js';
import { isLower, isUpper } from '../python/strings.js';
import {
  type Arguments,
  asIterable,
  asNumber,
  asText,
  Dict,
  DictView,
  Markup,
  PythonObject,
  sizeOf,
  Undefined,
  type Value,
} from '../python/values.js';
import { type Builtin, builtins, plain, taking } from './signature.js';

type Test = Builtin<Value, boolean>;

const comparing = (comparison: Comparison, ...names: string[]): Record<string, Test> =>
  Object.fromEntries(names.map((name) => [name, taking('other', comparison)]));

const leaves = (value: Value, divisor: Value, rest: bigint): boolean => equals(ARITHMETIC['%'](value, divisor), rest);

const TESTS = builtins<Value, boolean>({
  boolean: plain((value) => typeof value === 'boolean'),
  callable: plain((value) => value instanceof PythonObject && value.call !== undefined),
  defined: plain((value) => !(value instanceof Undefined)),
  divisibleby: taking('num', (value, divisor) => leaves(value, divisor, 0n)),
  escaped: plain((value) => value instanceof Markup),
  even: plain((value) => leaves(value, 2n, 0n)),
  false: plain((value) => value === false),
  float: plain((value) => typeof value === 'number'),
  in: taking('seq', COMPARISONS.in),
  integer: plain((value) => typeof value === 'bigint'),
  iterable: plain((value) => asIterable(value) !== undefined),
  lower: plain((value) => isLower(str(value))),
  mapping: plain((value) => value instanceof Dict),
  none: plain((value) => value === null),
  number: plain((value) => asNumber(value) !== undefined),
  odd: plain((value) => leaves(value, 2n, 1n)),
  sameas: taking('other', Object.is),
  sequence: plain((value) => sizeOf(value) !== undefined && !(value instanceof DictView)),
  string: plain((value) => asText(value) !== undefined),
  true: plain((value) => value === true),
  undefined: plain((value) => value instanceof Undefined),
  upper: plain((value) => isUpper(str(value))),
  ...comparing(COMPARISONS['=='], '==', 'eq', 'equalto'),
  ...comparing(COMPARISONS['!='], '!=', 'ne'),
  ...comparing(COMPARISONS['<'], '<', 'lt', 'lessthan'),
  ...comparing(COMPARISONS['<='], '<=', 'le'),
  ...comparing(COMPARISONS['>'], '>', 'gt', 'greaterthan'),
  ...comparing(COMPARISONS['>='], '>=', 'ge'),
});

export function applyTest(name: string, value: Value, args: Arguments): boolean {
  const test = TESTS.get(name);
  if (!test) throw new Error(`the test ${name} is not supported`);
  return test(value, args);
}
