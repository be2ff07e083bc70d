// Reads a finished text by its structural tag, to find the values that the tag's schemas are about.
import { firstMatch } from '../../search.js';
import { includes } from '../characters.js';
import type { FreeText, Grammar, Rule, SchemaSource } from '../grammar.js';

/** Follows every reading at once: each part takes a set of places in the text to the places where it may end. */
export class Recognizer {
  /** The rules being read, by where they start, with their ends so far; and those met again at the same place. */
  private readonly open = new Map<Rule, Map<number, Set<number>>>();
  private readonly reentered = new Set<Set<number>>();

  /** `isCut`: a stop string ended the text, which it may do anywhere but in a schema's value. */
  constructor(
    private readonly text: string,
    private readonly isCut: boolean,
    /** Where a valid value of the schema that starts at `start` may end. */
    private readonly valueEnds: (schema: SchemaSource, start: number) => readonly number[],
  ) {}

  accepts(grammar: Grammar): boolean {
    return this.after(grammar, [0]).includes(this.text.length);
  }

  private after(part: Grammar, starts: readonly number[]): readonly number[] {
    if (starts.length === 0) return starts;
    if (part.kind === 'sequence') return part.items.reduce((places, item) => this.after(item, places), starts);
    if (part.kind === 'either') return [...new Set(part.items.flatMap((item) => this.after(item, starts)))];
    if (part.kind !== 'repeat') return [...new Set(starts.flatMap((start) => this.endsOf(part, start)))];
    let places = starts;
    for (let count = 0; count < part.min && places.length > 0; count++) places = this.after(part.item, places);
    const ends = new Set(places);
    for (let count = part.min; count !== part.max && places.length > 0; count++) {
      places = this.after(part.item, places).filter((place) => !ends.has(place));
      for (const place of places) ends.add(place);
    }
    return [...ends];
  }

  private endsOf(part: Grammar, start: number): readonly number[] {
    const { text, isCut } = this;
    if (part.kind === 'schema') return this.valueEnds(part, start);
    if (part.kind === 'rule') return this.ruleEnds(part, start);
    if (part.kind === 'text') return this.textEnds(part, start);
    if (part.kind === 'literal') {
      const rest = text.slice(start, start + part.text.length);
      return rest === part.text || (isCut && part.text.startsWith(rest)) ? [start + rest.length] : [];
    }
    const code = text.codePointAt(start);
    if (part.kind === 'characters' && code !== undefined) {
      return includes(part.ranges, code) ? [start + String.fromCodePoint(code).length] : [];
    }
    // A regex's lookaheads have been enforced, and only its extent matters here.
    if (part.kind === 'all') return this.after(part.items[0] as Grammar, [start]);
    return isCut && start === text.length ? [start] : [];
  }

  /** Free text with no end of its own runs to the end of the reply. */
  private textEnds({ stops, end }: FreeText, start: number): number[] {
    const match = firstMatch(this.text.slice(start), stops);
    if (!match) return end === undefined || this.isCut ? [this.text.length] : [];
    return end !== undefined && this.text.endsWith(end, start + match.end) ? [start + match.end] : [];
  }

  /** A rule that starts with itself meets the ends found so far, until there are no more. */
  private ruleEnds(rule: Rule, start: number): number[] {
    const open = this.open.get(rule) ?? new Map<number, Set<number>>();
    this.open.set(rule, open);
    const found = open.get(start);
    if (found) {
      this.reentered.add(found);
      return [...found];
    }
    const ends = new Set<number>();
    open.set(start, ends);
    let count: number;
    do {
      count = ends.size;
      for (const end of this.after(rule.item, [start])) ends.add(end);
    } while (this.reentered.delete(ends) && ends.size > count);
    open.delete(start);
    return [...ends];
  }
}
