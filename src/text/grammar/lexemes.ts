// Divides a user's grammar into lexemes. llguidance's lexer is greedy: while any lexeme can take the next character, no
// other ends, so `[a-z]+ "a"` would never end. Single characters are always safe, but make a mask take tens of
// milliseconds. So every regular part starts as one lexeme, and those that the lexer could get wrong are split.

import { childrenOf, either, type Grammar, lexeme, mapChildren, partsOf, type Rule, sequenceOf } from './grammar.js';
import { findOverruns } from './overruns.js';

class Divider {
  private readonly regular = new Set<Grammar>();
  /** The lexemes that may still be split, and by rule the one that stands for it. */
  readonly candidates = new Set<Rule>();
  private readonly ofRules = new Map<Grammar, Rule>();
  private readonly visited = new Set<Rule>();

  constructor(grammar: Grammar) {
    // A part comes after those that it holds, but for a way back to itself, so no recursive one is marked.
    for (const part of partsOf(grammar)) {
      const isFixed =
        part.kind === 'text' || part.kind === 'multiples' || (part.kind === 'rule' && part.role !== 'plain');
      if (!isFixed && childrenOf(part).every((child) => this.regular.has(child))) this.regular.add(part);
    }
  }

  merge(part: Grammar): Grammar {
    if (this.regular.has(part)) return this.lexemeOf(part);
    if (part.kind === 'rule' && part.role === 'plain' && !this.visited.has(part)) {
      this.visited.add(part);
      part.item = this.merge(part.item);
    }
    if (part.kind !== 'sequence' && part.kind !== 'either') return mapChildren(part, (child) => this.merge(child));
    const join = part.kind === 'sequence' ? sequenceOf : either;
    const merged: Grammar[] = [];
    const run: Grammar[] = [];
    const endRun = (): unknown => run.length > 0 && merged.push(this.lexemeOf(join(run.splice(0))));
    for (const item of part.items) {
      if (this.regular.has(item)) run.push(item);
      else {
        if (part.kind === 'sequence') endRun();
        merged.push(this.merge(item));
      }
    }
    endRun();
    return join(merged);
  }

  /** Into lexemes of its parts. Says whether it was a candidate. */
  split(rule: Rule): boolean {
    const { item } = rule;
    if (!this.candidates.delete(rule) || item.kind === 'all') return false;
    rule.role = 'plain';
    const body = item.kind === 'rule' ? item.item : item;
    if (body.kind === 'literal') rule.item = sequenceOf([...body.text]);
    else if (body.kind === 'rule' || body.kind === 'all') rule.item = this.lexemeOf(body);
    else rule.item = mapChildren(body, (child) => this.lexemeOf(child));
    return true;
  }

  private lexemeOf(part: Grammar): Grammar {
    if (part.kind === 'characters') return part;
    let made = this.ofRules.get(part);
    if (!made) {
      made = lexeme(part);
      this.candidates.add(made);
      if (part.kind === 'rule') this.ofRules.set(part, made);
    }
    return made;
  }
}

export function divideIntoLexemes(grammar: Grammar): Grammar {
  const divider = new Divider(grammar);
  const divided = divider.merge(grammar);
  // One lexeme has no other to get in the way of.
  if (divided.kind === 'rule' && divided.role === 'lexeme') return divided;
  const budget = { steps: 2_000_000 };
  for (;;) {
    const overrunning = findOverruns(divided, budget);
    if (!overrunning) for (const rule of divider.candidates) divider.split(rule);
    if (![...(overrunning ?? [])].map((rule) => divider.split(rule)).includes(true)) return divided;
  }
}
