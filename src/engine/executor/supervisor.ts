import { type ChildProcess, spawn } from 'node:child_process';
import { closeSync, readFileSync } from 'node:fs';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { loadAddon } from '../../addon/load.js';
import { createRing, Ring } from '../../channel/ring.js';
import { CacheTooSmallError, UserError } from '../../errors.js';
import { WorkerFd, type WorkerLaunch, type WorkerStatus } from '../../worker/protocol.js';
import type { RankSummary } from '../../worker/rank-types.js';
import type { EnginePlan } from '../planning/plan.js';

/** How long a worker that was told to stop has before it is killed. */
const GRACE_MS = 2000;

/** How long a killed worker is waited for. One that is stuck in a driver may never go. */
const EXIT_MS = 60_000;

export interface SupervisorEvents {
  /** Bytes of weights, over all ranks. */
  loading(bytes: number): void;
  ready(summaries: readonly RankSummary[]): void;
  /** The first failure. The others follow from it. */
  failed(error: Error): void;
  /** If present, workers get Node's message channel, which `send` writes to. */
  message?(rank: number, message: unknown): void;
}

interface WorkerProcess {
  readonly child: ChildProcess;
  readonly gone: Promise<void>;
  loadedBytes: number;
  summary: RankSummary | undefined;
}

/** Owns the workers and the memory that they share. */
export class Supervisor {
  readonly ringFd: number;
  readonly ring: Ring;
  private readonly tpGroupFd: number;
  private readonly workers: WorkerProcess[] = [];
  private stopping = false;

  constructor(
    private readonly plan: EnginePlan,
    private readonly events: SupervisorEvents,
  ) {
    const addon = loadAddon();
    const shape = { ...plan.limits, ranks: plan.devices.length };
    this.tpGroupFd = addon.createRegion(addon.processGroupBytes(shape.ranks));
    this.ringFd = createRing(shape);
    this.ring = new Ring(this.ringFd, shape);
  }

  start(): void {
    const { plan } = this;
    const { config, limits, cache, minPages, draftBlock, lookup, autotune } = plan;
    const [modelPath, cacheFormat, logprobsMode] = [config.modelPath, config.cache.format, config.model.logprobsMode];
    const shared = { modelPath, limits, cache, cacheFormat, minPages, logprobsMode, draftBlock, lookup, autotune };
    for (const [rank, device] of plan.devices.entries()) {
      // The server's watchdog keeps a step's own deadline.
      const tpGroup = {
        fd: WorkerFd.tpGroup,
        rank,
        size: plan.devices.length,
        timeoutMs: plan.loadTimeoutSeconds * 1000,
      };
      const settings = {
        ...shared,
        tpGroup,
        device,
        cpus: plan.cpus[rank],
        traceFolder: plan.profile?.partsFolder,
        indexPattern: config.model.hfOverrides?.indexPattern,
        expertOffload: plan.expertOffload,
        hasHostTier: plan.offload?.fd !== undefined,
      };
      this.workers.push(this.spawn(rank, { serverPid: process.pid, settings }));
    }
  }

  send(rank: number, message: object): void {
    // It fails only if the worker has gone, which is reported by itself.
    this.workers[rank]?.child.send(message, () => {});
  }

  /** A rank whose process a signal has stopped. */
  stoppedRank(): number | undefined {
    const rank = this.workers.findIndex(({ child }) => isStopped(child.pid));
    return rank < 0 ? undefined : rank;
  }

  /** Call once. Resolves when every worker has gone. The ring's descriptor stays open until `ringReleased`. */
  async stop(gracefully: boolean, ringReleased?: Promise<void>): Promise<void> {
    this.stopping = true;
    this.ring.close();
    loadAddon().abortProcessGroup(this.tpGroupFd);
    const kill = (): void => {
      for (const { child } of this.workers) if (child.pid !== undefined) child.kill('SIGKILL');
    };
    const timer = setTimeout(kill, gracefully ? GRACE_MS : 0);
    await Promise.race([Promise.all(this.workers.map(({ gone }) => gone)), sleep(EXIT_MS, undefined, { ref: false })]);
    clearTimeout(timer);
    for (const { child } of this.workers) {
      child.unref();
      child.stdio?.at(WorkerFd.status)?.destroy();
    }
    await ringReleased;
    closeSync(this.tpGroupFd);
    closeSync(this.ringFd);
  }

