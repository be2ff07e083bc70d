import { CopyQueue } from './copy-queue.js';
import { ResultReader } from './result-reader.js';
import { DOORBELL_AT, type ExpertTraffic, RankReport, type Ring, Signal, STEPS_IN_FLIGHT } from './ring.js';
import { encodeMasks, encodePlan, type StepMask, type StepPlan } from './step-plan.js';
import { type StepCapacity, StepWriter } from './step-writer.js';

/** The scheduler's end of the ring. */
export class SchedulerEnd {
  readonly copies: CopyQueue;
  private published = 0;
  private retired = 0;
  private settled = false;
  private readonly readers: readonly ResultReader[];
  private readonly writer: StepWriter;

  constructor(
    private readonly ring: Ring,
    capacity: StepCapacity,
  ) {
    this.copies = new CopyQueue(ring);
    this.writer = new StepWriter(capacity);
    this.readers = Array.from(
      { length: STEPS_IN_FLIGHT },
      (_, step) => new ResultReader(ring.slot(step).step, ring.slot(step).results),
    );
  }

  get inFlight(): number {
    return this.published - this.retired;
  }

  get closed(): boolean {
    return (this.ring.read(Signal.at) & Signal.closed) !== 0;
  }

  /** Read this before looking for work, and give it to `wait`, so that no wake-up is missed. */
  get doorbell(): number {
    return this.ring.read(DOORBELL_AT);
  }

  wait(doorbell: number, timeoutMs: number): void {
    this.ring.waitWhile(DOORBELL_AT, doorbell, timeoutMs);
  }

  /** Whether the ranks have nothing to do but wait for the last step's masks. */
  get ranksAreIdle(): boolean {
    return Atomics.load(this.ring.slot(this.published - 1).idle, 0) === 1;
  }

  /** With no `masks`, the step pauses before its sampler, and `publishMasks` must come next. */
  publish(plan: StepPlan, masks: readonly StepMask[] | undefined, profiled: number = 0): void {
    if (this.inFlight === STEPS_IN_FLIGHT) throw new Error('the ring is full');
    const slot = this.ring.slot(this.published++);
    encodePlan(plan, this.writer, slot.step);
    if (masks) encodeMasks(masks, slot.step);
    slot.profiled[0] = profiled;
    slot.pauses[0] = masks ? 0 : 1;
    slot.idle[0] = 0;
    Atomics.store(slot.finished, 0, 0);
    this.signal();
  }

  publishMasks(masks: readonly StepMask[]): void {
    encodeMasks(masks, this.ring.slot(this.published - 1).step);
    this.signal();
  }

  private signal(): void {
    this.ring.add(Signal.at, Signal.message - (this.settled ? Signal.settled : 0));
    this.settled = false;
  }

  /** Says that no step follows the last one for now. */
  settle(): void {
    if (this.settled) return;
    this.settled = true;
    this.ring.add(Signal.at, Signal.settled);
  }

  /** The results of the oldest step, once every rank has finished it. They are valid until `retire`. */
  oldestResults(): ResultReader | undefined {
    if (this.inFlight === 0) return undefined;
    const { finished, reports } = this.ring.slot(this.retired);
    const { ranks } = this.ring.shape;
    if (Atomics.load(finished, 0) < ranks) return undefined;
    for (let rank = 1; rank < ranks; rank++) {
      if (reports[rank * RankReport.size + RankReport.checksum] !== reports[RankReport.checksum])
        throw new Error(
          `ranks 0 and ${rank} disagree on the results of step ${this.retired + 1}, so the output cannot be trusted: ` +
            'a device or a link between two is corrupting data, and "octavo doctor" can say where',
        );
    }
    return this.readers[this.retired % STEPS_IN_FLIGHT];
  }

  /** How long a rank took over the oldest step. */
  oldestSeconds(rank: number): number {
    return this.ring.slot(this.retired).reportFloats[rank * RankReport.size + RankReport.seconds] as number;
  }

  /** What rank 0 reported with the oldest step, if anything. */
  oldestTraffic(): ExpertTraffic | undefined {
    const { reports } = this.ring.slot(this.retired);
    const { expertChoices, expertMisses, expertSwaps } = RankReport;
    if (!reports[expertChoices] && !reports[expertSwaps]) return undefined;
    return {
      choices: reports[expertChoices],
      misses: reports[expertMisses],
      swaps: reports[expertSwaps],
    } as ExpertTraffic;
  }

  retire(): void {
    this.retired++;
  }
}
