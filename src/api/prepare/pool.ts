import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import { usableCores } from '../../cgroup.js';
import { threadStartError } from '../../errors.js';
import { packagePath } from '../../package-root.js';
import type { Endpoint } from '../endpoint.js';
import { ApiError, badRequest } from '../errors.js';
import type { ModelSizes } from '../text-context.js';
import type { Preparer } from './preparer.js';
import type { PrepareResult, PrepareTask } from './thread.js';

/** A body up to this size costs the event loop a few milliseconds at most. */
const INLINE_BYTES: number = 8 << 10;
/** Bodies past this size are prepared one at a time, so that ordinary ones do not queue behind them. */
const HUGE_BYTES: number = 2 << 20;
/** Smaller bodies overtake a body if they arrive within this long for each of its bytes. */
const DELAY_MS_PER_BYTE = 0.005;
const THREAD_HEAP_MB = 384;
const MAX_THREADS: number = Math.min(4, Math.max(2, usableCores() >> 2));

interface Waiter {
  readonly huge: boolean;
  readonly dueAt: number;
  start(): void;
}

/** Prepares small requests at once, and the others on threads, where they cannot stall anyone's stream. */
export class PreparePool {
  private readonly threads = new Set<Worker>();
  private readonly idle: Worker[] = [];
  private readonly waiting = new Set<Waiter>();
  private busy = 0;
  private isBusyWithHuge = false;

  constructor(private readonly local: Preparer) {}

  /** Starts a thread ahead of need: building its tokenizer takes seconds for a large vocabulary. */
  warm(): void {
    if (this.threads.size === 0) this.idle.push(this.spawn());
  }

  /** Empties `bytes`, which is resizable. */
  async prepare(endpoint: Endpoint, bytes: ArrayBuffer, sizes: ModelSizes, signal: AbortSignal): Promise<unknown> {
    // A client's own template may be slow however short it is.
    const inline = bytes.byteLength <= INLINE_BYTES && !this.local.source.settings.trustRequestChatTemplate;
    if (inline) return this.local.prepare(endpoint, bytes, sizes);
    const huge = bytes.byteLength > HUGE_BYTES;
    signal.throwIfAborted();
    await new Promise<void>((start, reject) => {
      const waiter = { huge, dueAt: performance.now() + DELAY_MS_PER_BYTE * bytes.byteLength, start };
      signal.addEventListener('abort', () => {
        if (!this.waiting.delete(waiter)) return;
        bytes.resize(0);
        reject(signal.reason);
      });
      this.waiting.add(waiter);
      this.admit();
    });
    try {
      const result = await this.perform({ path: endpoint.path, bytes, sizes });
      if ('failure' in result) throw new ApiError(result.failure);
      return result.plan;
    } finally {
      this.busy--;
      if (huge) this.isBusyWithHuge = false;
      this.admit();
    }
  }

  async close(): Promise<void> {
    await Promise.all([...this.threads].map((thread) => thread.terminate()));
  }

  private admit(): void {
    if (this.busy === MAX_THREADS) return;
    let next: Waiter | undefined;
    for (const waiter of this.waiting)
      if (!(waiter.huge && this.isBusyWithHuge) && !(next && next.dueAt <= waiter.dueAt)) next = waiter;
    if (!next) return;
    this.waiting.delete(next);
    this.busy++;
    this.isBusyWithHuge ||= next.huge;
    next.start();
  }

  private async perform(task: PrepareTask): Promise<PrepareResult> {
    let thread = this.idle.pop();
    if (!thread || !this.threads.has(thread)) thread = this.spawn();
    thread.postMessage(task, [task.bytes]);
    try {
      const [result] = await once(thread, 'message');
      this.idle.push(thread);
      return result;
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'ERR_WORKER_OUT_OF_MEMORY') throw threadStartError(error);
      throw badRequest(`preparing the request passes the limit of ${THREAD_HEAP_MB} MiB of memory`);
    }
  }

  private spawn(): Worker {
    const thread = new Worker(packagePath('dist/api/prepare/thread.js'), {
      workerData: this.local.source,
      resourceLimits: { maxOldGenerationSizeMb: THREAD_HEAP_MB },
    });
    this.threads.add(thread);
    thread.on('error', () => this.threads.delete(thread));
    return thread;
  }
}
