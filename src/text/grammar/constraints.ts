// The engine loads this on the scheduler's thread, as its constraint module.
import { Detokenizer } from '../detokenizer.js';
import { firstMatch, partialMatchStart } from '../search.js';
import { THINK_CLOSE, THINK_OPEN, type ThinkingState } from '../thinking.js';
import { Vocabulary, type VocabularyData } from '../vocabulary.js';
import { Compiler } from './compiler.js';
import type { ConstraintDescription } from './grammar.js';
import { hasBit, type Mask, setBit } from './mask.js';
import type { Step } from './matchers.js';
import { GrammarPool, type Matcher } from './pool.js';

export interface ConstraintSettings {
  readonly vocabulary: VocabularyData;
  readonly compileSeconds: number;
}

/** Lets a sample reason freely, within its budget, and then holds it to its grammar. */
export class SampleConstraint {
  private readonly detokenizer: Detokenizer;
  private thinking: ThinkingState;
  /** The end of the text so far that may be the start of a marker. */
  private tail = '';
  private reasoningTokens = 0;
  private mask: Mask;
  /** Drafts that the grammar allows, each with the mask after it. */
  private ahead: { readonly token: number; readonly mask: Mask }[] = [];
  /** Drafts that were accepted since the matcher last moved. */
  private readonly unsent: Step[] = [];

  constructor(
    private readonly description: ConstraintDescription,
    private readonly vocabulary: Vocabulary,
    private readonly thinkToken: number,
    private readonly matcher: Matcher | undefined,
  ) {
    this.detokenizer = new Detokenizer(vocabulary);
    this.thinking = description.thinking;
  }

  async advance(steps: readonly Step[]): Promise<void> {
    this.ahead = [];
    this.mask = await this.matcher?.advance([...this.unsent.splice(0), ...steps]);
  }

  lookAhead(drafts: readonly number[]): Promise<number> | undefined {
    if (this.thinking !== 'closed' || !this.mask) return undefined;
    return this.matcher?.lookAhead(this.unsent.splice(0), drafts).then((masks) => {
      this.ahead = masks.map((mask, at) => ({ token: drafts[at] as number, mask }));
      return masks.length;
    });
  }

  fillMask(mask: Int32Array, drafts: number = 0): boolean {
    if (this.thinking === 'open') return this.fillReasoningMask(mask);
    const allowed = drafts > 0 ? this.ahead[drafts - 1]?.mask : this.mask;
    if (!allowed) return false;
    mask.fill(0).set(allowed.subarray(0, mask.length));
    if (this.thinking === 'possible' && this.thinkToken >= 0) setBit(mask, this.thinkToken, true);
    return true;
  }

  accept(token: number): void | Promise<void> {
    if (this.thinking === 'open') return this.acceptReasoning(token);
    if (this.thinking === 'possible') this.thinking = this.stateAfterOpening(token);
    if (this.thinking !== 'closed' || !this.mask) return;
    if (this.ahead[0]?.token !== token) return this.advance([token]);
    this.mask = this.ahead.shift()?.mask;
    this.unsent.push(token);
  }

  dispose(): void {
    this.matcher?.close();
  }

  private fillReasoningMask(mask: Int32Array): boolean {
    const { budget } = this.description;
    const forced = budget?.closing[this.reasoningTokens - budget.tokens];
    if (forced !== undefined) {
      setBit(mask.fill(0), forced, true);
      return true;
    }
    const { endTokens } = this.vocabulary.data;
    if (endTokens.every((token) => !this.mask || hasBit(this.mask, token))) return false;
    // A turn that ended here would never give the answer that the grammar promises.
    mask.fill(-1);
    for (const token of endTokens) setBit(mask, token, false);
    return true;
  }

  private stateAfterOpening(token: number): ThinkingState {
    if (this.matcher) return token === this.thinkToken ? 'open' : 'closed';
    this.tail = (this.tail + this.detokenizer.push(token)).trimStart();
    if (this.tail.startsWith(THINK_OPEN)) return 'open';
    return THINK_OPEN.startsWith(this.tail) ? 'possible' : 'closed';
  }

  private acceptReasoning(token: number): void | Promise<void> {
    this.reasoningTokens++;
    const enders = [THINK_CLOSE, ...this.description.openers];
    const text = this.tail + this.detokenizer.push(token);
    const match = firstMatch(text, enders);
    this.tail = text.slice(partialMatchStart(text, enders));
    if (!match) return;
    this.thinking = 'closed';
    const written = [match.needle === THINK_CLOSE ? '' : match.needle, text.slice(match.end)].filter(Boolean);
    if (written.length > 0) return this.advance(written);
  }
}

export default function createFactory(
  settings: unknown,
): (description: unknown, signal: AbortSignal) => Promise<SampleConstraint> {
  const { vocabulary: data, compileSeconds } = settings as ConstraintSettings;
  const vocabulary = new Vocabulary(data);
  const thinkToken = data.tokens.indexOf(THINK_OPEN);
  const [compiler, pool] = [new Compiler(compileSeconds), new GrammarPool(data)];
  return async (given, signal) => {
    const description = given as ConstraintDescription;
    const compiled = description.grammar && (await compiler.compile(description.grammar, signal));
    signal.throwIfAborted();
    const constraint = new SampleConstraint(description, vocabulary, thinkToken, compiled && pool.matcher(compiled));
    const dispose = (): void => constraint.dispose();
    signal.addEventListener('abort', dispose);
    try {
      await constraint.advance([]);
      return constraint;
    } catch (error) {
      dispose();
      throw error;
    } finally {
      signal.removeEventListener('abort', dispose);
    }
  };
}
