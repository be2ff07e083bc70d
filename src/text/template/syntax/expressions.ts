// Jinja's expressions, from the operator that binds least to the one that binds most.
import type { Value } from '../python/values.js';
import type { Application, BinaryOperator, CallArguments, Comparison, Expression } from './nodes.js';
import type { TokenStream } from './token-stream.js';

const WORDS: ReadonlyMap<string, Value> = new Map(
  Object.entries({ true: true, True: true, false: false, False: false, none: null, None: null }),
);
const COMPARISONS = ['==', '!=', '<', '<=', '>', '>=', 'in'] as const;
const NO_ARGUMENTS: CallArguments = { positional: [], named: [] };

export const constant = (value: Value): Expression => ({ type: 'constant', value });

export class ExpressionParser {
  constructor(private readonly tokens: TokenStream) {}

  /** An expression, or a tuple without brackets. `if` after it belongs to the statement unless `conditional`. */
  tuple(conditional = true): Expression {
    const item = (): Expression => (conditional ? this.expression() : this.or());
    const items = [item()];
    if (!this.tokens.sees(',')) return items[0] as Expression;
    while (this.tokens.takes(',') && ![')', '}}', '%}'].some((end) => this.tokens.sees(end))) items.push(item());
    return { type: 'tuple', items };
  }

  expression(): Expression {
    let yes = this.or();
    while (this.tokens.takes('if')) {
      const test = this.or();
      yes = { type: 'conditional', test, yes, no: this.tokens.takes('else') ? this.expression() : undefined };
    }
    return yes;
  }

  /** What follows a `|`. */
  filter(): Application {
    return { name: this.tokens.name(), args: this.tokens.takes('(') ? this.arguments() : NO_ARGUMENTS };
  }

  private leftToRight(operators: readonly BinaryOperator[], operand: () => Expression): Expression {
    let left = operand();
    for (let operator = this.tokens.takeOneOf(operators); operator; operator = this.tokens.takeOneOf(operators)) {
      left = { type: 'binary', operator, left, right: operand() };
    }
    return left;
  }

  private or(): Expression {
    return this.leftToRight(['or'], () => this.leftToRight(['and'], () => this.not()));
  }

  private not(): Expression {
    return this.tokens.takes('not') ? { type: 'unary', operator: 'not', operand: this.not() } : this.comparison();
  }

  private comparison(): Expression {
    const sum = (): Expression => this.leftToRight(['+', '-'], () => this.concatenation());
    const first = sum();
    const rest: Comparison[] = [];
    for (;;) {
      const operator = this.tokens.takes('not', 'in') ? 'not in' : this.tokens.takeOneOf(COMPARISONS);
      if (!operator) return rest.length > 0 ? { type: 'compare', first, rest } : first;
      rest.push([operator, sum()]);
    }
  }

  private concatenation(): Expression {
    const power = (): Expression => this.leftToRight(['**'], () => this.filtered(this.signed()));
    const items: Expression[] = [];
    do items.push(this.leftToRight(['*', '/', '//', '%'], power));
    while (this.tokens.takes('~'));
    return items.length > 1 ? { type: 'concat', items } : (items[0] as Expression);
  }

  private filtered(operand: Expression): Expression {
    const { tokens } = this;
    if (tokens.takes('|')) return this.filtered({ type: 'filter', operand, ...this.filter() });
    if (tokens.takes('(')) return this.filtered({ type: 'call', callee: operand, args: this.arguments() });
    if (!tokens.takes('is')) return operand;
    const negated = tokens.takes('not');
    const test: Expression = { type: 'test', operand, name: tokens.name(), args: this.testArguments() };
    return this.filtered(negated ? { type: 'unary', operator: 'not', operand: test } : test);
  }

  /** A single argument needs no brackets, as in `is divisibleby 3`. */
  private testArguments(): CallArguments {
    const { tokens } = this;
    if (tokens.takes('(')) return this.arguments();
    const startsValue = tokens.peek().kind !== 'symbol' || tokens.sees('[') || tokens.sees('{');
    if (!startsValue || ['else', 'or', 'and'].some((word) => tokens.sees(word))) return NO_ARGUMENTS;
    return { positional: [this.postfixed(this.primary())], named: [] };
  }

  private signed(): Expression {
    const operator = this.tokens.takeOneOf(['-', '+']);
    return operator ? { type: 'unary', operator, operand: this.signed() } : this.postfixed(this.primary());
  }

  private postfixed(object: Expression): Expression {
    const { tokens } = this;
    if (tokens.takes('(')) return this.postfixed({ type: 'call', callee: object, args: this.arguments() });
    if (tokens.takes('[')) return this.postfixed(this.subscript(object));
    if (!tokens.takes('.')) return object;
    if (tokens.peek().kind === 'integer') return this.postfixed({ type: 'item', object, key: this.primary() });
    return this.postfixed({ type: 'attribute', object, name: tokens.name() });
  }

  private subscript(object: Expression): Expression {
    const { tokens } = this;
    const bounds: Expression[] = [];
    if (tokens.sees(']')) tokens.expected('an index');
    do bounds.push(tokens.sees(':') || tokens.sees(']') ? constant(null) : this.expression());
    while (bounds.length < 3 && tokens.takes(':'));
    tokens.expect(']');
    return bounds.length > 1
      ? { type: 'slice', object, bounds }
      : { type: 'item', object, key: bounds[0] as Expression };
  }

  /** What follows a call's `(`. */
  private arguments(): CallArguments {
    const { tokens } = this;
    const positional: Expression[] = [];
    const named: [string, Expression][] = [];
    const spreads: { spread?: Expression; namedSpread?: Expression } = {};
    tokens.list(')', () => {
      if (tokens.takes('*')) spreads.spread = this.expression();
      else if (tokens.takes('**')) spreads.namedSpread = this.expression();
      else if (tokens.sees(tokens.peek().text, '=')) {
        const name = tokens.name();
        tokens.next();
        named.push([name, this.expression()]);
      } else if (named.length > 0 || spreads.spread) tokens.expected('a named argument');
      else positional.push(this.expression());
    });
    return { positional, named, ...spreads };
  }

  private primary(): Expression {
    const { tokens } = this;
    const { kind, text } = tokens.peek();
    if (kind === 'symbol') return this.bracketed();
    tokens.next();
    if (kind === 'name') return WORDS.has(text) ? constant(WORDS.get(text) ?? null) : { type: 'name', name: text };
    if (kind !== 'string') return constant((kind === 'float' ? Number : BigInt)(text.replaceAll('_', '')));
    let joined = text;
    while (tokens.peek().kind === 'string') joined += tokens.next().text;
    return constant(joined);
  }

  private bracketed(): Expression {
    const { tokens } = this;
    if (tokens.takes('[')) return { type: 'list', items: tokens.list(']', () => this.expression()) };
    if (tokens.takes('{')) return { type: 'dict', entries: tokens.list('}', () => this.entry()) };
    if (tokens.takes('(', ')')) return { type: 'tuple', items: [] };
    if (!tokens.takes('(')) tokens.expected('a value');
    const inner = this.tuple();
    tokens.expect(')');
    return inner;
  }

  private entry(): [Expression, Expression] {
    const key = this.expression();
    this.tokens.expect(':');
    return [key, this.expression()];
  }
}
