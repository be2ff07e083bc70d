import { UserError } from '../../errors.js';
import { ALL_CHARACTERS, type Range } from './characters.js';

/** How a format writes each argument between markers: a string as it is, and anything else as JSON. */
export interface KeyedLayout {
  readonly keyBegin: Grammar;
  readonly keyEnd: string;
  /** What comes between a key's end and its value. */
  readonly stringBegin: Grammar;
  readonly jsonBegin: Grammar;
  /** What may stand between a value and `valueEnd`. It is no part of the value. */
  readonly padding?: Grammar;
  readonly valueEnd: string;
  readonly tail: Grammar;
}

export interface SchemaSource {
  readonly kind: 'schema';
  readonly source: string;
  /** The value is the arguments of a call, and so an object. */
  readonly isArguments?: boolean;
  /** Absent: they are written as JSON. */
  readonly layout?: KeyedLayout | undefined;
}

/** What a request gives, which the compiler translates into the other kinds. */
type Source =
  | SchemaSource
  | { readonly kind: 'regex' | 'ebnf' | 'gbnf'; readonly source: string }
  /** Choices or a structural tag: parts that a user has put together, with no thought for the lexer. */
  | { readonly kind: 'choice' | 'structuralTag'; readonly item: Grammar };

/** A part that is shared or recursive. */
export interface Rule {
  readonly kind: 'rule';
  item: Grammar;
  /** The lexer matches a `lexeme` whole. A schema's value, `json` or `keyed`, is made of lexemes already. */
  role: 'plain' | 'lexeme' | 'json' | 'keyed';
}

/** What only the compiler makes. */
type Compiled =
  | Rule
  | { readonly kind: 'never'; readonly reason: string }
  /** These two stand only in a lexeme. The first item of `all` is no `not`. */
  | { readonly kind: 'all'; readonly items: readonly Grammar[] }
  | { readonly kind: 'not'; readonly item: Grammar }
  /** Numbers without a sign, by a JSON schema that llguidance reads itself. */
  | { readonly kind: 'multiples'; readonly schema: string };

/** Any text that holds none of `stops`. With `end`, it runs through the first stop, which must be that one. */
export interface FreeText {
  readonly kind: 'text';
  readonly stops: readonly string[];
  readonly end?: string | undefined;
  /** A stop does not count between Markdown's backticks. */
  readonly hasCode?: boolean | undefined;
}

/** What a text may be. Until it is compiled, it is plain data. */
export type Grammar =
  | Source
  | Compiled
  | FreeText
  | { readonly kind: 'literal'; readonly text: string }
  | { readonly kind: 'characters'; readonly ranges: readonly Range[] }
  | { readonly kind: 'sequence' | 'either'; readonly items: readonly Grammar[] }
  | { readonly kind: 'repeat'; readonly item: Grammar; readonly min: number; readonly max?: number | undefined };

type Item = Grammar | string;

const toGrammar = (item: Item): Grammar => (typeof item === 'string' ? { kind: 'literal', text: item } : item);

function joined(kind: 'sequence' | 'either' | 'all', given: readonly Item[]): Grammar {
  const items: Grammar[] = [];
  for (const item of given.map(toGrammar)) {
    if (item.kind === kind) for (const inner of item.items) items.push(inner);
    else items.push(item);
  }
  return items.length === 1 ? (items[0] as Grammar) : { kind, items };
}

export const sequenceOf = (items: readonly Item[]): Grammar =>
  joined(
    'sequence',
    items.filter((item) => item !== ''),
  );
export const sequence = (...items: Item[]): Grammar => sequenceOf(items);
export const either = (items: readonly Item[]): Grammar => joined('either', items);
export const all = (items: readonly Item[]): Grammar => joined('all', items);
export const never = (reason: string): Grammar => ({ kind: 'never', reason });
export const characters = (ranges: readonly Range[]): Grammar => ({ kind: 'characters', ranges });
export const rule = (item: Grammar, role: Rule['role'] = 'plain'): Rule => ({ kind: 'rule', item, role });
export const lexeme = (item: Grammar): Rule => rule(item, 'lexeme');
export const freeText = (stops: readonly string[], end?: string): FreeText => ({ kind: 'text', stops, end });

export function repeated(item: Item, min = 0, max: number = Number.POSITIVE_INFINITY): Grammar {
  if (min > max) return never(`no count is from ${min} to ${max}`);
  return { kind: 'repeat', item: toGrammar(item), min, max: Number.isFinite(max) ? max : undefined };
}

export const optional = (item: Item): Grammar => repeated(item, 0, 1);

export const EMPTY: Grammar = sequence();
export const ANY_CHARACTER: Grammar = characters(ALL_CHARACTERS);
export const ANY_TEXT: Grammar = repeated(ANY_CHARACTER);
export const ANY_OBJECT: SchemaSource = { kind: 'schema', source: '{"type": "object"}' };

/** Unlike any text, it takes in bytes that are not UTF-8. So llguidance sees at once that its negation is empty. */
export const ANY_BYTES: Grammar = { kind: 'not', item: never('') };

/** With each way through it followed by `tail`, but for those that end in any text, which end in any bytes. */
function openEnded(grammar: Grammar, tail: string): Grammar {
  if (grammar === ANY_TEXT || grammar === ANY_BYTES) return ANY_BYTES;
  if (grammar.kind === 'either') return either(grammar.items.map((way) => openEnded(way, tail)));
  const last = grammar.kind === 'sequence' ? grammar.items.at(-1) : undefined;
  return last ? sequenceOf([...childrenOf(grammar).slice(0, -1), openEnded(last, tail)]) : sequence(grammar, tail);
}

/** The texts that are not `item` and then `tail`, among those that end in `tail`. */
export const not = (item: Grammar, tail = ''): Grammar => ({ kind: 'not', item: openEnded(item, tail) });

export function childrenOf(grammar: Grammar): readonly Grammar[] {
  if ('items' in grammar) return grammar.items;
  return 'item' in grammar ? [grammar.item] : [];
}

/** A copy with each child changed. A rule is given back as it is, since it may lead to itself. */
export function mapChildren(grammar: Grammar, change: (child: Grammar) => Grammar): Grammar {
  if ('items' in grammar) return { ...grammar, items: grammar.items.map((item) => change(item)) };
  return 'item' in grammar && grammar.kind !== 'rule' ? { ...grammar, item: change(grammar.item) } : grammar;
}

/** Each part once, with the parts that it holds before it. */
export function partsOf(grammar: Grammar): Grammar[] {
  const seen = new Set<Grammar>();
  const parts: Grammar[] = [];
  const visit = (part: Grammar): void => {
    if (seen.has(part)) return;
    seen.add(part);
    for (const child of childrenOf(part)) visit(child);
    parts.push(part);
  };
  visit(grammar);
  return parts;
}

/** Starts the message of every error that is the grammar's fault. A message survives the trip between threads. */
export const GRAMMAR_REFUSAL = 'the output format cannot be enforced: ';

export const refusal = (reason: string): UserError => new UserError(GRAMMAR_REFUSAL + reason);

export const COMPILE_SECONDS = 20;