  private spawn(rank: number, launch: WorkerLaunch): WorkerProcess {
    const stdio: (number | 'ignore' | 'pipe' | 'ipc')[] = ['ignore', 2, 2];
    stdio[WorkerFd.tpGroup] = this.tpGroupFd;
    stdio[WorkerFd.ring] = this.ringFd;
    stdio[WorkerFd.status] = 'pipe';
    stdio[WorkerFd.hostTier] = this.plan.offload?.fd ?? 'ignore';
    if (this.events.message) stdio.push('ipc');
    const child = spawn(process.execPath, [this.plan.workerScript, JSON.stringify(launch)], {
      stdio,
      serialization: 'advanced',
      // In a session of its own, a worker never gets the terminal's Ctrl-C, not even while Node starts.
      detached: true,
      // Loading a kernel lazily can wait for the device, and so deadlock against a peer that spins in a collective.
      env: { ...process.env, CUDA_MODULE_LOADING: 'EAGER' },
    });
    child.on('message', (message) => this.events.message?.(rank, message));
    const gone = new Promise<void>((resolve) => {
      child.on('error', (error) => {
        this.fail(new Error(`the worker of rank ${rank} could not be started: ${error.message}`));
        if (child.pid === undefined) resolve();
      });
      // Unlike `exit`, this follows the worker's last status line, which gives the better cause.
      child.once('close', (code, signal) => {
        this.fail(exitError(rank, code, signal));
        resolve();
      });
    });
    const worker: WorkerProcess = { child, gone, loadedBytes: 0, summary: undefined };
    const status = child.stdio?.at(WorkerFd.status) as Readable | null | undefined;
    if (status) {
      const lines = createInterface({ input: status });
      lines.on('line', (line) => this.handleStatus(rank, worker, line));
      lines.on('error', (error) =>
        this.fail(new Error(`the worker of rank ${rank} cannot be heard: ${error.message}`)),
      );
    }
    return worker;
  }

  private handleStatus(rank: number, worker: WorkerProcess, line: string): void {
    const status = parseStatus(line);
    if (this.stopping || !status) return;
    if (status.type === 'failed') {
      const Refusal = status.cacheTooSmall ? CacheTooSmallError : UserError;
      this.fail(status.byUser ? new Refusal(status.message) : new Error(`rank ${rank} failed: ${status.message}`));
    } else if (status.type === 'loading') {
      worker.loadedBytes = status.bytes;
      this.events.loading(this.workers.reduce((bytes, { loadedBytes }) => bytes + loadedBytes, 0));
    } else {
      worker.summary = status.summary;
      const summaries = this.workers.flatMap(({ summary }) => summary ?? []);
      if (summaries.length === this.workers.length) this.events.ready(summaries);
    }
  }

  private fail(error: Error): void {
    if (!this.stopping) this.events.failed(error);
  }
}

/** A worker that is killed while it writes leaves half a line. */
function parseStatus(line: string): WorkerStatus | undefined {
  try {
    return JSON.parse(line) as WorkerStatus;
  } catch {
    return undefined;
  }
}

function exitError(rank: number, code: number | null, signal: NodeJS.Signals | null): Error {
  const worker = `the worker of rank ${rank}`;
  if (signal === 'SIGBUS')
    return new UserError(`${worker} died of SIGBUS: a model file was cut or changed while in use, or its disk failed`);
  if (signal === 'SIGKILL')
    return new Error(`${worker} was killed by SIGKILL, by someone or by the kernel for want of memory`);
  return new Error(signal ? `${worker} was killed by ${signal}` : `${worker} exited with status ${code}`);
}

function isStopped(pid: number | undefined): boolean {
  try {
    const stat = readFileSync(`/proc/${pid}/stat`, 'latin1');
    return stat[stat.lastIndexOf(')') + 2] === 'T';
  } catch {
    // It has gone, which is reported by itself.
    return false;
  }
}
