// Writes a compiled grammar in llguidance's Lark. Outside a lexeme, each literal and set of characters is a lexeme.
import { codeOf, type Range } from './characters.js';
import { expandText } from './free-text.js';
import { type FreeText, type Grammar, partsOf, type Rule } from './grammar.js';

const NO_MATCH = String.raw`[^\s\S]`;

const CHAIN = 100;
/** A few characters of a regex, such as \p{L}, stand for hundreds of ranges. */
const MAX_RANGES: number = 1 << 20;

function escapeCode(code: number): string {
  const character = String.fromCodePoint(code);
  return /[\w "',:;<=>@!%]/.test(character) ? character : `\\x{${code.toString(16)}}`;
}

function classOf(ranges: readonly Range[]): string {
  const members = ranges.map(([first, last]) => escapeCode(first) + (last > first ? `-${escapeCode(last)}` : ''));
  return ranges.length > 0 ? `[${members.join('')}]` : NO_MATCH;
}

/** Half a surrogate pair has no UTF-8, and reads as U+FFFD, as it does in a prompt. */
const wellFormed = (text: string): string => Buffer.from(text).toString();

function quantifierOf({ min, max }: { readonly min: number; readonly max?: number | undefined }): string {
  if (max === undefined) return ['*', '+'][min] ?? `{${min},}`;
  return min === 0 && max === 1 ? '?' : `{${min},${max}}`;
}

/** Absent if it takes one of Lark's own operators. Lark is read far more slowly than a regex. */
function regexOf(part: Grammar): string | undefined {
  if (part.kind === 'never') return NO_MATCH;
  if (part.kind === 'characters') return classOf(part.ranges);
  if (part.kind === 'literal') return Array.from(wellFormed(part.text), (each) => escapeCode(codeOf(each))).join('');
  if (part.kind === 'repeat') {
    const item = regexOf(part.item);
    if (item === undefined) return undefined;
    return (part.item.kind === 'characters' ? item : `(?:${item})`) + quantifierOf(part);
  }
  if (part.kind !== 'sequence' && part.kind !== 'either') return undefined;
  const items = part.items.map(regexOf);
  if (items.includes(undefined)) return undefined;
  if (part.kind === 'sequence') return items.join('');
  return items.length > 0 ? `(?:${items.join('|')})` : NO_MATCH;
}

class Writer {
  readonly lines: string[] = [];
  /** By their bodies, so that what many schemas have in common is compiled once. */
  private readonly names = new Map<string, string>();
  private readonly rules = new Map<Rule, string>();
  private readonly terminals = new Map<Rule, string>();
  /** The rules being written, each with a name if it has been met again within itself. */
  private readonly open = new Map<Rule, string | undefined>();
  private readonly texts = new Map<string, string>();
  private count = 0;

  expression(part: Grammar, inLexeme: boolean): string {
    const regex = inLexeme || part.kind === 'characters' ? regexOf(part) : undefined;
    if (regex) return `/${regex}/`;
    const write = (item: Grammar): string => this.expression(item, inLexeme);
    switch (part.kind) {
      case 'literal':
        return JSON.stringify(wellFormed(part.text)).replaceAll('\x7f', '\\u007f');
      case 'sequence':
        return part.items.map(write).join(' ') || '""';
      case 'either':
        return `(${part.items.map(write).join(' | ')})`;
      case 'all':
        return `(${part.items.map(write).join(' & ')})`;
      case 'not':
        return `(~(${write(part.item)}))`;
      case 'repeat': {
        const body = `(${write(part.item)})${quantifierOf(part)}`;
        return inLexeme ? body : this.define('r', body);
      }
      case 'multiples':
        return this.define('r', `%json ${part.schema}`);
      case 'text':
        return this.text(part);
      case 'rule':
        return inLexeme || part.role === 'lexeme' ? this.terminal(part) : this.rule(part);
      default:
        throw new Error(`a grammar of the kind ${part.kind} was not translated`);
    }
  }

  private text(part: FreeText): string {
    const key = JSON.stringify(part);
    if (!this.texts.has(key)) this.texts.set(key, this.define('T', this.expression(expandText(part), true)));
    return this.texts.get(key) as string;
  }

  private define(prefix: 'r' | 'T', body: string): string {
    if (/^[rT]\d+$/.test(body)) return body;
    let name = this.names.get(prefix + body);
    if (name === undefined) {
      name = prefix + this.count++;
      this.names.set(prefix + body, name);
      this.lines.push(`${name}: ${body}`);
    }
    return name;
  }

  private terminal(part: Rule): string {
    const { terminals } = this;
    if (!terminals.has(part)) terminals.set(part, this.define('T', this.expression(part.item, true)));
    return terminals.get(part) as string;
  }

  private rule(part: Rule): string {
    const { rules } = this;
    if (this.open.has(part)) this.open.set(part, this.open.get(part) ?? `r${this.count++}`);
    const known = rules.get(part) ?? this.open.get(part);
    if (known !== undefined) return known;
    this.open.set(part, undefined);
    const body = this.expression(part.item, false);
    const own = this.open.get(part);
    this.open.delete(part);
    if (own !== undefined) this.lines.push(`${own}: ${body}`);
    rules.set(part, own ?? this.define('r', body));
    return rules.get(part) as string;
  }
}

export function writeLark(grammar: Grammar): string {
  const ranges = partsOf(grammar).reduce((sum, part) => sum + (part.kind === 'characters' ? part.ranges.length : 0), 0);
  if (ranges > MAX_RANGES) throw new RangeError(`it passes the limit of ${MAX_RANGES} ranges of characters`);
  const writer = new Writer();
  const start = writer.expression(grammar, false);
  // llguidance reads a rule where it is first named, and a chain of a few hundred overflows its stack. Here some are
  // named ahead, the innermost first, in a choice that nothing matches.
  const names = writer.lines.flatMap((line) => /^r\d+/.exec(line)?.[0] ?? []);
  const ahead = names.filter((_, at) => at % CHAIN === CHAIN - 1);
  const unmatched = ahead.length > 0 ? `/${NO_MATCH}/ ${ahead.join(' ')} | ` : '';
  return [`start: ${unmatched}${start}`, ...writer.lines].join('\n');
}
