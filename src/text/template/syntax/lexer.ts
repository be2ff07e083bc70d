// Jinja's tokens, under `trim_blocks` and `lstrip_blocks`.
import { SPACE, strip } from '../python/strings.js';

export interface Token {
  readonly kind: 'text' | 'name' | 'string' | 'integer' | 'float' | 'symbol' | 'end';
  /** A string's is decoded. A tag's delimiters are symbols. */
  readonly text: string;
  /** In the source. */
  readonly at: number;
}

export function syntaxError(message: string, source: string, at: number): Error {
  return new Error(`${message} on line ${source.slice(0, at).split('\n').length}`);
}

const { raw } = String;
const sticky = (pattern: string): RegExp => new RegExp(pattern, 'uy');

const OPENING = /\{([{%#])([-+]?)/g;
const RAW = sticky(raw`${SPACE}*raw${SPACE}*(?:-%\}${SPACE}*|%\})`);
const END_RAW = new RegExp(raw`\{%([-+]?)${SPACE}*endraw${SPACE}*(?:\+%\}|-%\}${SPACE}*|%\}\n?)`, 'g');
const END_COMMENT = new RegExp(raw`\+#\}|-#\}${SPACE}*|#\}\n?`, 'g');
const CLOSINGS = { '%}': sticky(raw`\+%\}|-%\}${SPACE}*|%\}\n?`), '}}': sticky(raw`-\}\}${SPACE}*|\}\}`) };
const BLANKS = sticky(`${SPACE}*`);

const DIGITS = raw`\d+(?:_\d+)*`;
const PATTERNS: readonly (readonly [Token['kind'], RegExp])[] = [
  ['float', sticky(raw`(?<!\.)${DIGITS}(?:(?:\.${DIGITS})?[eE][-+]?${DIGITS}|\.${DIGITS})`)],
  ['integer', /0b(?:_?[01])+|0o(?:_?[0-7])+|0x(?:_?[\da-f])+|[1-9](?:_?\d)*|0(?:_?0)*/iy],
  ['name', /[\p{XID_Start}_]\p{XID_Continue}*/uy],
  ['string', /'[^'\\]*(?:\\.[^'\\]*)*'|"[^"\\]*(?:\\.[^"\\]*)*"/sy],
  ['symbol', /\/\/|\*\*|[=!<>]=|[-+/*%~[\](){}<>=.:|,]/y],
];

const ESCAPE = /\\(x[\da-fA-F]{2}|u[\da-fA-F]{4}|U[\da-fA-F]{8}|[0-7]{1,3}|.)/gs;
const ESCAPED: Readonly<Record<string, string>> = {
  ...{ a: '\x07', b: '\b', f: '\f', n: '\n', r: '\r', t: '\t', v: '\v' },
  ...{ '\n': '', '\\': '\\', "'": "'", '"': '"' },
};

class Lexer {
  private readonly tokens: Token[] = [];
  private at = 0;

  constructor(private readonly source: string) {}

  run(): Token[] {
    for (let start = 0, tag = this.match(OPENING); tag; start = this.at, tag = this.match(OPENING)) {
      const [, kind, sign] = tag;
      this.text(start, tag.index, sign === '' && kind === '{' ? '+' : sign);
      if (kind === '#') this.match(END_COMMENT) ?? this.fail('a comment is not closed');
      else if (kind === '%' && this.match(RAW)) this.rawText();
      else this.tag(`{${kind}`, kind === '%' ? '%}' : '}}');
    }
    this.text(this.at, this.source.length, '+');
    this.push('end', '');
    return this.tokens;
  }

  private match(pattern: RegExp): RegExpExecArray | null {
    pattern.lastIndex = this.at;
    const found = pattern.exec(this.source);
    if (found) this.at = pattern.lastIndex;
    return found;
  }

  private push(kind: Token['kind'], text: string): void {
    this.tokens.push({ kind, text, at: this.at });
  }

  private fail(message: string): never {
    throw syntaxError(message, this.source, this.at);
  }

  /** The next tag's `sign` says what becomes of the blanks before it: `-` drops all, `+` none, and no sign its indent. */
  private text(start: number, end: number, sign: string | undefined): void {
    let text = this.source.slice(start, end);
    const lineStart = text.lastIndexOf('\n') + 1;
    const startsLine = lineStart > 0 || start === 0 || this.source[start - 1] === '\n';
    if (sign === '-') text = strip(text, null, 'right');
    else if (sign === '' && startsLine && strip(text.slice(lineStart)) === '') text = text.slice(0, lineStart);
    if (text !== '') this.push('text', text);
  }

  private rawText(): void {
    const start = this.at;
    const end = this.match(END_RAW) ?? this.fail('a raw block is not closed');
    this.text(start, end.index, end[1]);
  }

  private tag(opening: string, closing: keyof typeof CLOSINGS): void {
    this.push('symbol', opening);
    // Inside a dictionary, `}}` is two braces.
    let braces = 0;
    for (this.match(BLANKS); braces > 0 || !this.match(CLOSINGS[closing]); this.match(BLANKS)) {
      const start = this.at;
      const [kind] = PATTERNS.find(([, pattern]) => this.match(pattern)) ?? this.stray(closing);
      const text = this.source.slice(start, this.at);
      braces += Number(text === '{') - Number(text === '}');
      this.push(kind, kind === 'string' ? this.decode(text.slice(1, -1)) : text);
    }
    this.push('symbol', closing);
  }

  private stray(closing: string): never {
    const character = this.source[this.at];
    this.fail(character ? `unexpected ${JSON.stringify(character)}` : `the template ends before ${closing}`);
  }

  private decode(literal: string): string {
    return literal.replace(ESCAPE, (whole, code: string) => {
      if (/^[0-7]/.test(code)) return String.fromCodePoint(Number.parseInt(code, 8));
      if (code.length > 1) return String.fromCodePoint(Number.parseInt(code.slice(1), 16));
      return 'xuUN'.includes(code) ? this.fail(`the escape ${whole} cannot be read`) : (ESCAPED[code] ?? whole);
    });
  }
}

export const tokenize = (source: string): Token[] => new Lexer(source).run();
