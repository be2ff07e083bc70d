// Runs a function in several real processes, or threads, that form a process group.
import { type ChildProcess, fork } from 'node:child_process';
import { closeSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { SHARE_ENV, Worker } from 'node:worker_threads';
import { loadAddon } from '../../src/addon/load.js';
import type { ProcessGroup } from '../../src/addon/types.js';

export interface RankContext {
  readonly tpGroup: ProcessGroup;
  readonly rank: number;
  readonly size: number;
  /** The process group's region. */
  readonly fd: number;
}

export interface RankOptions {
  /** How long a rank waits for the others. */
  readonly timeoutMs?: number;
  /** Added to every rank's environment. */
  readonly env?: Readonly<Record<string, string>>;
  /** The ranks are threads of this process, so those on one GPU have one context. They get no `env`. */
  readonly threads?: boolean;
}

export interface RankJob {
  readonly module: string;
  readonly name: string;
  readonly input: unknown;
  readonly fd: number;
  readonly rank: number;
  readonly size: number;
  readonly timeoutMs: number;
}

export type RankReply = { readonly value: unknown } | { readonly error: string };

const TP_GROUP_FD = 4;

function replyOf(runner: ChildProcess | Worker, end: 'close' | 'exit', rank: number): Promise<RankReply> {
  return new Promise((resolve) => {
    let reply: RankReply | undefined;
    runner.once('message', (message) => {
      reply = message as RankReply;
    });
    runner.once('error', (error) => resolve({ error: error.message }));
    runner.once(end, (code, signal) => resolve(reply ?? { error: `rank ${rank} ended with ${signal ?? code}` }));
  });
}

const RANK_MAIN = new URL('./rank-main.ts', import.meta.url);

function inProcess(job: RankJob, env: RankOptions['env']): Promise<RankReply> {
  const child = fork(fileURLToPath(RANK_MAIN), {
    execArgv: ['--import', 'tsx'],
    env: { ...process.env, ...env },
    serialization: 'advanced',
    stdio: ['ignore', 'inherit', 'inherit', 'ipc', job.fd],
  });
  child.send({ ...job, fd: TP_GROUP_FD } satisfies RankJob);
  return replyOf(child, 'close', job.rank);
}

function inThread(job: RankJob): Promise<RankReply> {
  // On Node 20, `--import tsx` does not reach a thread.
  const script = `(async () => { (await import('tsx/esm/api')).register(); await import(${JSON.stringify(RANK_MAIN.href)}); })()`;
  return replyOf(new Worker(script, { eval: true, workerData: job, env: SHARE_ENV }), 'exit', job.rank);
}

/**
 * Calls `name(context: RankContext, input)`, which `module` exports, in each of `size` processes, and gives the results
 * in rank order. The module must not import vitest. Inputs and results are cloned, so they may hold typed arrays.
 * Rejects with the first failure, after stopping the other ranks.
 */
export async function runRanks<Result>(
  size: number,
  module: URL | string,
  name: string,
  input?: unknown,
  { timeoutMs = 600_000, env, threads }: RankOptions = {},
): Promise<Result[]> {
  const addon = loadAddon();
  const fd = addon.createRegion(addon.processGroupBytes(size));
  let failure: string | undefined;
  const runRank = async (rank: number): Promise<RankReply> => {
    const job: RankJob = { module: String(module), name, input, fd, rank, size, timeoutMs };
    const reply = await (threads ? inThread(job) : inProcess(job, env));
    if ('error' in reply) {
      failure ??= `rank ${rank}: ${reply.error}`;
      addon.abortProcessGroup(fd);
    }
    return reply;
  };
  try {
    const replies = await Promise.all(Array.from({ length: size }, (_, rank) => runRank(rank)));
    if (failure !== undefined) throw new Error(failure);
    return replies.map((reply) => (reply as { value: Result }).value);
  } finally {
    closeSync(fd);
  }
}
