// Runs the kit's parts within one deadline. Every job is a process group of its own, so it can crash or hang alone.
import { type ChildProcess, spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import { type JobRecord, RESULT_MARK, type Report, SKIPPED } from './report.js';

export interface Job {
  readonly name: string;
  readonly command: readonly [string, ...string[]];
  readonly env?: NodeJS.ProcessEnv;
  /** It counts as skipped where its program is not installed. */
  readonly optional?: boolean;
}

export interface Part {
  readonly name: string;
  /** Its share of the time that is left, against the parts still to come. */
  readonly weight: number;
  /** How many of its jobs run at once. Timings need the GPU to themselves. */
  readonly slots?: number;
  /** Its jobs may be far slower than their time, so one that is stopped has not hung. */
  readonly isOpenEnded?: boolean;
  /** Called when its turn comes, with the report so far. Text says why it is skipped. */
  jobs(report: Report): readonly Job[] | string;
}

export interface Observer {
  changed(): void;
  ended(part: Part, record: JobRecord): void;
}

const OUTPUT_TAIL = 6000;

/** A process that is stuck in the driver may never die, and a stray one may hold the pipes open. */
const GRACE_MS = 2000;

const running = new Set<ChildProcess>();

function kill({ pid }: ChildProcess): void {
  try {
    if (pid) process.kill(-pid, 'SIGKILL');
  } catch {
    // The group has already gone.
  }
}

process.on('exit', () => running.forEach(kill));

/** When a job is stopped, and what it is called then. */
interface Deadline {
  readonly milliseconds: number;
  readonly status: 'timed out' | 'cut short';
}

function runJob(
  job: Job,
  record: JobRecord,
  { milliseconds, status: late }: Deadline,
  changed: () => void,
): Promise<void> {
  const started = performance.now();
  const [program, ...args] = job.command;
  const child = spawn(program, args, {
    detached: true,
    env: { ...process.env, ...job.env },
    stdio: ['ignore', 'pipe', 'pipe'],
  });
  running.add(child);
  record.status = 'running';
  changed();

  const print = (line: string): void => {
    if (line) record.output = `${record.output ?? ''}${line}\n`.slice(-OUTPUT_TAIL);
  };
  const take = (line: string): void => {
    if (!line.startsWith(RESULT_MARK)) {
      print(line);
      return;
    }
    try {
      const [key, value] = JSON.parse(line.slice(RESULT_MARK.length)) as [string, unknown];
      record.results[key] = value;
    } catch {
      print(line);
    }
    changed();
  };
  for (const input of [child.stdout, child.stderr]) createInterface({ input }).on('line', take);

  return new Promise((resolve) => {
    const finish = (): void => {
      if (!running.delete(child)) return;
      if (record.status === 'passed' && SKIPPED in record.results) record.status = 'skipped';
      if (record.status === 'passed') delete record.output;
      record.seconds = Math.round(performance.now() - started) / 1000;
      resolve();
    };
    const end = (status: JobRecord['status'], why: string): void => {
      if (record.status !== 'running') return;
      record.status = status;
      print(why);
      clearTimeout(deadline);
      kill(child);
      setTimeout(finish, GRACE_MS);
    };
    const deadline = setTimeout(() => end(late, `stopped after ${Math.round(milliseconds / 1000)} s`), milliseconds);
    child.on('error', (error: NodeJS.ErrnoException) => {
      if (job.optional && error.code === 'ENOENT') end('skipped', `${program} is not installed`);
      else end('failed', error.message);
    });
    child.on('exit', (code, signal) =>
      end(code === 0 ? 'passed' : 'failed', code === 0 ? '' : `ended with ${signal ?? code}`),
    );
    child.on('close', finish);
  });
}

function jobsOf(part: Part, report: Report): readonly Job[] | JobRecord {
  try {
    const jobs = part.jobs(report);
    return typeof jobs === 'string' ? { name: part.name, status: 'skipped', results: { [SKIPPED]: jobs } } : jobs;
  } catch (error) {
    return { name: part.name, status: 'failed', results: {}, output: String(error) };
  }
}

async function runPart(part: Part, report: Report, milliseconds: number, observer: Observer): Promise<void> {
  const { slots = 1 } = part;
  const deadline = performance.now() + milliseconds;
  const jobs = jobsOf(part, report);
  if ('status' in jobs) {
    report.parts[part.name] = [jobs];
    return observer.ended(part, jobs);
  }
  const queue = jobs.map((job): [Job, JobRecord] => [job, { name: job.name, status: 'not reached', results: {} }]);
  report.parts[part.name] = queue.map(([, record]) => record);
  const work = async (): Promise<void> => {
    for (let next = queue.shift(); next && performance.now() < deadline; next = queue.shift()) {
      const left = deadline - performance.now();
      // One hang must leave time for the jobs that wait. A job that only meets the part's end has done nothing wrong.
      const own = queue.length > 0 ? milliseconds / 2 : Number.POSITIVE_INFINITY;
      const status = own < left && !part.isOpenEnded ? 'timed out' : 'cut short';
      await runJob(...next, { milliseconds: Math.min(own, left), status }, observer.changed);
      observer.ended(part, next[1]);
    }
  };
  await Promise.all(Array.from({ length: slots }, work));
}

/** Time that a part leaves unused goes to the later ones. */
export async function runParts(
  parts: readonly Part[],
  report: Report,
  seconds: number,
  observer: Observer,
): Promise<void> {
  const deadline = performance.now() + 1000 * seconds;
  for (const { name } of parts) report.parts[name] = [];
  for (const [index, part] of parts.entries()) {
    const weights = parts.slice(index).reduce((sum, { weight }) => sum + weight, 0);
    await runPart(part, report, ((deadline - performance.now()) * part.weight) / weights, observer);
  }
  report.finished = true;
}
