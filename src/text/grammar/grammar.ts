import type { ThinkingState } from '../thinking.js';

/** What a text may be, as plain data. The first four kinds are source text for xgrammar. */
export type Grammar =
  | { readonly kind: 'schema' | 'regex' | 'ebnf' | 'structuralTag'; readonly source: string }
  | { readonly kind: 'literal'; readonly text: string }
  /** Any text up to the first `end`, and that. */
  | { readonly kind: 'through'; readonly end: string }
  | { readonly kind: 'sequence' | 'either'; readonly items: readonly Grammar[] }
  | { readonly kind: 'optional' | 'repeated'; readonly item: Grammar };

type Item = Grammar | string;

const toGrammar = (item: Item): Grammar => (typeof item === 'string' ? { kind: 'literal', text: item } : item);

export const sequence = (...items: Item[]): Grammar => ({ kind: 'sequence', items: items.map(toGrammar) });
export const either = (items: readonly Item[]): Grammar => ({ kind: 'either', items: items.map(toGrammar) });
export const optional = (item: Item): Grammar => ({ kind: 'optional', item: toGrammar(item) });
/** Any number of times, or none. */
export const repeated = (item: Item): Grammar => ({ kind: 'repeated', item: toGrammar(item) });
export const through = (end: string): Grammar => ({ kind: 'through', end });

export const ANY_OBJECT: Grammar = { kind: 'schema', source: '{"type": "object", "additionalProperties": true}' };

/** Starts the message of every error that is the grammar's fault. A message survives the trip between threads. */
export const GRAMMAR_REFUSAL = 'the output format cannot be enforced: ';

export const COMPILE_SECONDS = 20;

/** What limits one sample's tokens. The engine hands it to the factory in constraints.ts. */
export interface ConstraintDescription {
  /** Binds what follows the reasoning. */
  readonly grammar?: Grammar | undefined;
  readonly thinking: ThinkingState;
  /** Markers that end the reasoning and are themselves the start of the grammar's text. */
  readonly openers: readonly string[];
  /** Once the reasoning has `tokens` tokens, `closing` is forced. */
  readonly budget?: { readonly tokens: number; readonly closing: readonly number[] } | undefined;
}

/** For each grammar thread. */
export const CACHED_GRAMMARS = 64;
