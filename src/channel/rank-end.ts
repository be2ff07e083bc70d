import { resultWordsOf, StepHeader } from './layout.js';
import { RankReceipt, type Ring, Signal } from './ring.js';

/** The scheduler's side watches for stalls, so a rank only looks again now and then. */
const WAIT_MS = 60_000;

export type RankDuty = 'submit' | 'collect' | 'stop';

/** A rank's end of the ring. */
export class RankEnd {
  private taken = 0;
  private returned = 0;
  /** Only rank 0 writes its results to the ring. */
  private readonly ownResults: Int32Array | undefined;

  /** `depth` is how many steps the rank's device holds at once. */
  constructor(
    private readonly ring: Ring,
    private readonly rank: number,
    private readonly depth: number,
  ) {
    this.ownResults = rank === 0 ? undefined : new Int32Array(ring.shape.resultWords);
  }

  /**
   * Waits until there is something to do. Collecting blocks until the step ends, so a device with room for another step
   * first waits for the scheduler to publish one or to say that there is none; otherwise it would idle between steps.
   */
  nextDuty(): RankDuty {
    for (;;) {
      const signal = this.ring.read(Signal.at);
      if (signal & Signal.closed) return 'stop';
      const held = this.taken - this.returned;
      if (held === this.depth) return 'collect';
      if ((signal & -Signal.step) !== Math.imul(this.taken, Signal.step)) return 'submit';
      if (held > 0 && signal & Signal.settled) return 'collect';
      this.ring.waitWhile(Signal.at, signal, WAIT_MS);
    }
  }

  /** `Slot.profiled` of the step that the duty is about. */
  profiled(duty: 'submit' | 'collect'): number {
    return this.ring.slot(duty === 'submit' ? this.taken : this.returned).profiled[0] as number;
  }

  takeStep(): Int32Array {
    const { step } = this.ring.slot(this.taken++);
    return step.subarray(0, step[StepHeader.words]);
  }

  /** Where the results of the oldest taken step belong. */
  results(): Int32Array {
    return this.ownResults ?? this.ring.slot(this.returned).results;
  }

  returnResults(seconds: number): void {
    const results = this.results();
    const slot = this.ring.slot(this.returned++);
    const at = this.rank * RankReceipt.size;
    slot.receipts[at + RankReceipt.checksum] = checksum(results, resultWordsOf(slot.step));
    slot.receiptFloats[at + RankReceipt.seconds] = seconds;
    if (Atomics.add(slot.finished, 0, 1) === this.ring.shape.ranks - 1) this.ring.ringDoorbell();
  }
}

/** Each round is a bijection, so results that differ in one word always differ in their checksum. */
function checksum(words: Int32Array, count: number): number {
  let sum = count;
  for (let at = 0; at < count; at++) {
    sum = Math.imul(sum ^ (words[at] as number), 0x9e3779b1);
    sum ^= sum >>> 15;
  }
  return sum;
}
