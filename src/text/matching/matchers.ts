import { LRUCache } from 'lru-cache';
import { UserError } from '../../errors.js';
import { earlyFormOf } from '../grammar/early-form.js';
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

/** Text that fits in a JSON string, and that starts or ends no marker of a tool call and no code. */
const PLAIN = String.raw`[^"\\<>\x60\x00-\x1F\x7F]`;
/** Written as one character and a loop, the last is also found among alternatives, such as those after a backtick. */
const SLICES = ['[a-zA-Z ]{1,10}', `${PLAIN}{1,10}`, `${PLAIN}{1,30}`, `${PLAIN}${PLAIN}*`];

interface Compiled {
  readonly handle: Handle;
  readonly firstMask: Int32Array;
}

interface MatcherState {
  /** The grammar, or its early form while that has `bytesLeft` for another token. */
  lark: string;
  readonly exact: string;
  bytesLeft: number;
  readonly steps: Step[];
  /** The matcher, and how many of the steps it has taken. Absent until it is needed. */
  matcher?: { readonly handle: Handle; taken: number } | undefined;
}

/**
 * One thread's compiled grammars and the matchers on them. A matcher keeps each lexer state that a mask has
 * tried, which in a string of bounded length is several for every character. One that is built again has few.
 */
export class Matchers {
  private readonly llguidance: Llguidance;
  private readonly endTokens: readonly number[];
  private readonly longestToken: number;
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
  /** A state is dropped once its text has ended. */
  private readonly states = new Map<number, MatcherState>();

  constructor(
    private readonly vocabulary: Vocabulary,
    mebibytes?: number,
  ) {
    const { tokens, endTokens } = vocabulary.data;
    this.endTokens = endTokens;
    const isText = (id: number): boolean => vocabulary.isShown(id, TOOL_MARKERS) && !endTokens.includes(id);
    const spellings = tokens.map((_, id) => (isText(id) ? vocabulary.bytesOf(id) : new Uint8Array()));
    this.longestToken = spellings.reduce((most, { length }) => Math.max(most, length), 0);
    this.llguidance = new Llguidance(spellings, SLICES, mebibytes);
  }

  get memoryBytes(): number {
    return this.llguidance.memoryBytes;
  }

  open(id: number, lark: string): void {
    const early = earlyFormOf(lark) ?? { lark, bytes: Number.POSITIVE_INFINITY };
    this.states.set(id, { lark: early.lark, exact: lark, bytesLeft: early.bytes, steps: [] });
    this.makeRoom(id, []);
  }

  advance(id: number, steps: readonly Step[]): void {
    this.makeRoom(id, steps);
    for (const step of steps) {
      if (typeof step === 'number' && this.endTokens.includes(step)) this.close(id);
      const state = this.states.get(id);
      if (!state) return;
      state.steps.push(step);
      state.bytesLeft -= this.bytesOf(step);
    }
  }

  mask(id: number): Mask {
    const state = this.states.get(id);
    // So a sample that waits to start holds no copy of its grammar.
    if (state?.steps.length === 0) return this.compiled.memo(state.lark).firstMask.slice();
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
    this.makeRoom(id, drafts);
    return this.using(id, look) ?? [];
  }

  close(id: number): void {
    const state = this.states.get(id);
    if (state) this.free(state);
    this.states.delete(id);
  }

  /** Frees the memory of all matchers for new use. Each is built again when it is next needed. */
  shed(): void {
    for (const state of this.states.values()) this.free(state);
  }

  private bytesOf(step: Step): number {
    return typeof step === 'string' ? Buffer.byteLength(step) : this.vocabulary.bytesOf(step).length;
  }

  /** Leaves the early form if it would not hold for these steps and a mask after them. */
  private makeRoom(id: number, steps: readonly Step[]): void {
    const state = this.states.get(id);
    if (!state || steps.reduce<number>((sum, step) => sum + this.bytesOf(step), this.longestToken) <= state.bytesLeft)
      return;
    this.free(state);
    state.lark = state.exact;
    state.bytesLeft = Number.POSITIVE_INFINITY;
  }

  private free(state: MatcherState): void {
    if (state.matcher) this.llguidance.free(state.matcher.handle);
    state.matcher = undefined;
  }

  private using<T>(id: number, use: (handle: Handle) => T): T | undefined {
    const state = this.states.get(id);
    if (!state) return undefined;
    const isNew = !state.matcher;
    try {
      state.matcher ??= { handle: this.llguidance.clone(this.compiled.memo(state.lark).handle), taken: 0 };
      const { matcher } = state;
      for (const step of state.steps.slice(matcher.taken)) {
        if (typeof step === 'string') this.llguidance.consumeText(matcher.handle, step);
        else this.llguidance.consume(matcher.handle, step);
      }
      matcher.taken = state.steps.length;
      return use(matcher.handle);
    } catch (error) {
      if (isNew || !(error instanceof UserError && error.message.includes('too many states'))) throw error;
      this.free(state);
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
