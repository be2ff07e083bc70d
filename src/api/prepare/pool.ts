import { once } from 'node:events';
import { availableParallelism } from 'node:os';
import { Worker } from 'node:worker_threads';
import { packagePath } from '../../package-root.js';
import type { Endpoint, ModelSizes } from '../endpoint.js';
import { ApiError, badRequest } from '../errors.js';
import type { Preparer } from './preparer.js';
import type { PrepareResult, PrepareTask } from './thread.js';

/** A body up to this size costs the event loop a few milliseconds at most. */
const INLINE_BYTES: number = 8 << 10;
/** Bodies past this size never get the last free thread, so that ordinary ones do not queue behind them. */
const HUGE_BYTES: number = 2 << 20;
const THREAD_HEAP_MB = 2048;
const MAX_THREADS: number = Math.min(4, Math.max(2, availableParallelism() >> 2));

interface Waiter {
  readonly huge: boolean;
  start(): void;
}

/** Prepares small requests at once, and the others on threads, where they cannot stall anyone's stream. */
export class PreparePool {
  private readonly threads = new Set<Worker>();
  private readonly idle: Worker[] = [];
  private readonly waiting: Waiter[] = [];
  private busy = 0;
  private busyWithHuge = 0;

  constructor(private readonly local: Preparer) {}

  /** Starts a thread ahead of need: building its tokenizer takes seconds for a large vocabulary. */
  warm(): void {
    if (this.threads.size === 0) this.idle.push(this.spawn());
  }

  async prepare(endpoint: Endpoint, bytes: Uint8Array, sizes: ModelSizes, signal: AbortSignal): Promise<unknown> {
    // A client's own template may be slow however short it is.
    const inline = bytes.length <= INLINE_BYTES && !this.local.source.settings.trustRequestTemplate;
    if (inline) return this.local.prepare(endpoint, bytes, sizes);
    const huge = bytes.length > HUGE_BYTES;
    await new Promise<void>((start) => {
      this.waiting.push({ huge, start });
      this.admit();
    });
    try {
      signal.throwIfAborted();
      const result = await this.perform({ path: endpoint.path, bytes, sizes });
      if ('failure' in result) throw new ApiError(result.failure);
      return result.plan;
    } finally {
      this.busy--;
      if (huge) this.busyWithHuge--;
      this.admit();
    }
  }

  async close(): Promise<void> {
    await Promise.all([...this.threads].map((thread) => thread.terminate()));
  }

  private admit(): void {
    const at = this.waiting.findIndex(({ huge }) => !huge || this.busyWithHuge < MAX_THREADS - 1);
    if (at < 0 || this.busy === MAX_THREADS) return;
    const [waiter] = this.waiting.splice(at, 1) as [Waiter];
    this.busy++;
    if (waiter.huge) this.busyWithHuge++;
    waiter.start();
  }

  private async perform(task: PrepareTask): Promise<PrepareResult> {
    let thread = this.idle.pop();
    if (!thread || !this.threads.has(thread)) thread = this.spawn();
    // A body that has a buffer to itself moves without a copy.
    const { buffer, byteLength } = task.bytes;
    thread.postMessage(task, buffer.byteLength === byteLength ? [buffer as ArrayBuffer] : []);
    try {
      const [result] = await once(thread, 'message');
      this.idle.push(thread);
      return result;
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'ERR_WORKER_OUT_OF_MEMORY') throw error;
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
