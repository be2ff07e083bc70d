import type { ARITHMETIC } from '../python/arithmetic.js';
import type { COMPARISONS } from '../python/compare.js';
import type { Value } from '../python/values.js';

export type BinaryOperator = keyof typeof ARITHMETIC | 'and' | 'or';
export type Comparison = readonly [operator: keyof typeof COMPARISONS, right: Expression];

export interface CallArguments {
  readonly positional: readonly Expression[];
  readonly named: readonly (readonly [name: string, value: Expression])[];
  /** `*spread` and `**namedSpread`. */
  readonly spread?: Expression | undefined;
  readonly namedSpread?: Expression | undefined;
}

/** A filter or a test, less its operand. */
export interface Application {
  readonly name: string;
  readonly args: CallArguments;
}

export type Call = { readonly type: 'call'; readonly callee: Expression; readonly args: CallArguments };

export type Expression =
  | { readonly type: 'constant'; readonly value: Value }
  | { readonly type: 'name'; readonly name: string }
  | { readonly type: 'list' | 'tuple' | 'concat'; readonly items: readonly Expression[] }
  | { readonly type: 'dict'; readonly entries: readonly (readonly [Expression, Expression])[] }
  | { readonly type: 'attribute'; readonly object: Expression; readonly name: string }
  | { readonly type: 'item'; readonly object: Expression; readonly key: Expression }
  /** Start, stop and step. */
  | { readonly type: 'slice'; readonly object: Expression; readonly bounds: readonly Expression[] }
  | Call
  | ({ readonly type: 'filter' | 'test'; readonly operand: Expression } & Application)
  | { readonly type: 'unary'; readonly operator: 'not' | '-' | '+'; readonly operand: Expression }
  | {
      readonly type: 'binary';
      readonly operator: BinaryOperator;
      readonly left: Expression;
      readonly right: Expression;
    }
  | { readonly type: 'compare'; readonly first: Expression; readonly rest: readonly Comparison[] }
  | { readonly type: 'conditional'; readonly test: Expression; readonly yes: Expression; readonly no?: Expression };

/** What is assigned to: a name, a namespace's attribute, or targets to unpack into. */
export type Target = { readonly name: string; readonly attribute?: string } | Target[];

export type Body = readonly Statement[];

export interface MacroDefinition {
  readonly name: string;
  readonly parameters: readonly (readonly [name: string, fallback: Expression | undefined])[];
  readonly body: Body;
  /** The names in its body. It takes further arguments only if it names `varargs`, `kwargs` or `caller`. */
  readonly mentions: ReadonlySet<string>;
}

export interface Loop {
  readonly type: 'for';
  readonly target: Target;
  readonly items: Expression;
  readonly test: Expression | undefined;
  readonly recursive: boolean;
  readonly body: Body;
  readonly otherwise: Body;
}

export type Statement =
  | { readonly type: 'output'; readonly value: Expression }
  | { readonly type: 'if'; readonly test: Expression; readonly body: Body; readonly otherwise: Body }
  | Loop
  | { readonly type: 'break' | 'continue' }
  | { readonly type: 'set'; readonly target: Target; readonly value: Expression }
  /** The body's filtered text, which is assigned if there is a target, and written otherwise. */
  | {
      readonly type: 'capture';
      readonly target?: Target;
      readonly filters: readonly Application[];
      readonly body: Body;
    }
  | { readonly type: 'with'; readonly bindings: readonly (readonly [Target, Expression])[]; readonly body: Body }
  | { readonly type: 'macro'; readonly macro: MacroDefinition }
  | { readonly type: 'call'; readonly call: Call; readonly caller: MacroDefinition };
