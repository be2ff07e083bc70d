import type { Counters } from '../../counters.js';
import type { StepClock } from '../page-pool.js';
import { BlockState, Tier } from './tier.js';
import type { DiskJob, DiskSettings, DiskTransfer } from './types.js';

/** The files, as the scheduler knows them, and the jobs that move their blocks to and from the host tier. */
export class DiskTier extends Tier {
  private readonly jobs: DiskJob[];
  private readonly inFlight = new Map<number, DiskTransfer & { readonly slot: number }>();
  private readonly unwritten = new Set<string>();
  private lastId = 0;

  constructor(
    { slots, files }: DiskSettings,
    clock: StepClock,
    private readonly maxJobs: number,
    private readonly host: Tier,
    private readonly tokensIn: (block: number) => Int32Array,
    private readonly counters: Counters,
  ) {
    const jobs: DiskJob[] = [];
    super(slots, clock, (key) => jobs.push({ type: 'delete', key }));
    this.jobs = jobs;
    this.adopt(files);
  }

  get isBusy(): boolean {
    return this.inFlight.size + this.unwritten.size + this.jobs.length > 0;
  }

  /** The host tier may have a block that the disk lacks. */
  offer(key: string): void {
    if (this.wantsWrite(key)) this.unwritten.add(key);
  }

  /** Into the block's empty slot of the host tier. False means that too many jobs are in flight. */
  read(key: string): boolean {
    if (this.inFlight.size >= this.maxJobs) return false;
    this.start('read', key);
    return true;
  }

  takeJobs(): DiskJob[] {
    for (const key of this.unwritten) {
      // Requests wait for reads, so those always find room.
      if (this.inFlight.size >= this.maxJobs / 2) break;
      this.unwritten.delete(key);
      if (this.wantsWrite(key)) this.start('write', key);
    }
    return this.jobs.splice(0);
  }

  finish(id: number, ok: boolean): void {
    const job = this.inFlight.get(id);
    if (!job) throw new Error('no such job of the disk is in flight');
    const { type, key, block, slot } = job;
    this.inFlight.delete(id);
    if (!ok) this.counters.offloadFailures++;
    this.host.unpin(block, type === 'read' ? ok : undefined);
    const isKept = this.unpin(slot, type === 'write' ? ok : undefined);
    if (type === 'read' && !ok) this.remove(slot);
    // It was dropped while it was written.
    if (type === 'write' && ok && !isKept) this.jobs.push({ type: 'delete', key });
  }

  private wantsWrite(key: string): boolean {
    return this.stateOf(key) === BlockState.empty && this.host.stateOf(key) === BlockState.full;
  }

  private start(type: DiskTransfer['type'], key: string): void {
    const [block, slot] = [this.host.find(key), this.find(key)] as [number, number];
    const job = { type, id: ++this.lastId, key, block, tokens: this.tokensIn(block).slice() };
    this.host.pin(block, type === 'read');
    this.pin(slot, type === 'write');
    this.inFlight.set(job.id, { ...job, slot });
    this.jobs.push(job);
  }
}
