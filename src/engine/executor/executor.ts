import { setTimeout as sleep } from 'node:timers/promises';
import { UserError } from '../../errors.js';
import type { RankSummary } from '../../worker/rank-types.js';
import type { EnginePlan } from '../planning/plan.js';
import type { EngineHealth, EngineObserver } from '../types.js';
import { RestartPolicy } from './restart-policy.js';
import { Supervisor } from './supervisor.js';
import { Watchdog } from './watchdog.js';

export interface ExecutorEvents {
  /** Every rank has loaded, for the first time or after a restart. */
  ready(summaries: readonly RankSummary[], ringFd: number): void;
  /** Ranks that were ready have failed, and will be restarted. Resolves once their ring is no longer needed. */
  lost(cause: Error): Promise<void>;
  /** There will be no restart. */
  failed(cause: unknown): void;
}

/** Keeps a set of workers running: when one fails, it replaces them all, as their collectives cannot be rejoined. */
export class Executor {
  private readonly policy: RestartPolicy;
  private readonly closing = new AbortController();
  private supervisor: Supervisor | undefined;
  private watchdog: Watchdog | undefined;
  /** When the present workers became ready. */
  private readyAt: number | undefined;
  private mayRestart = false;
  /** Resolves when the last workers to be stopped have gone. */
  private stopped: Promise<void> = Promise.resolve();
  private unwatchFiles: (() => void) | undefined;

  constructor(
    private plan: EnginePlan,
    private readonly observer: EngineObserver,
    private readonly events: ExecutorEvents,
  ) {
    this.policy = new RestartPolicy(plan.config.executor.maxRestarts);
  }

  get health(): EngineHealth {
    if (this.readyAt === undefined) return 'restarting';
    return this.watchdog?.isStalled ? 'stalled' : 'ready';
  }

  start(): void {
    const { plan, observer } = this;
    observer.loading(0, plan.weightBytes);
    if (this.closing.signal.aborted) return;
    this.supervisor = new Supervisor(plan, {
      loading: (bytes) => {
        this.watchdog?.update(true, true);
        observer.loading(bytes, plan.weightBytes);
      },
      ready: (summaries) => this.serve(summaries),
      failed: (error) => this.fail(error),
    });
    this.watch(plan.loadTimeoutSeconds, 'the load has made no progress').update(true, true);
    this.supervisor.start();
  }

  /** From now on a failure is met with a restart, whose cache has at most `cachePages` and holds `longest` tokens. */
  allowRestarts(plan: EnginePlan, cachePages: number, longest: number): void {
    const { cache, limits, files } = plan;
    // To get the same cache again, a GPU may use the share of its memory that was left spare.
    this.plan = {
      ...plan,
      cache: 'pages' in cache ? cache : { utilization: 1, maxPages: cachePages },
      minPages: Math.ceil(longest / limits.pageSize),
    };
    this.mayRestart = true;
    this.unwatchFiles = files?.watch((change) =>
      this.observer.notice('warn', `${change}: the loaded weights are still served, but cannot be loaded again`),
    );
  }

  /** The scheduler has been sent a command. */
  wake(): void {
    this.supervisor?.ring.ringDoorbell();
    this.noteSteps(true, false);
  }

  noteSteps(inFlight: boolean, oneEnded: boolean): void {
    if (this.readyAt === undefined) return;
    this.watchdog?.update(inFlight, oneEnded);
    if (oneEnded) this.policy.stepEnded();
  }

  /** Resolves when every worker has gone. */
  stop(gracefully: boolean): Promise<void> {
    this.closing.abort();
    this.unwatchFiles?.();
    return this.stopWorkers(gracefully);
  }

  private watch(deadlineSeconds: number, silence: string): Watchdog {
    this.watchdog?.stop();
    this.watchdog = new Watchdog(
      deadlineSeconds,
      silence,
      () => this.supervisor?.stoppedRank(),
      (error) => this.fail(error),
    );
    return this.watchdog;
  }

  private serve(summaries: readonly RankSummary[]): void {
    const change = this.plan.files?.change();
    if (change) {
      this.events.failed(new UserError(`${change}, so the weights that were read cannot be trusted`));
      return;
    }
    this.readyAt = process.uptime();
    this.watch(this.plan.config.executor.stepTimeout, 'no step has ended');
    this.events.ready(summaries, (this.supervisor as Supervisor).ringFd);
  }

  private stopWorkers(gracefully: boolean, ringReleased?: Promise<void>): Promise<void> {
    const { supervisor } = this;
    this.watchdog?.stop();
    this.supervisor = undefined;
    this.readyAt = undefined;
    if (supervisor) this.stopped = supervisor.stop(gracefully, ringReleased);
    return this.stopped;
  }

  private fail(cause: Error): void {
    this.restartAfter(cause).catch((error: unknown) => {
      if (!this.closing.signal.aborted) this.events.failed(error);
    });
  }

  /** Rejects if there is to be no restart. */
  private async restartAfter(cause: Error): Promise<void> {
    const { readyAt, observer } = this;
    const { maxRestarts } = this.plan.config.executor;
    const restart = this.mayRestart && this.policy.afterFailure(readyAt === undefined ? 0 : process.uptime() - readyAt);
    const stopped = this.stopWorkers(false, restart && readyAt !== undefined ? this.events.lost(cause) : undefined);
    this.requireSameFiles(cause);
    if (!restart) {
      if (!this.mayRestart || maxRestarts === 0) throw cause;
      throw new Error(`${cause.message}; the limit of restarts in a row (--max-restarts ${maxRestarts}) is reached`);
    }
    const when = restart.delaySeconds > 0 ? ` in ${restart.delaySeconds} s` : '';
    observer.notice('warn', `${cause.message}; restarting the workers${when} (${restart.number} of ${maxRestarts})`);
    await stopped;
    await sleep(1000 * restart.delaySeconds, undefined, { signal: this.closing.signal });
    this.requireSameFiles(cause);
    observer.restarting?.();
    this.start();
  }

  private requireSameFiles(cause: Error): void {
    const change = this.plan.files?.change();
    if (change) throw new UserError(`${change}, so it will not be loaded (${cause.message})`);
  }
}
