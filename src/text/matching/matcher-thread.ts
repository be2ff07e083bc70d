import { Worker } from 'node:worker_threads';
import { LRUCache } from 'lru-cache';
import { messageOf, threadStartError } from '../../errors.js';
import { packagePath } from '../../package-root.js';
import { refusal } from '../grammar/grammar.js';
import type { VocabularyData } from '../vocabulary.js';
import { GRAMMAR_CACHE } from './matchers.js';
import type { GrammarMessage, MatchCall, MatchReply, MatchResult, ThreadSettings } from './thread.js';

export interface ThreadLimits {
  readonly memoryMebibytes: number;
  /** For one call. llguidance's own limits end nearly any call far sooner, but miss some intersections of patterns. */
  readonly seconds: number;
}

export interface ThreadListener {
  /** This grammar has held the thread for a while. */
  stuck(thread: MatcherThread, lark: string | undefined): void;
  idle(): void;
}

const TICK_MS = 50;
const STUCK_MS = 350;
const HEAP_MB = 512;

/** A thread of matchers, as the pool sees it. */
export class MatcherThread {
  private readonly worker: Worker;
  private readonly current = new Int32Array(new SharedArrayBuffer(4));
  private readonly ready = new Int32Array(new SharedArrayBuffer(4));
  private readonly pending = new Map<number, { readonly id: number; resolve(result?: MatchResult): void }>();
  private calls = 0;
  private timer: NodeJS.Timeout | undefined;
  /** The call that was being worked on at the last tick, and for how many ticks before. */
  private seen = { call: 0, ticks: 0 };
  /** The grammars that it probably still has compiled. */
  readonly grammars = new LRUCache<string, true>(GRAMMAR_CACHE);
  /** With their grammars. */
  readonly matchers = new Map<number, string>();
  ended = false;

  constructor(
    vocabulary: VocabularyData,
    private readonly limits: ThreadLimits,
    /** It is for grammars that would pause others. */
    public isSlow: boolean,
    private readonly listener: ThreadListener,
  ) {
    const { memoryMebibytes } = limits;
    this.worker = new Worker(packagePath('dist/text/matching/thread.js'), {
      workerData: { vocabulary, memoryMebibytes, current: this.current, ready: this.ready } satisfies ThreadSettings,
      resourceLimits: { maxOldGenerationSizeMb: HEAP_MB },
    });
    this.worker.on('message', ({ call, ...result }: MatchReply) => this.settle(call, result));
    this.worker.on('error', (error: unknown) => {
      if (!this.isReady) for (const call of this.pending.keys()) this.settle(call, { fault: threadStartError(error) });
      this.end(`it broke the grammar engine, or passes its limit of ${memoryMebibytes} MiB: ${messageOf(error)}`);
    });
    this.worker.unref();
  }

  get isReady(): boolean {
    return Atomics.load(this.ready, 0) === 1;
  }

  get isIdle(): boolean {
    return this.matchers.size === 0 && this.pending.size === 0;
  }

  /** `undefined` if the matcher lost its place here, through no fault of its own. */
  call(call: MatchCall): Promise<MatchResult | undefined> {
    return new Promise((resolve) => {
      this.calls = (this.calls % 0x7fffffff) + 1;
      this.pending.set(this.calls, { id: call.id, resolve });
      this.timer ??= setInterval(() => this.tick(), TICK_MS);
      this.worker.postMessage({ ...call, call: this.calls } satisfies GrammarMessage);
    });
  }

  open(id: number, lark: string): void {
    let grammar: string | number = lark;
    for (const [sibling, its] of this.matchers) {
      if (its !== lark) continue;
      grammar = sibling;
      break;
    }
    this.worker.postMessage({ open: id, grammar } satisfies GrammarMessage);
    this.matchers.set(id, lark);
    this.grammars.set(lark, true);
  }

  release(id: number): void {
    if (this.matchers.delete(id)) this.worker.postMessage({ close: id } satisfies GrammarMessage);
  }

  /** Makes it a thread for slow grammars, and sends away the matchers of every other grammar. */
  dedicate(lark: string | undefined): void {
    this.isSlow = true;
    for (const [id, its] of this.matchers) if (its !== lark) this.release(id);
    const current = Atomics.load(this.current, 0);
    for (const [call, { id }] of this.pending) if (call !== current && !this.matchers.has(id)) this.settle(call);
    this.grammars.clear();
    if (lark !== undefined) this.grammars.set(lark, true);
  }

  private settle(call: number, result?: MatchResult): void {
    this.pending.get(call)?.resolve(result);
    this.pending.delete(call);
    if (this.isIdle) this.listener.idle();
  }

  private tick(): void {
    const call = Atomics.load(this.current, 0);
    this.seen = { call, ticks: call !== 0 && call === this.seen.call ? this.seen.ticks + 1 : 0 };
    const [ms, { seconds }] = [this.seen.ticks * TICK_MS, this.limits];
    if (this.pending.size === 0) {
      clearInterval(this.timer);
      this.timer = undefined;
    } else if (ms >= 1000 * seconds) this.end(`a token passes the limit of ${seconds} seconds`);
    else if (ms >= STUCK_MS && this.matchers.size === 0) this.end('its request has been cancelled');
    else if (ms >= STUCK_MS) this.listener.stuck(this, this.matchers.get(this.pending.get(call)?.id ?? -1));
  }

  /** With a `reason`, the call being worked on fails. If there is none, all do, or they would be retried for ever. */
  end(reason?: string): void {
    this.ended = true;
    this.matchers.clear();
    void this.worker.terminate();
    const current = Atomics.load(this.current, 0);
    for (const call of this.pending.keys()) {
      const fails = reason !== undefined && (call === current || current === 0);
      this.settle(call, fails ? { refusal: refusal(reason).message } : undefined);
    }
  }
}
