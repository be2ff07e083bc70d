import { LRUCache } from 'lru-cache';
import { TOOL_MARKERS } from '../parsers/formats.js';
import type { Vocabulary } from '../vocabulary.js';
import { type Handle, Llguidance } from './llguidance.js';
import { hasBit, type Mask, setBit } from './mask.js';

/** A token that the mask allowed, or text that was written before the grammar bound. */
export type Step = number | string;

/** What a thread keeps compiled, and the pool takes it to keep. */
export const GRAMMAR_CACHE = {
  max: 64,
  maxSize: 4 << 20,
  sizeCalculation: (_: unknown, lark: string): number => lark.length,
} as const;

/** Text that fits in a JSON string, and that starts no marker of a tool call. */
const PLAIN = String.raw`[^"\\<\x00-\x1F\x7F]`;
const SLICES = [`${PLAIN}{1,10}`, `${PLAIN}{1,30}`, `${PLAIN}+`];

/** One thread's compiled grammars and the matchers that walk them. */
export class Matchers {
  private readonly llguidance: Llguidance;
  private readonly endTokens: readonly number[];
  private readonly compiled = new LRUCache<string, Handle>({
    ...GRAMMAR_CACHE,
    dispose: (handle) => this.llguidance.free(handle),
  });
  /** A matcher is dropped once its text has ended. */
  private readonly matchers = new Map<number, Handle>();

  constructor(vocabulary: Vocabulary) {
    const { tokens, endTokens } = vocabulary.data;
    this.endTokens = endTokens;
    const isText = (id: number): boolean => vocabulary.isShown(id, TOOL_MARKERS) && !endTokens.includes(id);
    this.llguidance = new Llguidance(
      tokens.map((_, id) => (isText(id) ? vocabulary.bytesOf(id) : new Uint8Array())),
      SLICES,
    );
  }

  get memoryBytes(): number {
    return this.llguidance.memoryBytes;
  }

  open(id: number, lark: string): void {
    const compiled = this.compiled.get(lark) ?? this.llguidance.compile(lark);
    this.matchers.set(id, this.llguidance.clone(compiled));
    this.compiled.set(lark, compiled);
    if (!this.compiled.has(lark)) this.llguidance.free(compiled);
  }

  advance(id: number, steps: readonly Step[]): void {
    for (const step of steps) {
      const matcher = this.matchers.get(id);
      if (matcher === undefined) return;
      if (typeof step === 'string') this.llguidance.consumeText(matcher, step);
      else if (this.endTokens.includes(step)) this.close(id);
      else this.llguidance.consume(matcher, step);
    }
  }

  mask(id: number): Mask {
    const matcher = this.matchers.get(id);
    if (matcher === undefined) return undefined;
    const mask = this.llguidance.mask(matcher);
    // llguidance has one end token, and a model may have several.
    const mayEnd = hasBit(mask, this.llguidance.endToken);
    setBit(mask, this.llguidance.endToken, false);
    for (const token of this.endTokens) setBit(mask, token, mayEnd);
    return mask;
  }

  /** The mask after each draft, up to the first that is forbidden or would end the text. The matcher does not move. */
  lookAhead(id: number, drafts: readonly number[]): Mask[] {
    const matcher = this.matchers.get(id);
    const masks: Mask[] = [];
    if (matcher === undefined) return masks;
    for (const token of drafts) {
      if (this.endTokens.includes(token) || !hasBit((masks.at(-1) ?? this.mask(id)) as Int32Array, token)) break;
      this.llguidance.consume(matcher, token);
      masks.push(this.mask(id));
    }
    this.llguidance.rollBack(matcher, masks.length);
    return masks;
  }

  close(id: number): void {
    const matcher = this.matchers.get(id);
    if (matcher !== undefined) this.llguidance.free(matcher);
    this.matchers.delete(id);
  }
}
