import { setTimeout as sleep } from 'node:timers/promises';
import { Worker } from 'node:worker_threads';
import { messageOf, UserError } from '../errors.js';
import { packagePath } from '../package-root.js';
import type { RankSummary } from '../worker/rank-types.js';
import { EngineDeadError } from './errors.js';
import { Executor } from './executor/executor.js';
import { Profiler } from './executor/profiler.js';
import type { KvPublisher } from './offload/kv-publisher.js';
import { Tiers } from './offload/tiers.js';
import type { EnginePlan } from './planning/plan.js';
import { saveTuning, withTuned } from './planning/saved-tuning.js';
import { checkRequest } from './requests/check-request.js';
import { RequestTable } from './requests/request-table.js';
import { BatchReader } from './thread/batch-reader.js';
import { type Command, HEADER_FIELDS, type ThreadMessage, type ThreadSettings } from './thread/protocol.js';
import type {
  Engine,
  EngineHealth,
  EngineInfo,
  EngineObserver,
  Generation,
  GenerationRequest,
  Notify,
} from './types.js';

interface Waiter {
  resolve(): void;
  reject(error: unknown): void;
}

/** The longest that a shutdown waits for the cache to reach the disk. */
const FLUSH_MS = 5000;

async function openPublisher({ config, limits }: EnginePlan, notify: Notify): Promise<KvPublisher | undefined> {
  const { kvEventsConfig } = config.cache;
  if (!kvEventsConfig?.isOn) {
    if (kvEventsConfig) notify('warn', 'no cache events are published: that needs enable_kv_cache_events, and zmq');
    return undefined;
  }
  const { KvPublisher } = await import('./offload/kv-publisher.js');
  return KvPublisher.open(kvEventsConfig, limits.pageSize / limits.dcp, notify);
}

/** Starts the workers and the scheduler of a plan. If it rejects, no worker is left. */
export async function launchEngine(plan: EnginePlan, observer: EngineObserver, signal?: AbortSignal): Promise<Engine> {
  signal?.throwIfAborted();
  const notify: Notify = (level, message) => observer.notice(level, message);
  const publisher = await openPublisher(plan, notify);
  const tiers = await (plan.offload && Tiers.open(plan, plan.offload, notify))?.catch((error: unknown) => {
    publisher?.close();
    throw error;
  });
  const engine = new RunningEngine({ ...plan, offload: tiers?.plan }, observer, tiers, publisher);
  const abort = (): void => engine.die(signal?.reason);
  signal?.addEventListener('abort', abort);
  try {
    const started = engine.start();
    if (signal?.aborted) abort();
    await started;
    return engine;
  } catch (error) {
    engine.die(error);
    await engine.close();
    throw error;
  } finally {
    signal?.removeEventListener('abort', abort);
  }
}

/** The main thread's side of the engine: it joins the workers, the scheduler's thread and the open requests. */
class RunningEngine implements Engine {
  readonly profiler: Profiler | undefined;
  private readonly executor: Executor;
  private readonly requests: RequestTable;
  private readonly resets: Waiter[] = [];
  private readonly received: ThreadMessage[] = [];
  private loadedInfo: EngineInfo | undefined;
  private thread: Worker | undefined;
  private starting: Waiter | undefined;
  /** Tells the executor that the scheduler has detached from a ring. */
  private detached: (() => void) | undefined;
  private flushed: (() => void) | undefined;
  private ending: { readonly error: EngineDeadError; readonly done: Promise<unknown> } | undefined;

