// Renders a template as Python's jinja2 does, in the environment that transformers sets up for chat templates.
import { exactAt, type JsonObject, keysOf } from '../json/spelling.js';
import { applyFilter } from './builtins/filters.js';
import { GLOBALS } from './builtins/globals.js';
import { LoopState } from './builtins/loop.js';
import { call, evaluate, evaluateArguments } from './evaluate.js';
import { requireAtMost, TEMPLATE_LIMITS } from './limits.js';
import { fromJson } from './python/json.js';
import { str } from './python/print.js';
import { type Arguments, Callable, Dict, isTrue, iterate, Tuple, Undefined, type Value } from './python/values.js';
import { Scope } from './scope.js';
import type { Body, Loop, MacroDefinition, Statement } from './syntax/nodes.js';
import { parseTemplate } from './syntax/statements.js';

/** What cut a body short, for the loop around it to act on. */
type Jump = 'break' | 'continue' | undefined;

class Rendering {
  private readonly start: number = performance.now();
  private steps = 0;
  private output = '';

  /** The text that `write` puts out, kept apart from the rest. */
  captured(write: () => void): string {
    const before = this.output;
    this.output = '';
    write();
    const text = this.output;
    this.output = before;
    return text;
  }

  run(body: Body, scope: Scope): Jump {
    this.checkDeadline();
    for (const statement of body) {
      const jump = this.execute(statement, scope);
      if (jump) return jump;
    }
    return undefined;
  }

  private checkDeadline(): void {
    if (++this.steps % 64 === 0)
      requireAtMost((performance.now() - this.start) / 1000, TEMPLATE_LIMITS.seconds, 'seconds');
  }

  private write(value: Value): undefined {
    this.output += str(value);
  }

  private execute(statement: Statement, scope: Scope): Jump {
    switch (statement.type) {
      case 'output':
        return this.write(evaluate(statement.value, scope));
      case 'if':
        return this.run(isTrue(evaluate(statement.test, scope)) ? statement.body : statement.otherwise, scope);
      case 'for':
        return this.loop(statement, evaluate(statement.items, scope), scope, 0);
      case 'break':
      case 'continue':
        return statement.type;
      case 'set':
        return void scope.assign(statement.target, evaluate(statement.value, scope));
      case 'capture':
        return this.capture(statement, scope);
      case 'with': {
        const inner = new Scope(scope);
        for (const [target, value] of statement.bindings) inner.assign(target, evaluate(value, scope));
        return this.run(statement.body, inner);
      }
      case 'macro':
        return void scope.set(statement.macro.name, this.macro(statement.macro, scope));
      case 'call': {
        const callee = evaluate(statement.call.callee, scope);
        const { positional, named } = evaluateArguments(statement.call.args, scope);
        return this.write(
          call(callee, { positional, named: new Map(named).set('caller', this.macro(statement.caller, scope)) }),
        );
      }
    }
  }

  private capture({ target, filters, body }: Extract<Statement, { type: 'capture' }>, scope: Scope): Jump {
    const inner = new Scope(scope);
    let jump: Jump;
    let value: Value = this.captured(() => {
      jump = this.run(body, inner);
    });
    if (jump) return jump;
    for (const { name, args } of filters) value = applyFilter(name, value, evaluateArguments(args, inner));
    return target ? void scope.assign(target, value) : this.write(value);
  }

  private *selected({ target, test }: Loop, items: Value, scope: Scope): Iterator<Value> {
    const inner = new Scope(scope);
    for (const item of iterate(items)) {
      this.checkDeadline();
      if (test) inner.assign(target, item);
      if (!test || isTrue(evaluate(test, inner))) yield item;
    }
  }

  private loop(loop: Loop, items: Value, scope: Scope, depth: number): Jump {
    const recurse = (nested: Value): string => this.captured(() => this.loop(loop, nested, scope, depth + 1));
    const state = new LoopState(this.selected(loop, items, scope), depth, loop.recursive ? recurse : undefined);
    // Jinja runs `else` unless some round has reached its end.
    let hasFinishedRound = false;
    for (let item = state.advance(); item !== undefined; item = state.advance()) {
      const inner = new Scope(scope);
      inner.set('loop', state);
      inner.assign(loop.target, item);
      const jump = this.run(loop.body, inner);
      if (jump === 'break') break;
      hasFinishedRound ||= jump === undefined;
    }
    return hasFinishedRound ? undefined : this.run(loop.otherwise, new Scope(scope));
  }

  private macro(macro: MacroDefinition, scope: Scope): Callable {
    const render = (args: Arguments): string =>
      this.captured(() => this.run(macro.body, bindArguments(macro, args, scope)));
    return new Callable(render, `Macro ${macro.name}`);
  }
}

function bindArguments({ name, parameters, mentions }: MacroDefinition, args: Arguments, outer: Scope): Scope {
  const scope = new Scope(outer);
  const named = new Map(args.named);
  const take = (parameter: string): Value | undefined => {
    const value = named.get(parameter);
    named.delete(parameter);
    return value;
  };
  const absent = (parameter: string): Undefined => new Undefined(`${name} was not given ${parameter}`);
  const given = parameters.map(([parameter], at) =>
    at < args.positional.length ? args.positional[at] : take(parameter),
  );
  for (const [at, [parameter]] of parameters.entries())
    scope.set(parameter, given[at] === undefined ? absent(parameter) : given[at]);
  for (const [at, [parameter, fallback]] of parameters.entries()) {
    if (given[at] === undefined && fallback) scope.set(parameter, evaluate(fallback, scope));
  }
  const takesExtra = (special: string): boolean =>
    mentions.has(special) && !parameters.some(([parameter]) => parameter === special);
  const surplus = args.positional.slice(parameters.length);
  if (takesExtra('caller')) scope.set('caller', take('caller') ?? absent('a caller'));
  if (takesExtra('varargs')) scope.set('varargs', new Tuple(surplus));
  else if (surplus.length > 0) throw new Error(`${name} takes at most ${parameters.length} arguments`);
  if (takesExtra('kwargs')) scope.set('kwargs', new Dict(named));
  else if (named.size > 0) throw new Error(`${name} takes no further argument ${[...named.keys()].join(', ')}`);
  return scope;
}

export type Renderer = (variables: JsonObject) => string;

/** Throws if the source does not parse. */
export function compileTemplate(source: string): Renderer {
  const body = parseTemplate(source);
  return (variables) => {
    const scope = new Scope(undefined, new Map(GLOBALS));
    for (const name of keysOf(variables)) scope.set(name, fromJson(exactAt(variables, name)));
    const rendering = new Rendering();
    return rendering.captured(() => rendering.run(body, scope));
  };
}
