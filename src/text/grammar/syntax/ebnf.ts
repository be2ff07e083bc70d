// Reads llama.cpp's GBNF, and xgrammar's EBNF, which adds lookahead hints and TagDispatch to it.
import { codeOf, complement, type Range, union } from '../characters.js';
import { dispatched } from '../free-text.js';
import {
  ANY_CHARACTER,
  characters,
  EMPTY,
  either,
  type Grammar,
  never,
  type Rule,
  refusal,
  repeated,
  rule,
  sequence,
  sequenceOf,
} from '../grammar.js';

const BLANKS = /(?:\s+|#[^\n\r]*)*/y;
const NAME = /[\w-][\w.-]*/y;
const RULE_HEAD = /[\w-][\w.-]*(?=\s*::=)/y;
const ESCAPES: Readonly<Record<string, string>> = {
  0: '\0',
  a: '\x07',
  b: '\b',
  e: '\x1b',
  f: '\f',
  n: '\n',
  r: '\r',
  t: '\t',
  v: '\v',
};
const QUANTIFIERS: Readonly<Record<string, readonly [min: number, max?: number]>> = { '*': [0], '+': [1], '?': [0, 1] };

/** The ways through `item` that end in `self`, less that end, and the other ways. */
function splitTail(item: Grammar, self: Rule): readonly [loops: Grammar[], exits: Grammar[]] {
  if (item === self) return [[EMPTY], []];
  const isOptional = item.kind === 'repeat' && item.min === 0 && item.max === 1;
  if (item.kind === 'either' || isOptional) {
    const splits = ('items' in item ? item.items : [item.item, EMPTY]).map((way) => splitTail(way, self));
    return [splits.flatMap(([loops]) => loops), splits.flatMap(([, exits]) => exits)];
  }
  if (item.kind !== 'sequence') return [[], [item]];
  const [loops, exits] = splitTail(item.items.at(-1) ?? never(''), self);
  if (loops.length === 0) return [[], [item]];
  const head = rule(sequenceOf(item.items.slice(0, -1)));
  return [[sequence(head, either(loops))], exits.length > 0 ? [sequence(head, either(exits))] : []];
}

/** A rule that ends in itself becomes a loop. An Earley parser would pay for its depth at every character. */
function withoutTailRecursion(item: Grammar, self: Rule): Grammar {
  const [loops, exits] = splitTail(item, self);
  return loops.length === 0 ? item : sequence(repeated(either(loops)), either(exits));
}

class Reader {
  private at = 0;
  private readonly rules = new Map<string, Rule>();
  private readonly defined = new Set<string>();
  private readonly character: RegExp;

  constructor(
    private readonly source: string,
    dialect: 'ebnf' | 'gbnf',
  ) {
    const digits = dialect === 'gbnf' ? '{2}' : '+';
    this.character = new RegExp(
      String.raw`\\(?:x[\da-fA-F]${digits}|u[\da-fA-F]{4}|U[\da-fA-F]{8}|[0abefnrtv\W])|[^\\]`,
      'uy',
    );
  }

  grammar(): Grammar {
    const root = this.ruleNamed('root');
    while (!this.sees(/$/y)) {
      const name = this.take(RULE_HEAD) ?? this.fail('a rule, as in root ::= "text"');
      if (this.defined.has(name)) throw refusal(`the grammar defines the rule ${name} twice`);
      this.defined.add(name);
      this.take(/::=/y);
      const self = this.ruleNamed(name);
      self.item = withoutTailRecursion(this.choices(), self);
      // A lookahead only tells what the grammar already implies.
      if (this.take(/\(=/y)) this.group();
    }
    const missing = [...this.rules.keys()].find((name) => !this.defined.has(name));
    if (missing !== undefined) throw refusal(`the grammar does not define the rule ${missing}`);
    return root;
  }

  private fail(wanted: string): never {
    const lines = this.source.slice(0, this.at).split('\n');
    throw refusal(`the grammar needs ${wanted} at line ${lines.length}, column ${(lines.at(-1)?.length ?? 0) + 1}`);
  }

  private match(pattern: RegExp): string | undefined {
    pattern.lastIndex = this.at;
    const found = pattern.exec(this.source)?.[0];
    this.at += found?.length ?? 0;
    return found;
  }

  private take(pattern: RegExp): string | undefined {
    this.match(BLANKS);
    return this.match(pattern);
  }

  private sees(pattern: RegExp): boolean {
    const found = this.take(pattern);
    this.at -= found?.length ?? 0;
    return found !== undefined;
  }

  private ruleNamed(name: string): Rule {
    if (!this.rules.has(name)) this.rules.set(name, rule(EMPTY));
    return this.rules.get(name) as Rule;
  }

  private choices(): Grammar {
    const ways: Grammar[] = [];
    do {
      const items: Grammar[] = [];
      while (!this.sees(/$|[|)]|\(=/y) && !this.sees(RULE_HEAD)) items.push(this.quantified(this.element()));
      ways.push(sequenceOf(items));
    } while (this.take(/\|/y));
    return either(ways);
  }

  private group(): Grammar {
    const item = this.choices();
    return this.take(/\)/y) ? item : this.fail('")"');
  }

  private quantified(item: Grammar): Grammar {
    const found = this.take(/[*+?]|\{\s*(?:\d+\s*|\d*\s*,\s*\d*\s*)\}/y);
    if (found === undefined) return item;
    const [low = '', high = low] = found.replace(/[{}\s]/g, '').split(',');
    const [min, max] = QUANTIFIERS[found] ?? [Number(low), high === '' ? undefined : Number(high)];
    if (min > (max ?? min)) this.fail('the smaller count first');
    return this.quantified(repeated(item, min, max));
  }

  private element(): Grammar {
    if (this.sees(/"/y)) return sequence(this.string());
    if (this.take(/\[/y)) return this.characterClass();
    if (this.take(/\(/y)) return this.group();
    if (this.take(/\./y)) return ANY_CHARACTER;
    if (this.take(/TagDispatch\s*\(/y)) return this.tagDispatch();
    if (this.sees(/!?</y)) this.fail('text in place of a token, which is not supported,');
    return this.ruleNamed(this.take(NAME) ?? this.fail('a string, a class, a group or the name of a rule'));
  }

  private nextCode(): number {
    const text = this.match(this.character) ?? this.fail('a character, a known escape or a closing mark');
    if (!text.startsWith('\\')) return codeOf(text);
    const code = /^\\[xuU]/.test(text)
      ? Number.parseInt(text.slice(2), 16)
      : codeOf(ESCAPES[text.slice(1)] ?? text.slice(1));
    return code <= 0x10ffff ? code : this.fail('a code point up to 10FFFF');
  }

  private string(): string {
    if (!this.take(/"/y)) this.fail('a string');
    let text = '';
    while (!this.match(/"/y)) text += String.fromCodePoint(this.nextCode());
    return text;
  }

  private characterClass(): Grammar {
    const negated = this.match(/\^/y);
    const ranges: Range[] = [];
    while (!this.match(/\]/y)) {
      const first = this.nextCode();
      const last = this.match(/-(?!\])/y) ? this.nextCode() : first;
      ranges.push(first <= last ? [first, last] : this.fail('the lower end of a range first'));
    }
    return characters(negated ? complement(ranges) : union(ranges));
  }

  /** Reads items up to a closing parenthesis. */
  private list(readItem: () => void): void {
    while (!this.take(/\)/y)) {
      readItem();
      this.take(/,/y);
    }
  }

  private tagDispatch(): Grammar {
    const triggers: [string, Grammar][] = [];
    const ends: string[] = [];
    let [endsFreely, loops] = [true, true];
    const flag = (): boolean => (this.take(/true|false/y) ?? this.fail('true or false')) === 'true';
    const marker = (): string => this.string() || this.fail('a string that is not empty');
    this.list(() => {
      if (this.take(/stop_eos\s*=/y)) endsFreely = flag();
      else if (this.take(/loop_after_dispatch\s*=/y)) loops = flag();
      else if (this.take(/stop_str\s*=\s*\(/y)) this.list(() => ends.push(marker()));
      else if (this.take(/\(/y)) {
        const trigger = marker();
        this.take(/,/y);
        triggers.push([trigger, this.group()]);
      } else this.fail('a trigger with its rule, stop_eos, stop_str or loop_after_dispatch');
    });
    return dispatched({ triggers, loops, ends: endsFreely ? [...ends, undefined] : ends });
  }
}

/** The dialects differ in `\x`, which takes two digits in GBNF, and all that follow it in EBNF. */
export function readEbnf(source: string, dialect: 'ebnf' | 'gbnf'): Grammar {
  return new Reader(source, dialect).grammar();
}
