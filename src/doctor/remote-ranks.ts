// The doctor's end of its workers, which the engine's supervisor starts as it does for a server.

import { Supervisor } from '../engine/executor/supervisor.js';
import type { EnginePlan } from '../engine/planning/plan.js';
import { packagePath } from '../package-root.js';
import type { Call, Reply } from './worker/main.js';
import type { OpenRank } from './worker/open-rank.js';

/** A rank has failed, died or timed out. None can be used after that. */
export class RankError extends Error {
  override readonly name: string = 'RankError';

  constructor(
    message: string,
    readonly rank?: number,
  ) {
    super(message);
  }
}

interface Waiter {
  resolve(value: unknown): void;
  reject(error: Error): void;
}

type Method = keyof OpenRank;

/** These read the model's file, which may take any time. */
const UNTIMED: readonly Method[] = ['load', 'checkWeights'];

export class RemoteRanks {
  readonly ranks: readonly number[];
  private readonly supervisor: Supervisor;
  /** By rank. A worker answers in the order that it was asked. */
  private readonly waiters: Waiter[][];
  private failure: RankError | undefined;
  private stopped: Promise<void> | undefined;

  constructor(
    readonly plan: EnginePlan,
    loading: (bytes: number) => void,
  ) {
    this.ranks = plan.devices.map((_, rank) => rank);
    this.waiters = this.ranks.map(() => []);
    this.supervisor = new Supervisor(
      { ...plan, workerScript: packagePath('dist/doctor/worker/main.js') },
      {
        loading,
        ready: () => {},
        failed: (error) => this.fail(new RankError(error.message)),
        message: (rank, reply) => this.receive(rank, reply as Reply),
      },
    );
    this.supervisor.start();
  }

  call<M extends Method>(rank: number, method: M, ...args: Parameters<OpenRank[M]>): Promise<ReturnType<OpenRank[M]>> {
    if (this.failure) return Promise.reject(this.failure);
    const seconds = this.plan.config.executor.stepTimeout;
    const giveUp = (): void => {
      const silent = this.supervisor.stoppedRank() ?? rank;
      this.fail(new RankError(`rank ${silent} has not answered for ${seconds} s (see --step-timeout)`, silent));
    };
    const timer = UNTIMED.includes(method) ? undefined : setTimeout(giveUp, seconds * 1000);
    return new Promise<ReturnType<OpenRank[M]>>((resolve, reject) => {
      this.waiters[rank]?.push({ resolve, reject });
      this.supervisor.send(rank, { method, args } satisfies Call);
    }).finally(() => clearTimeout(timer));
  }

  all<M extends Method>(method: M, ...args: Parameters<OpenRank[M]>): Promise<ReturnType<OpenRank[M]>[]> {
    return Promise.all(this.ranks.map((rank) => this.call(rank, method, ...args)));
  }

  close(): Promise<void> {
    this.fail(new RankError('the ranks have been stopped'));
    this.stopped ??= this.supervisor.stop(false);
    return this.stopped;
  }

  private receive(rank: number, reply: Reply): void {
    if ('error' in reply) this.fail(new RankError(reply.error, rank));
    else this.waiters[rank]?.shift()?.resolve(reply.value);
  }

  private fail(error: RankError): void {
    this.failure ??= error;
    for (const { reject } of this.waiters.flatMap((queue) => queue.splice(0))) reject(this.failure);
  }
}
