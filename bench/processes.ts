// What Linux counts of the processes that a benchmark has started.
import { readdirSync, readFileSync } from 'node:fs';

export function withDescendants(pid: number): number[] {
  const lists = readdirSync(`/proc/${pid}/task`).map((id) => readFileSync(`/proc/${pid}/task/${id}/children`, 'utf8'));
  return [pid, ...(lists.join(' ').match(/\d+/g) ?? []).map(Number).flatMap(withDescendants)];
}

/** The workers of the engine in this process. */
export function workers(): number[] {
  return withDescendants(process.pid).filter((pid) =>
    readFileSync(`/proc/${pid}/cmdline`, 'utf8').startsWith('octavo rank'),
  );
}

function field(pid: number, file: string, name: string): number {
  return Number(new RegExp(`^${name}:\\s*(\\d+)`, 'm').exec(readFileSync(`/proc/${pid}/${file}`, 'utf8'))?.[1]);
}

export const peakResidentBytes = (pid: number): number => 1024 * field(pid, 'status', 'VmHWM');

/** Resident now, and shared with no file or process. */
export const privateBytes = (pid: number): number => 1024 * field(pid, 'status', 'RssAnon');

/** Fetched from storage, and not found in the page cache. */
export const storageBytesRead = (pid: number): number => field(pid, 'io', 'read_bytes');

/** Linux reports times in hundredths of a second, whatever its own tick. */
const TICKS_A_SECOND = 100;

/** User and system time, over all threads. */
export function cpuSeconds(pid: number): number {
  const stat = readFileSync(`/proc/${pid}/stat`, 'latin1');
  const [user, system] = stat
    .slice(stat.lastIndexOf(')') + 2)
    .split(' ')
    .slice(11, 13);
  return (Number(user) + Number(system)) / TICKS_A_SECOND;
}
