// @huggingface/jinja's interpreter, overridden where it differs from jinja2 in the environment that transformers sets up.
// These methods are private to the library, which is why its version is pinned.
import { Environment, Interpreter } from '@huggingface/jinja';
import { exactAt, type JsonObject, keysOf } from '../json/spelling.js';
import { refuse, requireAtMost, TEMPLATE_LIMITS } from './limits.js';
import { applyFilter } from './python/filters.js';
import { strftime } from './python/format.js';
import { memberOf } from './python/members.js';
import { OPERATORS } from './python/operators.js';
import { fromJson, str } from './python/print.js';
import * as py from './python/values.js';
import { type Node, nodeOf, parseTemplate } from './syntax.js';

interface Scope {
  readonly parent?: Scope;
  readonly variables: Map<string, py.Value>;
  lookupVariable(name: string): py.Value;
}
interface Evaluator {
  evaluate(node: Node | undefined, scope: Scope): py.Value;
  evaluateArguments(args: readonly Node[], scope: Scope): [py.Value[], py.Named];
  evaluateSliceExpression(object: py.Value, bounds: object, scope: Scope): py.Value;
  renderFor(loop: Node, scope: Scope): string;
}
const LibraryInterpreter = Interpreter as unknown as new () => Evaluator;
const LibraryScope = Environment as unknown as new (parent?: Scope) => Scope;

/** A node through which the library calls back. */
const callback = (run: (scope: Scope) => py.Plain): Node => nodeOf('Callback', { value: run });

const range = py.taking('start stop= step=', (_, first, second, third) => {
  const [start, stop, step] = [py.integerOf(second && first), py.integerOf(second ?? first), py.integerOf(third, 1)];
  if (step === 0) throw new Error("a range's step cannot be 0");
  const length = requireAtMost(Math.ceil((stop - start) / step), TEMPLATE_LIMITS.range, 'items in a range');
  const items = Array.from({ length }, (_, at) => py.wrap(start + at * step));
  return py.list(items, { kind: 'range', label: `range(${start}, ${stop}${step === 1 ? '' : `, ${step}`})` });
});

function dictFrom(pairs: readonly py.Value[]): py.Value {
  const entries = pairs.map((pair) => {
    const [key, value, extra] = py.iterate(pair);
    if (!key || !value || extra) py.misuse('this is no pair', pair);
    if (!/^(str|int|NoneType)$/.test(py.typeOf(key))) py.refuseKey(key);
    return [py.hashOf(key), value] as const;
  });
  return py.dict(new Map(entries));
}

const FUNCTIONS = py.table<py.Builtin>({
  dict: (_, [source = py.list([])], named) =>
    dictFrom([
      ...(py.asDict(source) ? py.pairsOf(source) : py.iterate(source)),
      ...[...named].map(([key, value]) => py.tuple([py.textOf(py.wrap(key)), value])),
    ]),
  raise_exception: py.taking('message', (_, message) => {
    throw new Error(str(message));
  }),
  range,
  strftime_now: py.taking('format', (_, format) => strftime(py.textOf(format), new Date())),
});
const CONSTANTS = py.table({ true: true, True: true, false: false, False: false, none: null, None: null });

class ChatInterpreter extends LibraryInterpreter {
  private readonly start: number = performance.now();
  private steps = 0;
  private output = '';

  override evaluate(node: Node | undefined, scope: Scope): py.Value {
    if (++this.steps % 256 === 0)
      requireAtMost((performance.now() - this.start) / 1000, TEMPLATE_LIMITS.seconds, 'seconds');
    const value = (node && this.pythonValue(node, scope)) ?? super.evaluate(node, scope);
    if (value.type === 'IntegerValue' && !value.exact && !Number.isSafeInteger(value.value)) py.refuseLargeInteger();
    return value;
  }

