// A compiled grammar cannot leave its thread, and only ending the thread stops a compilation. So matchers live on
// threads of their own, and one whose thread was ended for another's grammar is built again from its steps.
import { availableParallelism } from 'node:os';
import { Worker } from 'node:worker_threads';
import { UserError } from '../../errors.js';
import { packagePath } from '../../package-root.js';
import type { VocabularyData } from '../vocabulary.js';
import { CACHED_GRAMMARS, GRAMMAR_REFUSAL, type Grammar } from './grammar.js';
import type { Mask, Step } from './matchers.js';
import type { GrammarMessage, MatchCall, MatchResult } from './thread.js';

const MAX_THREADS: number = Math.min(8, Math.max(2, availableParallelism() >> 2));

class GrammarThread {
  private readonly worker: Worker;
  private readonly pending: ((result: MatchResult | undefined) => void)[] = [];
  private timer: NodeJS.Timeout | undefined;
  /** The grammars that it probably still has compiled, the oldest first. */
  readonly grammars = new Set<string>();
  readonly matchers = new Set<number>();
  ended = false;

  constructor(
    vocabulary: VocabularyData,
    private readonly seconds: number,
  ) {
    this.worker = new Worker(packagePath('dist/text/grammar/thread.js'), { workerData: vocabulary });
    this.worker.on('message', (result: MatchResult) => {
      this.pending.shift()?.(result);
      this.restartClock();
    });
    this.worker.on('error', (error: unknown) => this.end(`it broke the grammar engine (${String(error)})`));
    this.worker.unref();
  }

  /** `undefined` if the thread ended through no fault of this call. */
  call(call: MatchCall): Promise<MatchResult | undefined> {
    return new Promise((resolve) => {
      if (this.pending.push(resolve) === 1) this.restartClock();
      this.worker.postMessage(call satisfies GrammarMessage);
    });
  }

  adopt(id: number, grammar: string): void {
    this.matchers.add(id);
    this.grammars.delete(grammar);
    this.grammars.add(grammar);
    if (this.grammars.size > CACHED_GRAMMARS) this.grammars.delete(this.grammars.values().next().value as string);
  }

  release(id: number): void {
    if (this.matchers.delete(id)) this.worker.postMessage({ close: id } satisfies GrammarMessage);
  }

  private restartClock(): void {
    clearTimeout(this.timer);
    if (this.pending.length === 0) return;
    const late = (): void => this.end(`compiling it passes the limit of ${this.seconds} seconds`);
    this.timer = setTimeout(late, 1000 * this.seconds);
  }

  private end(reason: string): void {
    this.ended = true;
    clearTimeout(this.timer);
    void this.worker.terminate();
    this.pending.shift()?.({ refusal: GRAMMAR_REFUSAL + reason });
    for (const resolve of this.pending.splice(0)) resolve(undefined);
  }
}

export interface Matcher {
  /** The mask after these further steps. Rejects with a `UserError` if the grammar is at fault. */
  advance(steps: readonly Step[]): Promise<Mask>;
  /** Advances too, but gives the mask after each draft that may follow. It need not wait for `advance`. */
  lookAhead(steps: readonly Step[], drafts: readonly number[]): Promise<readonly Mask[]>;
  close(): void;
}

export class GrammarPool {
  private threads: GrammarThread[] = [];
  private nextId = 0;

  constructor(
    private readonly vocabulary: VocabularyData,
    private readonly seconds: number,
    private readonly maxThreads: number = MAX_THREADS,
  ) {}

  /** The grammar is compiled by the first `advance`. */
  matcher(grammar: Grammar): Matcher {
    const id = this.nextId++;
    const json = JSON.stringify(grammar);
    const history: Step[] = [];
    let thread: GrammarThread | undefined;
    let closed = false;
    const call = (steps: readonly Step[], drafts?: readonly number[]): Promise<MatchResult | undefined> => {
      if (thread && !thread.ended) return thread.call({ id, steps, drafts });
      thread = this.threadFor(json);
      thread.adopt(id, json);
      return thread.call({ id, grammar: json, steps: history, drafts });
    };
    const masksAfter = async (steps: readonly Step[], drafts?: readonly number[]): Promise<readonly Mask[]> => {
      history.push(...steps);
      while (!closed) {
        const result = await call(steps, drafts);
        if (result && 'refusal' in result) throw new UserError(result.refusal);
        if (result) return result.masks;
      }
      return [];
    };
    return {
      advance: async (steps) => (await masksAfter(steps))[0],
      lookAhead: masksAfter,
      close: () => {
        closed = true;
        thread?.release(id);
      },
    };
  }

  /** A new grammar goes where its compilation holds up the fewest matchers. */
  private threadFor(grammar: string): GrammarThread {
    this.threads = this.threads.filter(({ ended }) => !ended).sort((a, b) => a.matchers.size - b.matchers.size);
    const [quietest] = this.threads;
    const cached = this.threads.find(({ grammars }) => grammars.has(grammar));
    if (cached) return cached;
    if (quietest && (quietest.matchers.size === 0 || this.threads.length === this.maxThreads)) return quietest;
    const thread = new GrammarThread(this.vocabulary, this.seconds);
    this.threads.push(thread);
    return thread;
  }
}
