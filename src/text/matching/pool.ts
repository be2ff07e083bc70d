// A compiled grammar cannot leave its thread, so matchers live on threads. One that has to leave its own, because
// of another grammar, is built again from its steps.
import { EventEmitter, once } from 'node:events';
import { LRUCache } from 'lru-cache';
import { usableCores } from '../../cgroup.js';
import { UserError } from '../../errors.js';
import type { Compilation } from '../grammar/compile.js';
import { COMPILE_SECONDS } from '../grammar/grammar.js';
import { MEMORY_MEBIBYTES } from '../grammar/llguidance.js';
import type { VocabularyData } from '../vocabulary.js';
import type { Mask } from './mask.js';
import { MatcherThread, type ThreadLimits } from './matcher-thread.js';
import { GRAMMAR_CACHE, type Step } from './matchers.js';

export interface PoolLimits extends ThreadLimits {
  /** Those that grammars share. There are as many again for slow ones. */
  readonly threads: number;
}

const LIMITS: PoolLimits = {
  threads: Math.min(8, Math.max(2, usableCores() >> 2)),
  memoryMebibytes: MEMORY_MEBIBYTES,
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
  /** The grammars that have lately held a thread which they could not keep. */
  private readonly provedSlow = new LRUCache<string, true>({ ...GRAMMAR_CACHE, ttl: 60_000 });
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
        if (opens) thread = this.threadFor(compiled, history.length > 0);
        if (!thread) {
          await once(this.events, 'change');
          continue;
        }
        if (opens) thread.open(id, compiled.lark);
        const call = { id, steps: history.slice(opens ? 0 : sent), drafts };
        sent = history.length;
        const result = await thread.call(call);
        if (result && 'refusal' in result) throw new UserError(result.refusal);
        if (result && 'fault' in result) throw result.fault;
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
  private liveThreads(isSlow: boolean): MatcherThread[] {
    this.threads = this.threads.filter(({ ended }) => !ended).sort((a, b) => a.matchers.size - b.matchers.size);
    return this.threads.filter((thread) => thread.isSlow === isSlow);
  }

  /** A slow grammar is read only where no matcher is, so it may have to wait. */
  private threadFor(compiled: Compilation, hasBegun: boolean): MatcherThread | undefined {
    const { lark } = compiled;
    const isSlow = compiled.isSlow || this.provedSlow.has(lark);
    const threads = this.liveThreads(isSlow);
    const hasRoom = threads.length < this.limits.threads;
    const cached = (isSlow ? threads : this.threads).find(({ grammars }) => grammars.has(lark));
    if (cached) return cached;
    // Setting up the vocabulary takes a new thread about a second, which a stream cannot wait for.
    const ready = hasBegun && !isSlow && threads.find(({ isReady }) => isReady);
    if (ready) return ready;
    const idle = threads.find(({ isIdle }) => isIdle);
    if (idle || hasRoom) return idle ?? this.start(isSlow);
    return isSlow ? undefined : threads[0];
  }

  /** Shared threads come two at a time, so that streams which must leave one find the other ready. */
  private start(isSlow: boolean): MatcherThread {
    const thread = new MatcherThread(this.vocabulary, this.limits, isSlow, { stuck: this.isolate, idle: this.wake });
    this.threads.push(thread);
    if (!isSlow) this.keepSpare();
    return thread;
  }

  private keepSpare(): void {
    if (this.liveThreads(false).length < Math.min(2, this.limits.threads)) this.start(false);
  }

  /** A grammar that turns out slow keeps its thread, and the others move. With no slow thread free, it waits. */
  private readonly isolate = (thread: MatcherThread, lark: string | undefined): void => {
    if (thread.isSlow) return;
    if (this.liveThreads(true).length < this.limits.threads) thread.dedicate(lark);
    else {
      if (lark !== undefined) this.provedSlow.set(lark, true);
      thread.end();
    }
    this.keepSpare();
  };
}
