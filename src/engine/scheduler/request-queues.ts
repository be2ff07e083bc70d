import type { PagedCache } from './paged-cache.js';
import { RankedList } from './ranked-list.js';
import type { Sequence } from './sequence.js';
import type { SchedulerSettings } from './types.js';

/** How many sequences that do not fit are looked past, for one that does. */
const LOOK_AHEAD = 8;

/** Admission leaves this share of the cache for running sequences to grow into, so that no preemption follows at once. */
const WATERMARK = 0.01;

/** Which sequences wait and which run. A running sequence has a row of the page table and room for its tokens. */
export class RequestQueues {
  readonly running = new RankedList<Sequence>();
  readonly waiting = new RankedList<Sequence>();
  /** Requests with a sample that has been given rows since it was admitted. */
  activeRequests = 0;
  /** Sequences that wait for admission or for their prompt's turn, and are not yet promoted; longest wait first. */
  private readonly ageing = new Set<Sequence>();
  private readonly freeTableRows: number[];
  /** False while nothing has changed since admission last failed, which makes a full server's queue cost nothing. */
  private mayAdmit = false;
  private step = 0;

  constructor(
    private readonly settings: SchedulerSettings,
    private readonly cache: PagedCache,
  ) {
    const { sequences } = settings.limits;
    this.freeTableRows = Array.from({ length: sequences }, (_, row) => sequences - 1 - row);
  }

  enqueue(sequence: Sequence): void {
    sequence.state = 'waiting';
    this.waiting.add(sequence);
    this.mayAdmit = true;
    if (this.settings.schedulingPolicy === 'fcfs' || this.ageing.has(sequence)) return;
    sequence.queuedAtStep = this.step;
    this.ageing.add(sequence);
  }

  /** Frees a running sequence's pages. It will be recomputed, and nothing passes it in the queue. */
  preempt(sequence: Sequence): void {
    this.free(sequence);
    sequence.overtakes = Number.POSITIVE_INFINITY;
    this.enqueue(sequence);
  }

  /** Takes a sequence out of the queue, or its row and pages from it. */
  withdraw(sequence: Sequence, state: 'held' | 'ended'): void {
    if (sequence.state === 'waiting') this.waiting.remove(sequence);
    if (sequence.state === 'running') this.free(sequence);
    this.ageing.delete(sequence);
    sequence.state = state;
    this.mayAdmit = true;
  }

  activate(sequence: Sequence): void {
    sequence.active = true;
    if (sequence.request.activeSamples++ === 0) this.activeRequests++;
  }

  /** The sequence is decoding, so it no longer waits for anything. */
  stopAgeing(sequence: Sequence): void {
    this.ageing.delete(sequence);
  }

  /** Call when a waiting sequence may have come to need fewer pages, or more may be available. */
  reconsider(): void {
    this.mayAdmit = true;
  }

  /** Counts a step, and sends those that have waited too long to the front. */
  age(): void {
    this.step++;
    if (this.ageing.size === 0) return;
    for (const sequence of this.ageing) {
      if (this.step - sequence.queuedAtStep < this.settings.patienceSteps) break;
      const list = sequence.state === 'running' ? this.running : this.waiting;
      this.ageing.delete(sequence);
      list.remove(sequence);
      sequence.priority = Number.NEGATIVE_INFINITY;
      list.add(sequence);
      this.mayAdmit = true;
    }
  }

  /** Admits in order of priority. One that does not fit may be passed, but only so many times. */
  admit(): void {
    if (!this.mayAdmit) return;
    this.mayAdmit = false;
    const queue = this.waiting.items;
    let passed = 0;
    while (passed < Math.min(queue.length, LOOK_AHEAD) && this.freeTableRows.length > 0) {
      const sequence = queue[passed] as Sequence;
      if (this.tryToAdmit(sequence)) {
        let mayPassAgain = true;
        for (let at = 0; at < passed; at++)
          if (++(queue[at] as Sequence).overtakes >= this.settings.maxOvertakes) mayPassAgain = false;
        if (!mayPassAgain) return;
      } else if (sequence.overtakes >= this.settings.maxOvertakes) return;
      else passed++;
    }
  }

  private tryToAdmit(sequence: Sequence): boolean {
    // Preempted with a token in flight: its rows cannot be written until that is known.
    if (sequence.outputPlaceholders > 0) return false;
    const spare = this.running.size === 0 ? 0 : Math.floor(this.cache.pool.size * WATERMARK);
    if (!this.cache.admit(sequence, spare)) return false;
    this.waiting.remove(sequence);
    sequence.state = 'running';
    sequence.tableRow = this.freeTableRows.pop() as number;
    this.running.add(sequence);
    return true;
  }

  private free(sequence: Sequence): void {
    this.running.remove(sequence);
    this.freeTableRows.push(sequence.tableRow);
    this.cache.release(sequence);
    if (sequence.active && --sequence.request.activeSamples === 0) this.activeRequests--;
    sequence.active = false;
  }
}
