// A compiled grammar cannot leave its thread, so matchers live on threads. One that has to leave its own, for
// another's fault, is built again from its steps.
import { EventEmitter, once } from 'node:events';
import { usableCores } from '../../cgroup.js';
import { UserError } from '../../errors.js';
import type { VocabularyData } from '../vocabulary.js';
import type { Compilation } from './compile.js';
import { COMPILE_SECONDS } from './grammar.js';
import type { Mask } from './mask.js';
import { MatcherThread, type ThreadLimits } from './matcher-thread.js';
import type { Step } from './matchers.js';

export interface PoolLimits extends ThreadLimits {
  /** Those that grammars share. There are as many again for slow ones. */
  readonly threads: number;
}

const LIMITS: PoolLimits = {
  threads: Math.min(8, Math.max(2, usableCores() >> 2)),
  memoryMebibytes: 512,
  seconds: COMPILE_SECONDS,
};

export interface Matcher {
  /** The mask after these further steps. Rejects with a `UserError` if the grammar is at fault. */
  advance(steps: readonly Step[]): Promise<Mask>;
  /** Advances too, but gives the mask after each draft that may follow. It need not wait for `advance`. */
  lookAhead(steps: readonly Step[], drafts: readonly number[]): Promise<readonly Mask[]>;
  close(): void;
}

export class GrammarPool {
  private readonly limits: PoolLimits;
  private threads: MatcherThread[] = [];
  /** Tells of whatever may have made room for a slow grammar. */
  private readonly events = new EventEmitter().setMaxListeners(0);
  private nextId = 0;

  constructor(
    private readonly vocabulary: VocabularyData,
    limits: Partial<PoolLimits> = {},
  ) {
    this.limits = { ...LIMITS, ...limits };
  }

  /** llguidance reads the grammar at the first `advance`. */
  matcher(compiled: Compilation): Matcher {
    const id = this.nextId++;
    const history: Step[] = [];
    let thread: MatcherThread | undefined;
    /** How much of the history the thread has been sent. */
    let sent = 0;
    let closed = false;
    const masksAfter = async (steps: readonly Step[], drafts?: readonly number[]): Promise<readonly Mask[]> => {
      history.push(...steps);
      while (!closed) {
        const opens = !thread?.matchers.has(id);
        if (opens) thread = this.threadFor(compiled);
        if (!thread) {
          await once(this.events, 'change');
          continue;
        }
        if (opens) thread.adopt(id, compiled.lark);
        const call = { id, lark: opens ? compiled.lark : undefined, steps: history.slice(opens ? 0 : sent), drafts };
        sent = history.length;
        const result = await thread.call(call);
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
        this.wake();
      },
    };
  }

  private readonly wake = (): void => void this.events.emit('change');

  /** Those with the fewest matchers first. */
  private living(isSlow: boolean): MatcherThread[] {
    this.threads = this.threads.filter(({ ended }) => !ended).sort((a, b) => a.matchers.size - b.matchers.size);
    return this.threads.filter((thread) => thread.isSlow === isSlow);
  }

  /** A slow grammar is read only where no matcher is, so it may have to wait. */
  private threadFor({ lark, isSlow }: Compilation): MatcherThread | undefined {
    const threads = this.living(isSlow);
    const hasRoom = threads.length < this.limits.threads;
    const cached = this.threads.find(({ grammars }) => grammars.has(lark));
    if (cached) return cached;
    // Setting up the vocabulary takes a new thread about a second, so an idle one of the other kind comes first.
    const idle = [...threads, ...(hasRoom ? this.threads : [])].find(({ isIdle }) => isIdle);
    if (idle && idle.isSlow !== isSlow) idle.dedicate(isSlow, lark);
    if (idle || !hasRoom) return idle ?? (isSlow ? undefined : threads[0]);
    const thread = new MatcherThread(this.vocabulary, this.limits, isSlow, { stuck: this.isolate, idle: this.wake });
    this.threads.push(thread);
    return thread;
  }

  /** A grammar that turns out slow keeps its thread, and the others move. */
  private readonly isolate = (thread: MatcherThread, lark: string | undefined): void => {
    if (!thread.isSlow && this.living(true).length < this.limits.threads) thread.dedicate(true, lark);
  };
}
