import { LRUCache } from 'lru-cache';
import { UserError } from '../../errors.js';
import { type Handle, Llguidance } from '../grammar/llguidance.js';
import { TOOL_MARKERS } from '../parsers/formats.js';
import type { Vocabulary } from '../vocabulary.js';
import { hasBit, type Mask, setBit } from './mask.js';

/** A token that the mask allowed, or text that was written before the grammar bound. */
export type Step = number | string;

const CACHED_CHARACTERS: number = 4 << 20;

/** What a thread keeps compiled, and the pool takes it to keep. */
export const GRAMMAR_CACHE = {
  max: 64,
  maxSize: CACHED_CHARACTERS,
  // Even the largest is kept, or each sample would compile it again.
  sizeCalculation: (_: unknown, lark: string): number => Math.min(CACHED_CHARACTERS, lark.length),
} as const;

/** Text that fits in a JSON string, and that starts no marker of a tool call and no code. */
const PLAIN = String.raw`[^"\\<\x60\x00-\x1F\x7F]`;
const SLICES = [`${PLAIN}{1,10}`, `${PLAIN}{1,30}`, `${PLAIN}+`];

interface Compiled {
  readonly handle: Handle;
  readonly firstMask: Int32Array;
}

interface Walk {
  readonly lark: string;
  readonly steps: Step[];
  /** The matcher, and how many of the steps it has taken. Absent until it is needed. */
  matcher?: { readonly handle: Handle; taken: number } | undefined;
}

/**
 * One thread's compiled grammars and the matchers that walk them. A matcher keeps each lexer state that a mask has
 * tried, which in a string of bounded length is several for every character. One that is built again has few.
 */
export class Matchers {
  private readonly llguidance: Llguidance;
  private readonly endTokens: readonly number[];
  private readonly compiled = new LRUCache<string, Compiled>({
    ...GRAMMAR_CACHE,
    dispose: ({ handle }) => this.llguidance.free(handle),
    memoMethod: (lark) => {
      const handle = this.llguidance.compile(lark);
      try {
        return { handle, firstMask: this.maskOf(handle) };
      } catch (error) {
        if (error instanceof UserError) this.llguidance.free(handle);
        throw error;
      }
    },
  });
  /** A walk is dropped once its text has ended. */
  private readonly walks = new Map<number, Walk>();

  constructor(vocabulary: Vocabulary, mebibytes?: number) {
    const { tokens, endTokens } = vocabulary.data;
    this.endTokens = endTokens;
    const isText = (id: number): boolean => vocabulary.isShown(id, TOOL_MARKERS) && !endTokens.includes(id);
    this.llguidance = new Llguidance(
      tokens.map((_, id) => (isText(id) ? vocabulary.bytesOf(id) : new Uint8Array())),
      SLICES,
      mebibytes,
    );
  }

  get memoryBytes(): number {
    return this.llguidance.memoryBytes;
  }

  open(id: number, lark: string): void {
    this.walks.set(id, { lark, steps: [] });
  }

  advance(id: number, steps: readonly Step[]): void {
    for (const step of steps) {
      if (typeof step === 'number' && this.endTokens.includes(step)) this.close(id);
      this.walks.get(id)?.steps.push(step);
    }
  }

  mask(id: number): Mask {
    const walk = this.walks.get(id);
    // So a sample that waits to start holds no copy of its grammar.
    if (walk?.steps.length === 0) return this.compiled.memo(walk.lark).firstMask.slice();
    return this.using(id, (handle) => this.maskOf(handle));
  }

  /** The mask after each draft, up to the first that is forbidden or would end the text. The matcher does not move. */
  lookAhead(id: number, drafts: readonly number[]): Mask[] {
    const look = (handle: Handle): Mask[] => {
      const masks: Mask[] = [];
      for (const token of drafts) {
        if (this.endTokens.includes(token) || !hasBit(masks.at(-1) ?? this.maskOf(handle), token)) break;
        this.llguidance.consume(handle, token);
        masks.push(this.maskOf(handle));
      }
      this.llguidance.rollBack(handle, masks.length);
      return masks;
    };
    return this.using(id, look) ?? [];
  }

  close(id: number): void {
    const walk = this.walks.get(id);
    if (walk) this.free(walk);
    this.walks.delete(id);
  }

  /** Frees the memory of all matchers for new use. Each is built again when it is next needed. */
  shed(): void {
    for (const walk of this.walks.values()) this.free(walk);
  }

  private free(walk: Walk): void {
    if (walk.matcher) this.llguidance.free(walk.matcher.handle);
    walk.matcher = undefined;
  }

  private using<T>(id: number, use: (handle: Handle) => T): T | undefined {
    const walk = this.walks.get(id);
    if (!walk) return undefined;
    const isNew = !walk.matcher;
    try {
      walk.matcher ??= { handle: this.llguidance.clone(this.compiled.memo(walk.lark).handle), taken: 0 };
      const { matcher } = walk;
      for (const step of walk.steps.slice(matcher.taken)) {
        if (typeof step === 'string') this.llguidance.consumeText(matcher.handle, step);
        else this.llguidance.consume(matcher.handle, step);
      }
      matcher.taken = walk.steps.length;
      return use(matcher.handle);
    } catch (error) {
      if (isNew || !(error instanceof UserError && error.message.includes('too many states'))) throw error;
      this.free(walk);
      return this.using(id, use);
    }
  }

  private maskOf(handle: Handle): Int32Array {
    const mask = this.llguidance.mask(handle);
    // llguidance has one end token, and a model may have several.
    const mayEnd = hasBit(mask, this.llguidance.endToken);
    setBit(mask, this.llguidance.endToken, false);
    for (const token of this.endTokens) setBit(mask, token, mayEnd);
    return mask;
  }
}
