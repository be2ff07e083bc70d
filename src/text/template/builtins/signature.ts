// How filters, tests and methods take their arguments.
import type { Arguments, Value } from '../python/values.js';

/** `self` is a filter's or a test's operand, or a method's object. */
export type Builtin<Self = Value, Result = Value> = (self: Self, args: Arguments) => Result;

export type Builtins<Self = Value, Result = Value> = ReadonlyMap<string, Builtin<Self, Result>>;

/** A map, since an object would answer to names such as `constructor`. */
export function builtins<Self = Value, Result = Value>(
  table: Record<string, Builtin<Self, Result>>,
): Builtins<Self, Result> {
  return new Map(Object.entries(table));
}

export const positional = (...values: Value[]): Arguments => ({ positional: values, named: new Map() });

/**
 * Binds arguments to the parameters that `signature` names, as in "old new count?". Each with a `?` may be left out, and
 * needs a default in `body`.
 */
export function taking<Self = Value, Result = Value>(
  signature: string,
  body: (self: Self, ...values: Value[]) => Result,
): Builtin<Self, Result> {
  const parameters = signature.match(/\S+/g) ?? [];
  const names = parameters.map((parameter) => parameter.replace('?', ''));
  return (self, args) => {
    if (args.positional.length > names.length) throw new Error(`too many arguments for (${names.join(', ')})`);
    const values = [...args.positional];
    for (const [name, value] of args.named) {
      const at = names.indexOf(name);
      if (at < args.positional.length) throw new Error(`the argument ${name} is unknown, or given twice`);
      values[at] = value;
    }
    const missing = parameters.find((parameter, at) => values[at] === undefined && !parameter.endsWith('?'));
    if (missing) throw new Error(`the argument ${missing} is missing`);
    return body(self, ...values);
  };
}

/** For one with no parameters. */
export const plain = <Self = Value, Result = Value>(body: (self: Self) => Result): Builtin<Self, Result> =>
  taking('', body);
