import { syntaxError, type Token, tokenize } from './lexer.js';

export class TokenStream {
  position = 0;
  private readonly tokens: readonly Token[];

  constructor(private readonly source: string) {
    this.tokens = tokenize(source);
  }

  peek(ahead = 0): Token {
    return this.tokens[Math.min(this.position + ahead, this.tokens.length - 1)] as Token;
  }

  next(): Token {
    const token = this.peek();
    this.position++;
    return token;
  }

  /** Whether the next tokens are these keywords and symbols. */
  sees(...words: string[]): boolean {
    return words.every((word, ahead) => {
      const { kind, text } = this.peek(ahead);
      return text === word && (kind === 'name' || kind === 'symbol');
    });
  }

  takes(...words: string[]): boolean {
    const found = this.sees(...words);
    if (found) this.position += words.length;
    return found;
  }

  takeOneOf<const Word extends string>(words: readonly Word[]): Word | undefined {
    return words.find((word) => this.takes(word));
  }

  expect(word: string): void {
    if (!this.takes(word)) this.expected(word);
  }

  name(): string {
    return this.peek().kind === 'name' ? this.next().text : this.expected('a name');
  }

  /** Items between commas, up to and including `closing`. */
  list<Item>(closing: string, item: () => Item): Item[] {
    const items: Item[] = [];
    while (!this.takes(closing)) {
      items.push(item());
      if (!this.sees(closing)) this.expect(',');
    }
    return items;
  }

  namesSince(position: number): Set<string> {
    const names = this.tokens.slice(position, this.position).filter(({ kind }) => kind === 'name');
    return new Set(names.map(({ text }) => text));
  }

  expected(wanted: string): never {
    const { kind, text } = this.peek();
    this.fail(`expected ${wanted}, but found ${kind === 'end' ? 'the end' : JSON.stringify(text)}`);
  }

  fail(message: string): never {
    throw syntaxError(message, this.source, this.peek().at);
  }
}
