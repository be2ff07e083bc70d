// When a GPU ends the work of several streams, which events order and which share its links and multiprocessors.
import { sumOf } from '../../src/bench/sum.js';
import type { TimedLaunch, Work } from './launches.js';

const MULTIPROCESSORS = 188;

interface Task {
  readonly launch?: TimedLaunch | undefined;
  /** A wait's record. */
  readonly after?: Task | undefined;
  left: number;
  done: boolean;
}

function queuesOf(work: readonly Work[]): Task[][] {
  const queues = new Map<string, Task[]>();
  const recorded = new Map<string, Task>();
  for (const item of work) {
    const launch = item.kind === 'launch' ? item : undefined;
    const after = item.kind === 'wait' ? recorded.get(item.event) : undefined;
    const task = { launch, after, left: launch?.time ?? 0, done: false };
    if (item.kind === 'record') recorded.set(item.event, task);
    if (!queues.has(item.stream)) queues.set(item.stream, []);
    queues.get(item.stream)?.push(task);
  }
  return [...queues.values()].map((queue) => queue.reverse());
}

/** The share of its own speed that a launch keeps. A side stream's blocks each take a multiprocessor from the main one. */
function speedOf(launch: TimedLaunch, running: readonly TimedLaunch[], mainStream: string): number {
  const linkLoad = sumOf(running, ({ linkTime, time }) => linkTime / time);
  const taken = sumOf(running, ({ stream, blocks }) => (stream === mainStream ? 0 : blocks));
  const computing = launch.stream === mainStream ? Math.max(1, MULTIPROCESSORS - taken) / MULTIPROCESSORS : 1;
  return Math.min(computing, launch.linkTime > 0 ? 1 / linkLoad : 1);
}

/** In microseconds. `work` is in the order of the host's calls, and starts in the main stream. */
export function durationOf(work: readonly Work[]): number {
  const queues = queuesOf(work);
  for (let now = 0; ; ) {
    const heads = queues.flatMap((queue) => queue.slice(-1)).filter(({ after }) => after?.done ?? true);
    if (heads.length === 0) return now;
    const running = heads.flatMap(({ launch }) => launch ?? []);
    const speeds = heads.map(({ launch }) => (launch ? speedOf(launch, running, work[0]?.stream ?? '') : 1));
    const step = Math.min(...heads.map(({ left }, index) => left / (speeds[index] as number)));
    for (const [index, task] of heads.entries()) {
      task.left -= step * (speeds[index] as number);
      task.done = task.left < 1e-9;
    }
    for (const queue of queues) if (queue.at(-1)?.done) queue.pop();
    now += step;
  }
}
