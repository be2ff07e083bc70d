import type { CompiledGrammar } from '@mlc-ai/web-xgrammar';
import { UserError } from '../../errors.js';
import { toByteLevel } from '../byte-level.js';
import { markersOf, TOOL_FORMATS } from '../parsers/formats.js';
import type { Vocabulary } from '../vocabulary.js';
import { toEbnf } from './ebnf.js';
import { CACHED_GRAMMARS, GRAMMAR_REFUSAL } from './grammar.js';
import { type GrammarCompiler, type GrammarMatcher, loadXgrammar, type Xgrammar } from './xgrammar.js';

/** A token that the mask allowed, or text that was written before the grammar bound. */
export type Step = number | string;

/** The allowed tokens, a bit each; absent once the grammar has ended. */
export type Mask = Int32Array | undefined;

async function createCompiler({ api }: Xgrammar, vocabulary: Vocabulary): Promise<GrammarCompiler> {
  const markers = Object.values(TOOL_FORMATS).flatMap(markersOf);
  const { tokens, endTokens } = vocabulary.data;
  // xgrammar never allows a token with no text, which keeps hidden and padding tokens out.
  const spellings = tokens.map((_, id) => (vocabulary.isShown(id, markers) ? toByteLevel(vocabulary.bytesOf(id)) : ''));
  const info = await api.TokenizerInfo.createTokenizerInfo(spellings, 'byte_level', false, tokens.length, [
    ...endTokens,
  ]);
  return api.GrammarCompiler.createGrammarCompiler(info, false);
}

/** One thread's compiled grammars and the matchers that walk them. Calls must not overlap. */
export class Matchers {
  private readonly xgrammar: Xgrammar = loadXgrammar();
  /** Grammars are first read by an instance of their own, which a bad one may spoil at little cost. */
  private reader: Xgrammar | undefined;
  private compiler: GrammarCompiler | undefined;
  /** By the grammar's JSON, least recently used first. */
  private readonly compiled = new Map<string, CompiledGrammar>();
  private readonly matchers = new Map<number, GrammarMatcher>();

  constructor(private readonly vocabulary: Vocabulary) {}

  async open(id: number, grammar: string): Promise<void> {
    const compiled = this.compiled.get(grammar) ?? (await this.compile(grammar));
    this.compiled.delete(grammar);
    this.compiled.set(grammar, compiled);
    for (const [key, oldest] of this.compiled) {
      if (this.compiled.size <= CACHED_GRAMMARS) break;
      // Its matchers hold references of their own.
      oldest.dispose();
      this.compiled.delete(key);
    }
    this.matchers.set(id, await this.xgrammar.api.GrammarMatcher.createGrammarMatcher(compiled));
  }

  async advance(id: number, steps: readonly Step[]): Promise<Mask> {
    const matcher = this.matchers.get(id) as GrammarMatcher;
    for (const step of steps) {
      if (typeof step === 'string') matcher._acceptString(step);
      else if (!matcher.acceptToken(step)) throw new UserError(`${GRAMMAR_REFUSAL}the token ${step} does not fit it`);
    }
    return matcher.isTerminated() ? undefined : matcher.getNextTokenBitmask();
  }

  /** The mask after each draft, up to the first that is forbidden or would end the text. The matcher does not move. */
  async lookAhead(id: number, present: Mask, drafts: readonly number[]): Promise<Int32Array[]> {
    const matcher = this.matchers.get(id) as GrammarMatcher;
    const masks: Int32Array[] = [];
    let mask = present;
    for (const token of drafts) {
      const allowed = (((mask?.[token >> 5] ?? 0) >> token) & 1) === 1;
      if (!allowed || this.vocabulary.data.endTokens.includes(token)) break;
      mask = (await this.advance(id, [token])) as Int32Array;
      masks.push(mask);
    }
    if (masks.length > 0) matcher.rollBack(masks.length);
    return masks;
  }

  close(id: number): void {
    this.matchers.get(id)?.dispose();
    this.matchers.delete(id);
  }

  private async compile(grammar: string): Promise<CompiledGrammar> {
    const reader = this.reader ?? loadXgrammar();
    this.reader = undefined;
    const ebnf = await toEbnf(JSON.parse(grammar), reader).catch(() => {
      throw new UserError(GRAMMAR_REFUSAL + (reader.reason() ?? 'it is not a valid schema, pattern or grammar'));
    });
    this.reader = reader;
    this.compiler ??= await createCompiler(this.xgrammar, this.vocabulary);
    const parsed = await this.xgrammar.api.Grammar.fromEBNF(ebnf);
    const compiled = await this.compiler.compileGrammar(parsed);
    parsed.dispose();
    return compiled;
  }
}
