// Writes a Grammar as one text in xgrammar's EBNF. xgrammar converts the schemas and patterns, and they are joined here.
import type { Grammar } from './grammar.js';
import { utf8Class } from './utf8-class.js';
import type { NativeGrammar, Xgrammar } from './xgrammar.js';

type Leaf = Extract<Grammar, { source: string }>;

/** A string, a character class, or a name. Strings are matched so that a rule's name in one is left alone. */
const LEXEME = /"(?:[^"\\]|\\.)*"|\[(?:[^\]\\]|\\.)*\]|[A-Za-z_][\w.-]*/gs;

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
  return api.Grammar.fromStructuralTag(
    JSON.stringify({ type: 'structural_tag', format: { type: 'regex', pattern: source } }),
  );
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
    const prefix = `part${this.names.size}_`;
    const name =
      this.names.get(key) ??
      (grammar.kind === 'through' ? this.addThrough(grammar.end, prefix) : await this.addLeaf(grammar, prefix));
    this.names.set(key, name);
    return name;
  }

  private addThrough(end: string, prefix: string): string {
    const options = `stop_eos=false, stop_str=(${literal(end)}), loop_after_dispatch=false`;
    this.rules.push(`${prefix}root ::= TagDispatch(${options})`);
    return `${prefix}root`;
  }

  private async addLeaf(leaf: Leaf, prefix: string): Promise<string> {
    const native = await convert(leaf, this.xgrammar);
    const text = native.toString();
    native.dispose();
    const defined = new Set(text.match(/^[\w.-]+(?= ::=)/gm));
    const rewrite = (lexeme: string): string =>
      lexeme.startsWith('[') ? utf8Class(lexeme) : defined.has(lexeme) ? prefix + lexeme : lexeme;
    this.rules.push(text.replace(LEXEME, rewrite));
    // A schema inside a structural tag takes the name "root", and the tag's own root is then the last of that stem.
    const root = leaf.kind === 'structuralTag' ? [...defined].findLast((name) => /^root(_\d+)?$/.test(name)) : 'root';
    return prefix + root;
  }
}

/** Throws, and spoils the instance, if any part is not valid. */
export async function toEbnf(grammar: Grammar, xgrammar: Xgrammar): Promise<string> {
  const writer = new Writer(xgrammar);
  const ebnf = [`root ::= ${await writer.expression(grammar)}`, ...writer.rules].join('\n');
  (await xgrammar.api.Grammar.fromEBNF(ebnf)).dispose();
  return ebnf;
}
