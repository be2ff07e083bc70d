// Writes a Grammar as one text in xgrammar's EBNF. xgrammar converts the schemas and patterns, and they are joined here.
import type { Grammar } from './grammar.js';
import type { NativeGrammar, Xgrammar } from './xgrammar.js';

type Leaf = Extract<Grammar, { source: string }>;

/** A string, a character class, or a name: only names are caught, so that a rule's name in a string is left alone. */
const LEXEME = /"(?:[^"\\]|\\.)*"|\[(?:[^\]\\]|\\.)*\]|([A-Za-z_][\w.-]*)/gs;

function escapeCharacter(character: string): string {
  const code = character.codePointAt(0) as number;
  return code > 0xffff ? `\\U${code.toString(16).padStart(8, '0')}` : `\\u${code.toString(16).padStart(4, '0')}`;
}

const literal = (text: string): string => `"${text.replace(/[^ -~]|["\\]/gu, escapeCharacter)}"`;

function convert({ kind, source }: Leaf, { api }: Xgrammar): Promise<NativeGrammar> {
  // Free whitespace lets a model write blanks for ever, so JSON is spaced as Python spaces it, on one line.
  if (kind === 'schema') return api.Grammar.fromJSONSchema(source, false, -1);
  if (kind === 'ebnf') return api.Grammar.fromEBNF(source);
  if (kind === 'structuralTag') return api.Grammar.fromStructuralTag(source);
  // The converter misreads characters past ASCII unless they are escaped.
  const pattern = source.replace(/[^\0-~]/gu, escapeCharacter);
  return api.Grammar.fromStructuralTag(JSON.stringify({ type: 'structural_tag', format: { type: 'regex', pattern } }));
}

class Writer {
  readonly rules: string[] = [];
  /** By their JSON, the parts that have a rule, so that a schema shared by many tools is compiled once. */
  private readonly names = new Map<string, string>();

  constructor(private readonly xgrammar: Xgrammar) {}

  async expression(grammar: Grammar): Promise<string> {
    if (grammar.kind === 'literal') return literal(grammar.text);
    if ('item' in grammar) return `(${await this.expression(grammar.item)})${grammar.kind === 'optional' ? '?' : '*'}`;
    if (!('items' in grammar)) return this.rule(grammar);
    const items: string[] = [];
    for (const item of grammar.items) items.push(await this.expression(item));
    return `(${items.join(grammar.kind === 'either' ? ' | ' : ' ') || '""'})`;
  }

  private async rule(grammar: Leaf | Extract<Grammar, { end: string }>): Promise<string> {
    const key = JSON.stringify(grammar);
    const known = this.names.get(key);
    if (known) return known;
    const prefix = `part${this.names.size}_`;
    this.names.set(key, `${prefix}root`);
    if (grammar.kind === 'through') {
      const options = `stop_eos=false, stop_str=(${literal(grammar.end)}), loop_after_dispatch=false`;
      this.rules.push(`${prefix}root ::= TagDispatch(${options})`);
    } else {
      const native = await convert(grammar, this.xgrammar);
      const text = native.toString();
      native.dispose();
      const defined = new Set(text.match(/^[\w.-]+(?= ::=)/gm));
      this.rules.push(text.replace(LEXEME, (lexeme, name) => (defined.has(name) ? prefix + name : lexeme)));
    }
    return `${prefix}root`;
  }
}

/** Throws, and spoils the instance, if any part is not valid. */
export async function toEbnf(grammar: Grammar, xgrammar: Xgrammar): Promise<string> {
  const writer = new Writer(xgrammar);
  const ebnf = [`root ::= ${await writer.expression(grammar)}`, ...writer.rules].join('\n');
  (await xgrammar.api.Grammar.fromEBNF(ebnf)).dispose();
  return ebnf;
}
