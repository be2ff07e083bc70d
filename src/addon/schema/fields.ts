// The vocabulary of operations.ts. A width, a bound or a condition is a C++ expression, in which the fields declared
// before it, in the same struct or an enclosing one, go by their C++ names: `2 * frequencies.width`.
import type { BufferFormat, DeviceBuffer, Matrix } from '../tensors.js';

type Expression = string | number;
export type Fields = Readonly<Record<string, Field<unknown>>>;

export interface StructType {
  readonly is: 'struct';
  /** Without a name, C++ nests it in the struct that has it. */
  readonly name?: string;
  readonly base?: Field<unknown>;
  readonly fields: Fields;
  /** Where C++ declares it by hand, for the sake of its methods. */
  readonly header?: string;
}

export type FieldType =
  /** `read` is a method of `OperationReader`, which takes the key and then `args`. */
  | { readonly is: 'value'; readonly cpp: string; readonly read: string; readonly args: readonly Expression[] }
  | { readonly is: 'derived'; readonly value: string }
  | { readonly is: 'enum'; readonly name: string; readonly values: readonly string[] }
  | { readonly is: 'optional'; readonly of: Field<unknown> }
  | { readonly is: 'list'; readonly of: Field<unknown> }
  | StructType;

export class Field<Value> {
  /** For `Infer` alone. */
  declare readonly value: Value;

  constructor(
    readonly type: FieldType,
    readonly checks: readonly (readonly [condition: string, message: string])[] = [],
    readonly isPrefetched: boolean = false,
  ) {}

  /** Has `compile` refuse the operation unless the condition holds, once this field is read. */
  require(condition: string, message: string): Field<Value> {
    return new Field(this.type, [...this.checks, [condition, message]], this.isPrefetched);
  }

  /** Marks weights that every step reads, which a GPU's earlier launches may bring into the L2 cache. */
  prefetched(): Field<Value> {
    return new Field(this.type, this.checks, true);
  }

  optional(): Field<Value | undefined> {
    return new Field({ is: 'optional', of: this });
  }
}

export type Infer<F> = F extends Field<infer Value> ? Value : never;

/** The object that these fields describe. Derived ones are left out. */
type Shape<F extends Fields> = {
  readonly [K in keyof F as [Infer<F[K]>] extends [never] ? never : undefined extends Infer<F[K]> ? never : K]: Infer<
    F[K]
  >;
} & { readonly [K in keyof F as undefined extends Infer<F[K]> ? K : never]?: Infer<F[K]> };

/** As in `kNotFinite`, from `notFinite`, `not_finite` or `NOT_FINITE`. */
export function pascalCase(name: string): string {
  const words = name === name.toUpperCase() ? name.toLowerCase() : name;
  return words.replace(/(?:^|_)(.)/g, (_, letter: string) => letter.toUpperCase());
}

const value = <Value>(cpp: string, read: string, ...args: Expression[]): Field<Value> =>
  new Field({ is: 'value', cpp, read, args });

export const boolean = value<boolean>('bool', 'flag');
export const float = value<number>('float', 'real');
export const matrix = value<Matrix>('Matrix', 'matrix');
export const integers = value<readonly number[]>('std::vector<int32_t>', 'integers');

export const integer = (min: Expression = 0, max: Expression = 'INT_MAX'): Field<number> =>
  value('int', 'integer', min, max);

/** An integer that only C++ has. */
export const derived = (expression: string): Field<never> => new Field({ is: 'derived', value: expression });

export const oneOf = <const Value extends string>(name: string, values: readonly Value[]): Field<Value> =>
  new Field({ is: 'enum', name, values });

export const list = <Value>(of: Field<Value>): Field<readonly Value[]> => new Field({ is: 'list', of });

type Formats = BufferFormat | readonly BufferFormat[];

function bufferOf(read: string, formats: Formats, width: Expression, ...more: string[]): Field<DeviceBuffer> {
  const enumerators = [formats].flat().map((format) => `Format::k${pascalCase(format)}`);
  return value('Buffer', read, `{${enumerators.join(', ')}}`, width, ...more);
}

export const buffer = (formats: Formats, width: Expression = '{}'): Field<DeviceBuffer> =>
  bufferOf('buffer', formats, width);

/** A buffer with a row for each of the step's rows or outputs, as the `Over` in `over` says. It bounds their number. */
export const batched = (over: string, formats: Formats, width: Expression = '{}'): Field<DeviceBuffer> =>
  bufferOf('batched', formats, width, `${over} == Over::kOutputs`);

export const perRow = (formats: Formats, width?: Expression): Field<DeviceBuffer> =>
  batched('Over::kRows', formats, width);

export const perOutput = (formats: Formats, width?: Expression): Field<DeviceBuffer> =>
  batched('Over::kOutputs', formats, width);

export const struct = <F extends Fields, Base = unknown>(
  fields: F,
  options: { readonly name?: string; readonly header?: string; readonly base?: Field<Base> } = {},
): Field<Base & Shape<F>> => new Field({ is: 'struct', fields, ...options });

/** `Scope` in native/program/tensors.h, or the name of a field that is an `Over`. */
export type Scope = 'step' | 'outputs' | 'rows' | 'all_reduce' | 'gather' | { readonly field: string };

export type OperationSchema<Value = unknown> = { readonly scope: Scope; readonly struct: Field<Value> };

export const operation = <F extends Fields, Base = unknown>(
  scope: Scope,
  fields: F,
  base?: Field<Base>,
): OperationSchema<Base & Shape<F>> => ({ scope, struct: struct(fields, { base }) });
