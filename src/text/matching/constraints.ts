// The engine loads this on the scheduler's thread, as its constraint module.
import { Detokenizer } from '../detokenizer.js';
import { Compiler } from '../grammar/compiler.js';
import type { Grammar } from '../grammar/grammar.js';
import { ReplyParser } from '../parsers/reply-parser.js';
import type { ReplyShape } from '../parsers/shape.js';
import { THINK_OPEN } from '../thinking.js';
import { Vocabulary, type VocabularyData } from '../vocabulary.js';
import { hasBit, type Mask, setBit } from './mask.js';
import type { Step } from './matchers.js';
import { GrammarPool, type Matcher } from './pool.js';

export interface ConstraintSettings {
  readonly vocabulary: VocabularyData;
  readonly compileSeconds: number;
}

/** What limits one sample's tokens. The engine hands it to the factory below. */
export interface ConstraintDescription {
  /** Binds what follows the reasoning. */
  readonly grammar?: Grammar | undefined;
  readonly shape: ReplyShape;
  /** The tokens that are forced once the reasoning has spent the shape's budget. */
  readonly closing?: readonly number[] | undefined;
}

/** Lets a sample reason freely, within its budget, and then constrains it to its grammar. */
export class SampleConstraint {
  private readonly detokenizer: Detokenizer;
  /** It reads the reasoning as the reply's own parser will. Absent once the answer has begun. */
  private parser: ReplyParser | undefined;
  /** How many of the closing tokens have been written. */
  private forced = 0;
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
    if (description.shape.thinking !== 'closed') this.parser = new ReplyParser(description.shape);
  }

  get freeTokens(): number {
    return this.matcher ? 0 : this.budgetLeft;
  }

  private get budgetLeft(): number {
    const { budget = Number.POSITIVE_INFINITY } = this.description.shape;
    return this.parser ? budget - this.parser.reasoning.tokens : Number.POSITIVE_INFINITY;
  }

  async advance(steps: readonly Step[]): Promise<void> {
    this.ahead = [];
    this.mask = await this.matcher?.advance([...this.unsent.splice(0), ...steps]);
  }

  lookAhead(drafts: readonly number[]): Promise<number> | undefined {
    if (this.parser || !this.mask) return undefined;
    return this.matcher?.lookAhead(this.unsent.splice(0), drafts).then((masks) => {
      this.ahead = masks.map((mask, at) => ({ token: drafts[at] as number, mask }));
      return masks.length;
    });
  }

  fillMask(mask: Int32Array, drafts: number = 0): boolean {
    if (this.parser?.reasoning.isOpen) return this.fillReasoningMask(mask);
    const allowed = drafts > 0 ? this.ahead[drafts - 1]?.mask : this.mask;
    if (!allowed) return false;
    mask.fill(0).set(allowed.subarray(0, mask.length));
    if (this.parser && this.thinkToken >= 0) setBit(mask, this.thinkToken, true);
    return true;
  }

  accept(token: number): void | Promise<void> {
    // Under a grammar, any other first token is the answer's.
    if (this.matcher && !this.parser?.reasoning.isOpen && token !== this.thinkToken) this.parser = undefined;
    if (this.parser) return this.acceptReasoning(token, this.parser);
    if (!this.mask) return;
    if (this.ahead[0]?.token !== token) return this.advance([token]);
    this.mask = this.ahead.shift()?.mask;
    this.unsent.push(token);
  }

  dispose(): void {
    this.matcher?.close();
  }

  private forcedToken(): number | undefined {
    const { isOpen, mayHaveEnded } = this.parser?.reasoning ?? {};
    return isOpen && !mayHaveEnded && this.budgetLeft <= 0 ? this.description.closing?.[this.forced] : undefined;
  }

  private fillReasoningMask(mask: Int32Array): boolean {
    const forced = this.forcedToken();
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

  private acceptReasoning(token: number, parser: ReplyParser): void | Promise<void> {
    if (this.forcedToken() !== undefined) this.forced++;
    parser.push(this.vocabulary.isShown(token, parser.markers) ? this.detokenizer.push(token) : '');
    const answer = parser.answer ?? (this.forced === this.description.closing?.length ? '' : undefined);
    if (answer === undefined) return;
    this.parser = undefined;
    // A character at a time, so that one which the grammar lacks, such as a blank, does not keep the others from it.
    if (answer !== '' && this.matcher) return this.advance([...answer]);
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
