// The kit's report. It is saved whole after every change, so the file is valid whenever the run ends.
import { renameSync, writeFileSync } from 'node:fs';

/** docs/dev/testing.md says what each means. */
export type Status = 'not reached' | 'running' | 'passed' | 'failed' | 'timed out' | 'cut short' | 'skipped';

export interface JobRecord {
  readonly name: string;
  status: Status;
  seconds?: number;
  /** What the job sent with `emit`. */
  readonly results: Record<string, unknown>;
  /** The end of what it printed, unless it passed. */
  output?: string;
}

export const isFault = ({ status }: JobRecord): boolean => status === 'failed' || status === 'timed out';

export interface Report {
  /** The package's version and commit. */
  readonly build: string;
  readonly startedAt: string;
  readonly size: 'full' | 'small';
  finished: boolean;
  /** Says so when the GPU was the virtual one. */
  warning?: string;
  readonly parts: Record<string, JobRecord[]>;
}

/** Starts a line of a job's output that holds a result: a key and a value, as a JSON pair. */
export const RESULT_MARK = '@result ';

/** A job that sends this key, with the reason, counts as skipped. */
export const SKIPPED = 'skipped';

/** No kernel runs in a rehearsal (rehearse.ts), so a job does all its work and judges no result. */
export const REHEARSING = process.env.OCTAVO_KIT_REHEARSAL !== undefined;

/** From a job. A later value replaces an earlier one of the same key. */
export function emit(key: string, value: unknown): void {
  process.stdout.write(`\n${RESULT_MARK}${JSON.stringify([key, value])}\n`);
}

export function saveReport(path: string, report: Report): void {
  writeFileSync(`${path}.new`, JSON.stringify(report, undefined, 1));
  renameSync(`${path}.new`, path);
}

/** Of a part's first job. */
export function resultOf<T>(report: Report, part: string, key: string): T | undefined {
  return report.parts[part]?.[0]?.results[key] as T | undefined;
}

/** Such as "12 passed, 1 failed". */
export function tally(jobs: readonly JobRecord[]): string {
  const statuses = jobs.map(({ status }) => status);
  const counts = [...new Set(statuses)].map(
    (status) => `${statuses.filter((each) => each === status).length} ${status}`,
  );
  return counts.join(', ') || 'not reached';
}
