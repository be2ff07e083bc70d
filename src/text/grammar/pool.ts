// A compiled grammar cannot leave its thread, so matchers live on threads. One whose thread was ended for another's
// fault is built again from its steps.
import { EventEmitter, once } from 'node:events';
import { availableParallelism } from 'node:os';
import { Worker } from 'node:worker_threads';
import { LRUCache } from 'lru-cache';
import { messageOf, UserError } from '../../errors.js';
import { packagePath } from '../../package-root.js';
import type { VocabularyData } from '../vocabulary.js';
import { refusal } from './grammar.js';
import type { Mask } from './mask.js';
import { GRAMMAR_CACHE, type Step } from './matchers.js';
import type { GrammarMessage, MatchCall, MatchReply, MatchResult, ThreadSettings } from './thread.js';

export interface PoolLimits {
  /** For small grammars, and as many again for large ones. */
  readonly threads: number;
  /** llguidance reads Lark in time that follows its length. Reading a longer one would pause its thread's matchers. */
  readonly smallCharacters: number;
  readonly memoryMebibytes: number;
  /** For one call. llguidance's own limits end nearly any call far sooner. */
  readonly seconds: number;
}

const LIMITS: PoolLimits = {
  threads: Math.min(8, Math.max(2, availableParallelism() >> 2)),
  smallCharacters: 1 << 16,
  memoryMebibytes: 384,
  seconds: 20,
};

class GrammarThread {
  private readonly worker: Worker;
  private readonly current = new Int32Array(new SharedArrayBuffer(4));
  private readonly pending = new Map<number, (result: MatchResult | undefined) => void>();
  private calls = 0;
  private timer: NodeJS.Timeout | undefined;
  /** The grammars that it probably still has compiled. */
  readonly grammars = new LRUCache<string, true>(GRAMMAR_CACHE);
  readonly matchers = new Set<number>();
  ended = false;

  constructor(
    vocabulary: VocabularyData,
    private readonly limits: PoolLimits,
  ) {
    const workerData: ThreadSettings = { vocabulary, memoryMebibytes: limits.memoryMebibytes, current: this.current };
    this.worker = new Worker(packagePath('dist/text/grammar/thread.js'), { workerData });
    this.worker.on('message', ({ call, ...result }: MatchReply) => {
      this.pending.get(call)?.(result);
      this.pending.delete(call);
      this.restartClock();
    });
    this.worker.on('error', (error: unknown) => this.end(`it broke the grammar engine: ${messageOf(error)}`));
    this.worker.unref();
  }

  get isBusy(): boolean {
    return this.pending.size > 0;
  }

  /** `undefined` if the thread ended through no fault of this call. */
  call(call: MatchCall): Promise<MatchResult | undefined> {
    return new Promise((resolve) => {
      this.calls = (this.calls % 0x7fffffff) + 1;
      if (this.pending.set(this.calls, resolve).size === 1) this.restartClock();
      this.worker.postMessage({ ...call, call: this.calls } satisfies GrammarMessage);
    });
  }

  adopt(id: number, lark: string): void {
    this.matchers.add(id);
    this.grammars.set(lark, true);
  }

  release(id: number): void {
    if (this.matchers.delete(id)) this.worker.postMessage({ close: id } satisfies GrammarMessage);
  }

  /** The call being worked on fails. If the thread could not start, all do, or they would be tried for ever. */
  end(reason: string): void {
    this.ended = true;
    clearTimeout(this.timer);
    void this.worker.terminate();
    const culprit = Atomics.load(this.current, 0);
    for (const [call, resolve] of this.pending) {
      resolve(call === culprit || culprit === 0 ? { refusal: refusal(reason).message } : undefined);
    }
    this.pending.clear();
  }

  private restartClock(): void {
    clearTimeout(this.timer);
    if (!this.isBusy) return;
    const { seconds } = this.limits;
    this.timer = setTimeout(() => this.end(`a token passes the limit of ${seconds} seconds`), 1000 * seconds);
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
  private readonly limits: PoolLimits;
  private readonly threads: Record<'small' | 'large', GrammarThread[]> = { small: [], large: [] };
  /** Tells of each matcher that closes, which may have freed a thread. */
  private readonly events = new EventEmitter().setMaxListeners(0);
  private nextId = 0;

  constructor(
    private readonly vocabulary: VocabularyData,
    limits: Partial<PoolLimits> = {},
  ) {
    this.limits = { ...LIMITS, ...limits };
  }

  /** The grammar is compiled by the first `advance`. */
  matcher(lark: string): Matcher {
    const id = this.nextId++;
    const isLarge = lark.length > this.limits.smallCharacters;
    const history: Step[] = [];
    let thread: GrammarThread | undefined;
    /** How much of the history the thread has been sent. */
    let sent = 0;
    let closed = false;
    const masksAfter = async (steps: readonly Step[], drafts?: readonly number[]): Promise<readonly Mask[]> => {
      history.push(...steps);
      while (!closed) {
        const opens = !thread || thread.ended;
        if (opens) {
          thread = this.threadFor(lark, isLarge);
          thread?.adopt(id, lark);
          sent = 0;
        }
        const call = { id, lark: opens ? lark : undefined, steps: history.slice(sent), drafts };
        sent = history.length;
        const result = thread ? await thread.call(call) : void (await once(this.events, 'close'));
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
        // Nobody waits for the compilation any more.
        if (isLarge && thread?.isBusy && thread.matchers.size === 0 && history.length === 0)
          thread.end('it was cancelled');
        this.events.emit('close');
      },
    };
  }

  /** A new grammar goes where the fewest matchers are. A large one is compiled only where none is, so it may wait. */
  private threadFor(lark: string, isLarge: boolean): GrammarThread | undefined {
    const kind = isLarge ? 'large' : 'small';
    const threads = this.threads[kind].filter(({ ended }) => !ended).sort((a, b) => a.matchers.size - b.matchers.size);
    this.threads[kind] = threads;
    const ready =
      threads.find(({ grammars }) => grammars.has(lark)) ?? threads.find(({ matchers }) => matchers.size === 0);
    if (ready || threads.length === this.limits.threads) return ready ?? (isLarge ? undefined : threads[0]);
    threads.push(new GrammarThread(this.vocabulary, this.limits));
    return threads.at(-1);
  }
}
