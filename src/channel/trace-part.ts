// One process's part of a profile, in the Trace Event format that Perfetto opens. The server joins the parts.
import { appendFileSync, existsSync, renameSync } from 'node:fs';
import { join } from 'node:path';

/** A slice on a track. Times are microseconds of `traceClock`. */
export interface Slice {
  readonly name: string;
  readonly track: string;
  readonly start: number;
  readonly end: number;
  readonly args?: object;
}

/** Ends the name of a part that lacks some of its events. */
export const INCOMPLETE = '.incomplete';

/** A viewer needs a track's id to differ from those of every part. */
const MAX_TRACKS = 100;

export const traceClock = (): number => Number(process.hrtime.bigint()) / 1000;

const toNanosecond = (microseconds: number): number => Math.round(1000 * microseconds) / 1000;

export class TracePart {
  /** `id` orders the parts in a viewer, and `tracks` the slices within this one. */
  constructor(
    private readonly folder: string,
    private readonly id: number,
    private readonly title: string,
    private readonly tracks: readonly string[],
  ) {}

  /** Each event follows a comma. A write that fails must not end the process, so the server reports it. */
  append(slices: readonly Slice[]): void {
    const pid = this.id;
    const tidOf = (track: string): number => pid * MAX_TRACKS + this.tracks.indexOf(track);
    const names = [
      { ph: 'M', name: 'process_name', pid, args: { name: this.title } },
      ...this.tracks.map((name) => ({ ph: 'M', name: 'thread_name', pid, tid: tidOf(name), args: { name } })),
    ];
    const events = slices.map(({ name, track, start, end, args }) => {
      return { ph: 'X', name, pid, tid: tidOf(track), ts: toNanosecond(start), dur: toNanosecond(end - start), args };
    });
    const path = join(this.folder, this.title);
    try {
      appendFileSync(
        path,
        [...(existsSync(path) ? [] : names), ...events].map((event) => `,\n${JSON.stringify(event)}`).join(''),
      );
    } catch {
      markIncomplete(path);
    }
  }
}

function markIncomplete(path: string): void {
  try {
    renameSync(path, path + INCOMPLETE);
  } catch {
    // There is no such part, which the server reports too.
  }
}