  constructor(
    private plan: EnginePlan,
    private readonly observer: EngineObserver,
    private readonly tiers: Tiers | undefined,
    private readonly publisher: KvPublisher | undefined,
  ) {
    const { limits } = plan;
    const { maxNumQueuedSeqs } = plan.config.scheduler;
    this.executor = new Executor(plan, observer, {
      ready: (summaries, ringFd) => {
        observer.loading(plan.weightBytes, plan.weightBytes);
        if (this.thread) this.attach(summaries, ringFd);
        else this.startScheduler(summaries, ringFd);
      },
      lost: (cause) => this.detach(cause),
      failed: (error) => this.die(error),
    });
    this.requests = new RequestTable(
      { ranks: plan.devices.length, maxNumSeqs: limits.sequences, maxNumQueuedSeqs },
      (command) => this.send(command),
    );
    this.profiler =
      plan.profile && new Profiler(plan.profile, plan.devices.length, (command) => this.send(command), observer);
  }

  get info(): EngineInfo {
    if (!this.loadedInfo) throw new Error('the engine has not started');
    return this.loadedInfo;
  }

  start(): Promise<void> {
    return new Promise((resolve, reject) => {
      this.starting = { resolve, reject };
      this.executor.start();
    });
  }

  health(): EngineHealth {
    return this.ending ? 'dead' : this.executor.health;
  }

  generate(...requests: GenerationRequest[]): Generation {
    if (this.ending) throw this.ending.error;
    const checked = new Set<object>();
    for (const request of requests) checkRequest(request, this.info, checked);
    return this.requests.add(requests);
  }

  resetPrefixCache(): Promise<void> {
    if (this.ending) return Promise.reject(this.ending.error);
    return new Promise((resolve, reject) => {
      this.resets.push({ resolve, reject });
      this.send({ type: 'reset' });
    });
  }

  async close(): Promise<void> {
    if (this.tiers?.disk && this.health() === 'ready') {
      const flushed = new Promise<void>((resolve) => (this.flushed = resolve));
      this.send({ type: 'flush' });
      await Promise.race([flushed, sleep(FLUSH_MS, undefined, { ref: false })]);
    }
    this.end(new EngineDeadError('the server is shutting down'), true);
    await this.ending?.done;
  }

  die(cause: unknown): void {
    if (this.ending) return;
    this.end(new EngineDeadError(`the engine has stopped: ${messageOf(cause)}`, { cause }), false);
    if (this.starting) this.starting.reject(cause);
    else this.observer.died(cause instanceof Error ? cause : new Error(messageOf(cause)));
  }

  private end(error: EngineDeadError, gracefully: boolean): void {
    if (this.ending) return;
    const stopped = Promise.all([this.executor.stop(gracefully), this.thread?.terminate()]);
    this.ending = { error, done: stopped.then(() => this.tiers?.close()) };
    this.publisher?.close();
    this.flushed?.();
    this.detached?.();
    this.profiler?.abandon(error);
    for (const reset of this.resets.splice(0)) reset.reject(error);
    if (!this.starting) this.observer.report(this.requests.failAll(error));
  }

  private detach(cause: Error): Promise<void> {
    return new Promise((resolve) => {
      this.detached = resolve;
      this.send({ type: 'detach', cause: cause.message });
    });
  }

  private attach(summaries: readonly RankSummary[], ringFd: number): void {
    const { cachePages } = summaries[0] as RankSummary;
    const { info, observer } = this;
    if (cachePages !== info.cachePages)
      observer.notice(
        'warn',
        `the cache now holds ${cachePages * info.pageSize} tokens, as the free memory has changed`,
      );
    this.loadedInfo = { ...info, cachePages, rankMemory: summaries.map(({ memory }) => memory) };
    this.send({ type: 'attach', ringFd, cachePages });
    observer.notice('info', 'the workers have restarted');
    observer.restarted?.(this.loadedInfo);
  }

