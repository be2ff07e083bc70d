// Host memory and a disk for the fake model. A test decides when each copy happens, and whether it fails.
import type { Copy } from '../../src/channel/copy-queue.js';
import type { Offloader } from '../../src/engine/scheduler/offload/offloader.js';
import type { DiskJob } from '../../src/engine/scheduler/offload/types.js';
import type { FakeModel } from './fake-model.js';

const QUEUE_LENGTH = 12;
/** What a copy that fails leaves behind. */
const GARBAGE = 13;

export class FakeTiers {
  readonly files = new Map<string, { readonly tokens: string; readonly caches: Int32Array[] }>();
  private readonly blocks: Int32Array[][] = [];
  private readonly copies: Copy[] = [];
  private readonly jobs: DiskJob[] = [];

  constructor(
    private readonly offloader: Offloader,
    private readonly blockSize: number,
    private readonly model: () => FakeModel,
  ) {}

  /** The oldest copy, if there is one. */
  copy(ok: boolean = true): boolean {
    this.copies.push(...this.offloader.takeCopies(QUEUE_LENGTH - this.copies.length));
    const copy = this.copies.shift();
    if (!copy) return false;
    this.move(copy, ok);
    this.offloader.finishCopy(ok);
    return true;
  }

  /** The disk's job at about that place among those in flight, though never ahead of another of its key. */
  runJob(place: number = 0, works: boolean = true): boolean {
    this.jobs.push(...(this.offloader.disk?.takeJobs() ?? []));
    const key = this.jobs[place % this.jobs.length]?.key;
    const [job] = this.jobs.splice(
      this.jobs.findIndex((each) => each.key === key),
      1,
    );
    if (!job) return false;
    if (job.type === 'delete') return this.files.delete(job.key) || true;
    const file = this.files.get(job.key);
    const ok = works && (job.type === 'write' || file?.tokens === job.tokens.join());
    if (job.type === 'read') this.blocks[job.block] = ok ? structuredClone(file?.caches ?? []) : [];
    else if (ok)
      this.files.set(job.key, { tokens: job.tokens.join(), caches: structuredClone(this.blocks[job.block] ?? []) });
    this.offloader.disk?.finish(job.id, ok);
    return true;
  }

  /** The workers die in the middle of their copies. */
  crash(): void {
    for (const copy of this.copies.splice(0)) this.move(copy, false);
  }

  private move({ loads, page, piece, block }: Copy, ok: boolean): void {
    const snapshot =
      piece === undefined
        ? undefined
        : this.model()
            .state?.piecesOf(page)
            .subarray(piece, piece + 1);
    const caches = snapshot ? [snapshot] : this.model().slotsAt(page * this.blockSize, this.blockSize);
    if (!loads) this.blocks[block] = caches.map((cache) => (ok ? cache.slice() : cache.map(() => GARBAGE)));
    for (const [at, cache] of loads ? caches.entries() : [])
      cache.fill(GARBAGE).set((ok && this.blocks[block]?.[at]) || []);
  }
}