  /** Undefined where the library is right. */
  private pythonValue(node: Node, scope: Scope): py.Value | undefined {
    const evaluated = (part: Node): py.Value => this.evaluate(part, scope);
    switch (node.type) {
      case 'Callback':
        return py.wrap((node.value as (scope: Scope) => py.Plain)(scope));
      case 'Identifier':
        return this.variable(node.value as string, scope);
      case 'BinaryExpression': {
        const operator = OPERATORS.get(node.operator.value);
        return operator && py.wrap(operator(evaluated(node.left), evaluated(node.right)));
      }
      case 'MemberExpression': {
        const [object, { property, computed }] = [evaluated(node.object), node];
        if (property.type === 'SliceExpression') return this.slice(object, property, scope);
        if (object.type === 'LoopContext' && /^(cycle|changed|depth0?)$/.test(`${property.value}`))
          refuse(`loop.${property.value}`);
        return memberOf(object, computed ? evaluated(property) : py.wrap(property.value as py.Key), !computed);
      }
      case 'CallExpression': {
        const callee = evaluated(node.callee);
        if (callee.type !== 'FunctionValue') py.misuse('this cannot be called', callee);
        return super.evaluate({ ...node, callee: callback(() => callee) }, scope);
      }
      case 'TupleLiteral':
        return py.tuple((node.value as Node[]).map(evaluated));
      case 'ObjectLiteral':
        return dictFrom([...(node.value as Map<Node, Node>)].map((pair) => py.list(pair.map(evaluated))));
      default:
        return undefined;
    }
  }

  private variable(name: string, scope: Scope): py.Value {
    // Every scope of the library's defines this anew, which hides a variable of that name.
    if (name === 'namespace' && scope.parent && scope.lookupVariable(name).type === 'FunctionValue')
      return this.variable(name, scope.parent);
    const value = scope.lookupVariable(name);
    // The library's is a dictionary.
    if (name === 'loop' && 'iteration' in value) return Object.assign(value, { type: 'LoopContext' });
    if (name === 'varargs' && value.type === 'ArrayValue') return py.tuple([...py.iterate(value)]);
    return py.isUndefined(value) && !value.label ? py.missing(`${name} is undefined`) : value;
  }

  private slice(object: py.Value, bounds: object, scope: Scope): py.Value {
    if (typeof object.value !== 'string' && !py.asSequence(object)) py.misuse('this cannot be sliced', object);
    const [start, stop, step] = ['start', 'stop', 'step'].map((name) => {
      const bound = Reflect.get(bounds, name) && this.evaluate(Reflect.get(bounds, name), scope);
      return bound && bound.type !== 'NullValue' ? py.integerOf(bound) : undefined;
    });
    if (step === 0) throw new Error("a slice's step cannot be 0");
    const literal = (value?: number): Node | undefined => (value === undefined ? value : callback(() => value));
    // Going backwards, the library takes a stop of -1 for the place before the first item.
    const given = {
      start: literal(start),
      stop: literal(stop === -1 && Number(step) < 0 ? 2 ** 32 : stop),
      step: literal(step),
    };
    const part = this.evaluateSliceExpression(object, given, scope);
    return Object.assign(part, { kind: object.kind });
  }

  applyFilter(operand: py.Value, filter: Node, scope: Scope): py.Value {
    const name = String((filter.callee ?? filter).value);
    return name === '' ? operand : applyFilter(name, operand, ...this.evaluateArguments(filter.args ?? [], scope));
  }

  /** Into one buffer: the library loses what an iteration wrote before `break` or `continue`, and prints no None. */
  renderBlock(statements: readonly Node[], scope: Scope): string {
    for (const statement of statements) {
      const value = this.evaluate(statement, scope);
      if (statement.type !== 'Set' && statement.type !== 'Macro' && statement.type !== 'Comment')
        this.output += str(value);
    }
    return '';
  }

  /** A template, a macro, or the body of `set`, `filter` or `call`. */
  evaluateBlock(statements: readonly Node[], scope: Scope): py.Value {
    const before = this.output;
    this.output = '';
    try {
      this.renderBlock(statements, new LibraryScope(scope));
      return py.wrap(this.output);
    } finally {
      this.output = before;
    }
  }

  /** In the library, what one iteration sets is still there in the next. */
  override renderFor(loop: Node, scope: Scope): string {
    const body = [callback((round) => this.renderBlock(loop.body, new LibraryScope(round)))];
    const defaultBlock = [callback(() => this.renderBlock(loop.defaultBlock, new LibraryScope(scope)))];
    return super.renderFor({ ...loop, body, defaultBlock }, scope);
  }
}

export type Renderer = (variables: JsonObject) => string;

/** Throws if the source does not parse. */
export function compileTemplate(source: string): Renderer {
  const program = parseTemplate(source);
  return (variables) => {
    const scope = new LibraryScope();
    for (const [name, body] of FUNCTIONS) scope.variables.set(name, py.bound(body));
    for (const name of keysOf(variables)) scope.variables.set(name, fromJson(exactAt(variables, name)));
    for (const [name, value] of CONSTANTS) scope.variables.set(name, py.wrap(value));
    return str(new ChatInterpreter().evaluate(program, scope));
  };
}
