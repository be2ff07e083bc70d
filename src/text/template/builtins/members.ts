// `a.b`, `a[b]` and `a[b:c]`. The first prefers an attribute to an item, and the second an item to an attribute.
import { repr } from '../python/print.js';
import { codePoints, substring } from '../python/strings.js';
import {
  asNumber,
  asSequence,
  asText,
  Callable,
  Dict,
  Markup,
  markedAs,
  misuse,
  PythonObject,
  Range,
  requireInteger,
  Tuple,
  typeOf,
  Undefined,
  type Value,
} from '../python/values.js';
import { DICT_METHODS, LIST_METHODS, SEQUENCE_METHODS } from './collection-methods.js';
import { formatMethod } from './format-method.js';
import type { Builtins } from './signature.js';
import { callStringMethod, STRING_METHODS } from './string-methods.js';

function bound<Self>(methods: Builtins<Self>, self: Self, name: string): Callable | undefined {
  const method = methods.get(name);
  return method && new Callable((args) => method(self, args));
}

export function ownAttribute(object: Value, name: string): Value | undefined {
  if (object instanceof Dict) return bound(DICT_METHODS, object, name);
  if (Array.isArray(object)) return bound(LIST_METHODS, object, name);
  if (typeof object === 'string' || object instanceof Markup) {
    if (name === 'format')
      return new Callable((args) => formatMethod(object, args, { attribute: attributeOf, item: itemOf }));
    return STRING_METHODS.has(name) ? new Callable((args) => callStringMethod(object, name, args)) : undefined;
  }
  if (object instanceof Undefined) object.fail();
  const items = asSequence(object);
  return (
    (items && bound(SEQUENCE_METHODS, items, name)) ??
    (object instanceof PythonObject ? object.attribute?.(name) : undefined)
  );
}

function ownItem(object: Value, key: Value): Value | undefined {
  if (object instanceof Undefined) object.fail();
  if (object instanceof Dict) return Array.isArray(key) || key instanceof Dict ? undefined : object.get(key);
  const index = asNumber(key);
  if (typeof index !== 'bigint') return undefined;
  const text = asText(object);
  if (text === undefined) return asSequence(object)?.at(Number(index));
  const point = codePoints(text).at(Number(index));
  return point && markedAs(object, point);
}

export function orUndefined(found: Value | undefined, object: Value, key: Value): Value {
  return found === undefined ? new Undefined(`the ${typeOf(object)} has no ${repr(key)}`) : found;
}

export function attributeOf(object: Value, name: string): Value {
  const attribute = ownAttribute(object, name);
  return attribute === undefined ? orUndefined(ownItem(object, name), object, name) : attribute;
}

export function itemOf(object: Value, key: Value): Value {
  const item = ownItem(object, key);
  return orUndefined(item === undefined && typeof key === 'string' ? ownAttribute(object, key) : item, object, key);
}

export function sliceOf(object: Value, [start = null, stop = null, stride = null]: readonly Value[]): Value {
  const text = asText(object);
  const items = text === undefined ? (asSequence(object) ?? misuse('this cannot be sliced', object)) : codePoints(text);
  const step = requireInteger(stride ?? 1n);
  if (step === 0) throw new Error("a slice's step cannot be 0");
  const [first, last] = step > 0 ? [0, items.length] : [items.length - 1, -1];
  const place = (bound: Value, fallback: number): number => {
    if (bound === null) return fallback;
    const at = requireInteger(bound);
    return Math.min(Math.max(at < 0 ? at + items.length : at, Math.min(first, last)), Math.max(first, last));
  };
  const [from, to] = [place(start, first), place(stop, last)];
  if (text !== undefined && step === 1) return markedAs(object, substring(text, from, to));
  const length = Math.max(0, Math.ceil((to - from) / step));
  if (object instanceof Range) {
    const at = (index: number): bigint => object.start + BigInt(index) * object.step;
    return new Range(at(from), BigInt(step) * object.step, at(to), length);
  }
  const part = Array.from({ length }, (_, index) => items[from + index * step] as Value);
  if (text !== undefined) return markedAs(object, part.join(''));
  return object instanceof Tuple ? new Tuple(part) : part;
}