  private startScheduler(summaries: readonly RankSummary[], ringFd: number): void {
    const { observer } = this;
    const { cachePages, warning, tuned } = summaries[0] as RankSummary;
    for (const device of new Set(summaries.map((summary) => summary.device))) {
      const count = summaries.filter((summary) => summary.device === device).length;
      observer.notice('info', `${count === 1 ? '1 rank' : `${count} ranks`} on ${device}`);
    }
    if (warning) observer.notice('warn', warning);
    saveTuning(this.plan, tuned, (level, message) => observer.notice(level, message));
    if (this.plan.autotune) this.plan = withTuned(this.plan, tuned);
    const { plan } = this;
    const { limits, vocabularySize } = plan;
    const cacheTokens = cachePages * limits.pageSize;
    const maxModelLen = Math.min(limits.length, cacheTokens);
    observer.notice('info', `the cache holds ${cacheTokens} tokens`);
    if (this.tiers) observer.notice('info', this.tiers.describe());
    if (maxModelLen < plan.wantedLength)
      observer.notice(
        'warn',
        `the context is limited to ${maxModelLen} of the model's ${plan.wantedLength} tokens, as the cache holds no more`,
      );
    this.loadedInfo = {
      device: plan.device,
      ranks: summaries.length,
      vocabularySize,
      maxModelLen,
      maxNumSeqs: limits.sequences,
      pageSize: limits.pageSize,
      cachePages,
      maxDrafts: plan.scheduling.speculation?.maxDrafts,
      rankMemory: summaries.map(({ memory }) => memory),
    };
    if (this.ending) return;
    const workerData: ThreadSettings = {
      scheduler: { ...plan.scheduling, limits, vocabularySize, cachePages, offload: this.tiers?.settings },
      ranks: summaries.length,
      ringFd,
      constraints: plan.config.constraints,
    };
    try {
      this.thread = new Worker(packagePath('dist/engine/thread/main.js'), { workerData, execArgv: [] })
        .on('message', (message: ThreadMessage) => this.receive(message))
        .on('error', (error) => this.die(error))
        .on('exit', () => this.die(new Error("the scheduler's thread has ended")));
    } catch (error) {
      this.die(error);
    }
  }

  private send(command: Command): void {
    if (this.ending) return;
    // The prompts are copies made for the scheduler, so they can be transferred.
    const transferList =
      command.type === 'add' ? command.requests.map(({ prompt }) => prompt.buffer as ArrayBuffer) : [];
    this.thread?.postMessage(command, transferList);
    this.executor.wake();
  }

  /**
   * Node delivers up to a thousand messages in a row while new ones keep coming. Handling them here would starve the
   * sockets whenever this thread is slower than the steps, so they are handled together later, which also merges events.
   */
  private receive(message: ThreadMessage): void {
    if (this.received.push(message) === 1) setImmediate(this.handleReceived);
  }

  private readonly handleReceived = (): void => {
    for (const message of this.received.splice(0)) this.handle(message);
  };

  private handle(message: ThreadMessage): void {
    if (this.ending) return;
    if (message instanceof Float64Array) {
      const batch = new BatchReader(message);
      const header = batch.fields(HEADER_FIELDS);
      const report = this.requests.take(header, batch);
      this.executor.noteSteps(header.stepsInFlight > 0, report.steps.length > 0);
      this.observer.report(report);
    } else if (message.type === 'failed') {
      this.requests.fail(message.id, message.byUser ? new UserError(message.message) : new Error(message.message));
    } else if (message.type === 'reset') {
      const reset = this.resets.shift();
      Promise.resolve(this.tiers?.disk?.clear()).then(reset?.resolve, reset?.reject);
    } else if (message.type === 'disk') {
      for (const job of message.jobs)
        void this.tiers?.disk
          ?.run(job)
          .then((ok) => job.type === 'delete' || this.send({ type: 'disk', id: job.id, ok }));
    } else if (message.type === 'kv events') {
      this.publisher?.publish(message.events);
    } else if (message.type === 'flushed') {
      this.flushed?.();
    } else if (message.type === 'profiled') {
      this.profiler?.recorded();
    } else if (message.type === 'detached') {
      this.detached?.();
    } else {
      this.executor.allowRestarts(this.plan, this.info.cachePages, this.info.maxModelLen);
      this.starting?.resolve();
      this.starting = undefined;
    }
  }
}
