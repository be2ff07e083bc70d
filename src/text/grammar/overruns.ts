// Finds the lexemes that may take a character which, by another reading of the same text, starts a new lexeme.
// It walks a finite automaton that allows more than the grammar: a rule may return to any caller, and counts are loose.
import { charactersIn, codeOf, complement, type Range, union } from './characters.js';
import { firstCharactersOf } from './free-text.js';
import { characters, childrenOf, type Grammar, type Rule, repeated, sequence } from './grammar.js';

interface State {
  readonly id: number;
  /** Absent: it takes no character. */
  readonly ranges?: readonly Range[];
  readonly next: State[];
  readonly endsLexeme?: boolean;
  readonly owner?: Rule | undefined;
}

/** The work that may still be done. */
export interface Budget {
  steps: number;
}

/** The characters that a compiled schema's text may start with, and whether it may be empty. */
function startOf(part: Grammar): { readonly ranges: readonly Range[]; readonly mayBeEmpty: boolean } {
  if (part.kind === 'literal') return { ranges: charactersIn([...part.text][0] ?? ''), mayBeEmpty: part.text === '' };
  if (part.kind === 'characters') return { ranges: part.ranges, mayBeEmpty: false };
  if (part.kind === 'multiples') return { ranges: charactersIn('0123456789'), mayBeEmpty: false };
  const starts: ReturnType<typeof startOf>[] = [];
  for (const child of childrenOf(part)) {
    starts.push(startOf(child));
    if (part.kind !== 'either' && !starts.at(-1)?.mayBeEmpty) break;
  }
  const isOptional = part.kind === 'repeat' && part.min === 0;
  const mayBeEmpty = isOptional || starts[part.kind === 'either' ? 'some' : 'every']((start) => start.mayBeEmpty);
  return { ranges: union(starts.flatMap(({ ranges }) => ranges)), mayBeEmpty };
}

class Automaton {
  private count = 0;
  private readonly rules = new Map<Rule, { entry: State; exit: State }>();

  constructor(private readonly budget: Budget) {}

  state(next: State[], more?: Omit<State, 'id' | 'next'>): State {
    this.budget.steps--;
    return { id: this.count++, next, ...more };
  }

  /** The state from which `part` leads to `next`. Within a lexeme, `within` is set. */
  build(part: Grammar, next: State, within?: { readonly owner?: Rule }): State {
    if (this.budget.steps < 0) return next;
    const isLexeme = part.kind === 'rule' ? part.role === 'lexeme' : !('items' in part || part.kind === 'repeat');
    if (isLexeme && !within) {
      return this.build(part, this.state([next], { endsLexeme: true }), part.kind === 'rule' ? { owner: part } : {});
    }
    const take = (ranges: readonly Range[], after: State): State => this.state([after], { ranges, ...within });
    switch (part.kind) {
      case 'characters':
        return take(part.ranges, next);
      case 'literal':
        return [...part.text].map(codeOf).reduceRight((after, code) => take([[code, code]], after), next);
      case 'sequence':
        return part.items.reduceRight((after, item) => this.build(item, after, within), next);
      case 'either':
        return this.state(part.items.map((item) => this.build(item, next, within)));
      case 'all':
        return this.build(part.items[0] as Grammar, next, within);
      case 'repeat': {
        const again = this.state([next]);
        const first = this.build(part.item, again, within);
        if (part.max !== 1) again.next.push(first);
        return part.min === 0 ? this.state([first, next]) : first;
      }
      case 'text': {
        const plain = repeated(characters(complement(firstCharactersOf(part.stops))));
        return this.build(sequence(plain, part.end ?? ''), next, within);
      }
      case 'rule': {
        if (within) return this.build(part.item, next, within);
        if (part.role === 'plain') return this.call(part, next);
        // A schema's value cannot be split, so all that matters is how it starts, or how its next argument would.
        const { ranges, mayBeEmpty } = startOf(part);
        return this.build(repeated(characters(ranges), mayBeEmpty ? 0 : 1, part.role === 'json' ? 1 : undefined), next);
      }
      default:
        throw new Error(`a grammar of the kind ${part.kind} stands only in a schema's value`);
    }
  }

  private call(rule: Rule, next: State): State {
    let ends = this.rules.get(rule);
    if (!ends) {
      ends = { entry: this.state([]), exit: this.state([]) };
      this.rules.set(rule, ends);
      ends.entry.next.push(this.build(rule.item, ends.exit));
    }
    ends.exit.next.push(next);
    return ends.entry;
  }
}

/** The states that follow with no character between: those within the lexemes that `taken` were in, and those past them. */
function successorsOf(taken: readonly State[], budget: Budget): { within: Set<State>; fresh: Set<State> } {
  const [within, fresh] = [new Set(taken.flatMap(({ next }) => next)), new Set<State>()];
  for (const reached of [within, fresh]) {
    for (const state of reached) {
      if (!state.ranges) for (const next of state.next) (state.endsLexeme ? fresh : reached).add(next);
    }
    budget.steps -= reached.size;
  }
  return { within, fresh };
}

/** For each stretch of characters that the same states take, those states. */
function* groupsOf(states: readonly State[]): Generator<Set<State>> {
  const edges = states.flatMap((state) =>
    (state.ranges ?? []).flatMap(([first, last]) => [
      { at: first, state },
      { at: last + 1, state },
    ]),
  );
  const open = new Set<State>();
  for (const [index, { at, state }] of edges.sort((a, b) => a.at - b.at).entries()) {
    if (!open.delete(state)) open.add(state);
    if (open.size > 0 && edges[index + 1]?.at !== at) yield open;
  }
}

/** Absent if the budget runs out. */
export function findOverruns(grammar: Grammar, budget: Budget): Set<Rule> | undefined {
  const automaton = new Automaton(budget);
  const start = automaton.state([automaton.build(grammar, automaton.state([]))], { endsLexeme: true });
  const overrunning = new Set<Rule>();
  const reached = new Map([['', [automaton.state([start])]]]);
  for (const taken of reached.values()) {
    const { within, fresh } = successorsOf(taken, budget);
    for (const open of groupsOf([...new Set([...within, ...fresh])])) {
      const group = [...open];
      budget.steps -= group.length;
      if (budget.steps < 0) return undefined;
      if (group.some((state) => fresh.has(state))) {
        for (const state of group) if (state.owner && within.has(state)) overrunning.add(state.owner);
      }
      const key = group
        .map(({ id }) => id)
        .sort()
        .join();
      if (!reached.has(key)) reached.set(key, group);
    }
  }
  return budget.steps < 0 ? undefined : overrunning;
}
