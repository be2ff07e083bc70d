// Tells a control token from text that only spells one. The token has a mark in front, which no client can guess.
import { randomBytes } from 'node:crypto';

export const MARK: string = randomBytes(10).toString('hex');

export const unmarked = (text: string): string => text.replaceAll(MARK, '');

/** The longest first, as the tokenizer matches them. */
function anyOf(spellings: Iterable<string>): string {
  const sorted = [...spellings].sort((a, b) => b.length - a.length);
  return sorted.map((spelling) => spelling.replace(/[^\w\s]/g, '\\$&')).join('|') || '(?!)';
}

/** As in `'<|' + role + '|>'`, where a template puts a token together. */
const OPENING = /[<[][|｜][\w▁]*(?=['"{])/g;

export class ControlTokens {
  private readonly tokens: RegExp;
  private readonly strayMarks: RegExp;

  /** `others` are also matched whole, and so hide a control token that they overlap. */
  constructor(
    readonly spellings: ReadonlySet<string> = new Set(),
    others: readonly string[] = [],
  ) {
    this.tokens = new RegExp(anyOf([...spellings, ...others]), 'g');
    this.strayMarks = new RegExp(`${MARK}(?!${anyOf(spellings)})`, 'g');
  }

  /** Makes a token of each spelling, or only of those that are part of a text in `within`. */
  mark(text: string, within?: readonly string[]): string {
    const isMeant = (found: string): boolean =>
      this.spellings.has(found) && (within?.some((whole) => whole.includes(found)) ?? true);
    return text.replace(this.tokens, (found) => (isMeant(found) ? MARK + found : found));
  }

  /** What the template then writes needs `dropStrayMarks`. */
  markTemplate(source: string): string {
    return this.mark(source).replace(OPENING, `${MARK}$&`);
  }

  dropStrayMarks(text: string): string {
    return text.replace(this.strayMarks, '');
  }

  /** The tokens that the text only spells. */
  spelledIn(text: string): Set<string> {
    const spelled = new Set<string>();
    for (const { 0: found, index } of text.matchAll(this.tokens)) {
      if (this.spellings.has(found) && !text.endsWith(MARK, index)) spelled.add(found);
    }
    return spelled;
  }

  /** Hides each spelling from `mark`, with a stray mark inside it. */
  hide(text: string): string {
    return text.replace(this.tokens, (found, at: number) =>
      text.endsWith(MARK, at) ? found : found.replace(/^./su, `$&${MARK}`),
    );
  }
}
