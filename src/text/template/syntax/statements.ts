// Jinja's statements, with the two extensions that transformers turns on: loop controls and `generation`.
import { constant, ExpressionParser } from './expressions.js';
import type { Application, Body, Expression, MacroDefinition, Statement, Target } from './nodes.js';
import { TokenStream } from './token-stream.js';

class StatementParser {
  private readonly expressions: ExpressionParser;
  private inLoop = false;

  constructor(private readonly tokens: TokenStream) {
    this.expressions = new ExpressionParser(tokens);
  }

  /** Up to the name of a tag among `ends`, or with none to the end of the template. */
  statements(...ends: string[]): Body {
    const { tokens } = this;
    const body: Statement[] = [];
    while (tokens.peek().kind !== 'end') {
      if (tokens.takes('{{')) {
        body.push({ type: 'output', value: this.expressions.tuple() });
        tokens.expect('}}');
      } else if (tokens.takes('{%')) {
        if (ends.some((end) => tokens.sees(end))) return body;
        body.push(this.tag());
        tokens.expect('%}');
      } else body.push({ type: 'output', value: constant(tokens.next().text) });
    }
    return ends.length === 0 ? body : tokens.expected(ends.join(' or '));
  }

  private block(...ends: string[]): Body {
    this.tokens.takes(':');
    this.tokens.expect('%}');
    return this.statements(...ends);
  }

  private lastBlock(end: string): Body {
    const body = this.block(end);
    this.tokens.next();
    return body;
  }

  private looping<Parsed>(inLoop: boolean, parse: () => Parsed): Parsed {
    const outer = this.inLoop;
    this.inLoop = inLoop;
    const parsed = parse();
    this.inLoop = outer;
    return parsed;
  }

  private tag(): Statement {
    const { tokens } = this;
    const name = tokens.name();
    switch (name) {
      case 'if':
        return this.if();
      case 'for':
        return this.for();
      case 'break':
      case 'continue':
        return this.inLoop ? { type: name } : tokens.fail(`${name} is outside a loop`);
      case 'set':
        return this.set();
      case 'filter':
        return {
          type: 'capture',
          filters: [this.expressions.filter(), ...this.filters()],
          body: this.lastBlock('endfilter'),
        };
      case 'generation':
        return { type: 'with', bindings: [], body: this.lastBlock('endgeneration') };
      case 'with':
        return this.with();
      case 'macro':
        return { type: 'macro', macro: this.macro(tokens.name(), this.parameters(), 'endmacro') };
      case 'call':
        return this.call();
      default:
        return tokens.fail(`the tag ${name} is unknown here`);
    }
  }

  private if(): Statement {
    const test = this.expressions.tuple(false);
    const body = this.block('elif', 'else', 'endif');
    const { text: end } = this.tokens.next();
    const otherwise = end === 'elif' ? [this.if()] : end === 'else' ? this.lastBlock('endif') : [];
    return { type: 'if', test, body, otherwise };
  }

  private for(): Statement {
    const { tokens } = this;
    const target = this.targets();
    tokens.expect('in');
    const items = this.expressions.tuple(false);
    const test = tokens.takes('if') ? this.expressions.expression() : undefined;
    const recursive = tokens.takes('recursive');
    const body = this.looping(true, () => this.block('else', 'endfor'));
    const otherwise = tokens.next().text === 'else' ? this.lastBlock('endfor') : [];
    return { type: 'for', target, items, test, recursive, body, otherwise };
  }

  private set(): Statement {
    const target = this.targets();
    if (this.tokens.takes('=')) return { type: 'set', target, value: this.expressions.tuple() };
    return { type: 'capture', target, filters: this.filters(), body: this.lastBlock('endset') };
  }

  private with(): Statement {
    const bindings: [Target, Expression][] = [];
    while (!this.tokens.sees('%}')) {
      if (bindings.length > 0) this.tokens.expect(',');
      const target = this.targets();
      this.tokens.expect('=');
      bindings.push([target, this.expressions.expression()]);
    }
    return { type: 'with', bindings, body: this.lastBlock('endwith') };
  }

  private call(): Statement {
    const parameters = this.tokens.sees('(') ? this.parameters() : [];
    const call = this.expressions.expression();
    if (call.type !== 'call') this.tokens.expected('a call');
    return { type: 'call', call, caller: this.macro('anonymous', parameters, 'endcall') };
  }

  private macro(name: string, parameters: MacroDefinition['parameters'], end: string): MacroDefinition {
    const start = this.tokens.position;
    const body = this.looping(false, () => this.lastBlock(end));
    return { name, parameters, body, mentions: this.tokens.namesSince(start) };
  }

  private parameters(): MacroDefinition['parameters'] {
    const { tokens } = this;
    tokens.expect('(');
    return tokens.list(')', () => [tokens.name(), tokens.takes('=') ? this.expressions.expression() : undefined]);
  }

  private filters(): Application[] {
    const filters: Application[] = [];
    while (this.tokens.takes('|')) filters.push(this.expressions.filter());
    return filters;
  }

  private targets(): Target {
    const targets = [this.target()];
    if (!this.tokens.sees(',')) return targets[0] as Target;
    while (this.tokens.takes(',') && !this.tokens.sees(')')) targets.push(this.target());
    return targets;
  }

  private target(): Target {
    const { tokens } = this;
    if (!tokens.takes('(')) return { name: tokens.name(), attribute: tokens.takes('.') ? tokens.name() : undefined };
    const inner = this.targets();
    tokens.expect(')');
    return inner;
  }
}

/** Throws, naming the line, if the source is not a template. */
export function parseTemplate(source: string): Body {
  // Jinja reads every kind of line end as a newline, and drops the last.
  return new StatementParser(new TokenStream(source.replace(/\r\n?/g, '\n').replace(/\n$/, ''))).statements();
}
