// A worker process: it ties itself to the server, loads its rank, and runs steps until the ring closes.
import { writeSync } from 'node:fs';
import { loadAddon } from '../addon/load.js';
import type { OperationTime } from '../addon/types.js';
import { RankEnd } from '../channel/rank-end.js';
import { Ring, STEPS_IN_FLIGHT } from '../channel/ring.js';
import { type Slice, TracePart } from '../channel/trace-part.js';
import { CacheTooSmallError, messageOf, UserError } from '../errors.js';
import { WorkerFd, type WorkerLaunch, type WorkerStatus } from './protocol.js';
import type { Rank, RankLoader, RankSettings } from './rank-types.js';

const PROGRESS_INTERVAL_MS = 100;

/** Makes this process die with the server, and returns the settings that the server gave it. */
export function joinServer(): RankSettings {
  const { serverPid, settings } = JSON.parse(process.argv[2] ?? '') as WorkerLaunch;
  loadAddon().dieWithParent();
  // The server may have died before that call, and then no signal will come.
  if (process.ppid !== serverPid) process.exit(1);
  // Before anything is allocated, since a page lies on the node that first writes it.
  if (settings.cpus) loadAddon().bindToCpus(Int32Array.from(settings.cpus));
  process.title = `octavo rank ${settings.tpGroup.rank}`;
  // The server decides what an interrupt means for the requests in flight.
  process.on('SIGINT', () => {});
  return settings;
}

export function runWorker(loadRank: RankLoader): never {
  try {
    const settings = joinServer();
    const rank = loadRank(settings, progressReporter());
    sendStatus({ type: 'ready', summary: rank.summary });
    runSteps(rank, settings);
  } catch (error) {
    const cause = { byUser: error instanceof UserError, cacheTooSmall: error instanceof CacheTooSmallError };
    sendStatus({ type: 'failed', message: messageOf(error), ...cause });
    process.exit(1);
  }
  process.exit(0);
}

const TRACKS = ['steps', 'operations', 'overlapped all-reduces'] as const;

function slicesOf(step: number, times: readonly OperationTime[]): Slice[] {
  const [start = 0, end = 0] = [times[0]?.start, times.at(-1)?.end];
  const operations = times.map(({ onSideStream, ...time }) => ({ ...time, track: TRACKS[onSideStream ? 2 : 1] }));
  return [{ name: `step ${step}`, track: TRACKS[0], start, end }, ...operations];
}

function runSteps(rank: Rank, { tpGroup, device, limits, traceFolder = '', hasHostTier }: RankSettings): void {
  const ring = new Ring(WorkerFd.ring, { ...limits, ranks: tpGroup.size });
  if (hasHostTier) rank.startCopier(WorkerFd.hostTier, ring.copyWords(tpGroup.rank));
  // A CPU computes on this thread, where queueing the next step would only hold back this one's results.
  const channel = new RankEnd(ring, tpGroup.rank, device.kind === 'cuda' ? STEPS_IN_FLIGHT : 1, rank.isIdle);
  const trace = new TracePart(traceFolder, 2 + tpGroup.rank, `rank ${tpGroup.rank}`, TRACKS);
  let queued = 0;
  let startedAt = 0;
  for (let action = channel.nextAction(); action !== 'stop'; action = channel.nextAction()) {
    if (action === 'resume') {
      rank.resume(channel.takeStep());
      continue;
    }
    const profiled = channel.profiled(action);
    if (action === 'submit') {
      if (queued++ === 0) startedAt = process.uptime();
      rank.submit(channel.takeStep(), profiled > 0, channel.isPaused);
    } else {
      rank.collect(channel.results());
      const now = process.uptime();
      if (profiled > 0) trace.append(slicesOf(profiled, rank.operationTimes()));
      channel.returnResults(now - startedAt, rank.takeExpertTraffic?.());
      startedAt = now;
      queued--;
    }
  }
}

export function progressReporter(): (bytes: number) => void {
  let sentAt = Number.NEGATIVE_INFINITY;
  return (bytes) => {
    const now = performance.now();
    if (now - sentAt < PROGRESS_INTERVAL_MS) return;
    sentAt = now;
    sendStatus({ type: 'loading', bytes });
  };
}

function sendStatus(status: WorkerStatus): void {
  try {
    writeSync(WorkerFd.status, `${JSON.stringify(status)}\n`);
  } catch {
    // Nobody is listening, so the server has gone.
    process.exit(1);
  }
}
