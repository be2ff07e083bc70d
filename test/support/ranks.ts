// Runs a function in several real processes that form a team.
import { type ChildProcess, fork } from 'node:child_process';
import { closeSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { loadAddon } from '../../src/addon/load.js';
import type { Team } from '../../src/addon/types.js';

export interface RankContext {
  readonly team: Team;
  readonly rank: number;
  readonly size: number;
  /** The team's region. */
  readonly fd: number;
}

export interface RankOptions {
  /** How long a rank waits for the others. */
  readonly timeoutMs?: number;
  /** Added to every rank's environment. */
  readonly env?: Readonly<Record<string, string>>;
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

const TEAM_FD = 4;

function replyOf(child: ChildProcess, rank: number): Promise<RankReply> {
  return new Promise((resolve) => {
    let reply: RankReply | undefined;
    child.once('message', (message) => {
      reply = message as RankReply;
    });
    child.once('error', (error) => resolve({ error: error.message }));
    child.once('close', (code, signal) => resolve(reply ?? { error: `rank ${rank} ended with ${signal ?? code}` }));
  });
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
  { timeoutMs = 600_000, env }: RankOptions = {},
): Promise<Result[]> {
  const addon = loadAddon();
  const fd = addon.createRegion(addon.teamBytes(size));
  let failure: string | undefined;
  const runRank = async (rank: number): Promise<RankReply> => {
    const child = fork(fileURLToPath(new URL('./rank-main.ts', import.meta.url)), {
      execArgv: ['--import', 'tsx'],
      env: { ...process.env, ...env },
      serialization: 'advanced',
      stdio: ['ignore', 'inherit', 'inherit', 'ipc', fd],
    });
    child.send({ module: String(module), name, input, fd: TEAM_FD, rank, size, timeoutMs } satisfies RankJob);
    const reply = await replyOf(child, rank);
    if ('error' in reply) {
      failure ??= `rank ${rank}: ${reply.error}`;
      addon.abortTeam(fd);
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
