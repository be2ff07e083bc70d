import { resultWordsOf, StepHeader } from './layout.js';
import { type ExpertTraffic, RankReport, type Ring, Signal } from './ring.js';

/** The scheduler's side watches for stalls, so a rank wakes only now and then. */
const WAIT_MS = 60_000;

/** How often rank 0 polls whether a paused step has reached its sampler. */
const IDLE_POLL_MS = 1;

export type RankAction = 'submit' | 'resume' | 'collect' | 'stop';

/** A rank's end of the ring. */
export class RankEnd {
  private taken = 0;
  private returned = 0;
  private messages = 0;
  /** Whether the last step that was taken awaits its masks. */
  isPaused = false;
  /** Only rank 0 writes its results to the ring. */
  private readonly ownResults: Int32Array | undefined;

  /** `depth` is how many steps the rank's device holds at once. */
  constructor(
    private readonly ring: Ring,
    private readonly rank: number,
    private readonly depth: number,
    private readonly isDeviceIdle: () => boolean,
  ) {
    this.ownResults = rank === 0 ? undefined : new Int32Array(ring.shape.resultWords);
  }

  /**
   * Waits until there is something to do. Collecting blocks until the step ends, so a device with room for another step
   * first waits for the scheduler to publish one or to say that there is none; otherwise it would idle between steps.
   */
  nextAction(): RankAction {
    for (;;) {
      const signal = this.ring.read(Signal.at);
      if (signal & Signal.closed) return 'stop';
      const held = this.taken - this.returned;
      // A paused step's masks may depend on the results of the one before it.
      if (this.isPaused ? held > 1 : held === this.depth) return 'collect';
      // The mask drops the two flags, which leaves the count of messages.
      if ((signal & -Signal.message) !== Math.imul(this.messages, Signal.message))
        return this.isPaused ? 'resume' : 'submit';
      if (!this.isPaused && held > 0 && signal & Signal.settled) return 'collect';
      const polls = this.isPaused && this.rank === 0;
      if (!this.ring.waitWhile(Signal.at, signal, polls ? IDLE_POLL_MS : WAIT_MS) && polls && this.isDeviceIdle())
        Atomics.store(this.ring.slot(this.taken - 1).idle, 0, 1);
    }
  }

  /** `Slot.profiled` of the step that the action is for. */
  profiled(action: 'submit' | 'collect'): number {
    return this.ring.slot(action === 'submit' ? this.taken : this.returned).profiled[0] as number;
  }

  /** The next step, or the paused one again, with its masks. */
  takeStep(): Int32Array {
    const { step, pauses } = this.ring.slot(this.isPaused ? this.taken - 1 : this.taken++);
    this.isPaused = !this.isPaused && pauses[0] === 1;
    this.messages++;
    return step.subarray(0, step[StepHeader.words]);
  }

  /** Where the results of the oldest taken step belong. */
  results(): Int32Array {
    return this.ownResults ?? this.ring.slot(this.returned).results;
  }

  returnResults(seconds: number, traffic?: ExpertTraffic): void {
    const results = this.results();
    const slot = this.ring.slot(this.returned++);
    const at = this.rank * RankReport.size;
    slot.reports[at + RankReport.checksum] = checksum(results, resultWordsOf(slot.step));
    slot.reportFloats[at + RankReport.seconds] = seconds;
    slot.reports[at + RankReport.expertChoices] = traffic?.choices ?? 0;
    slot.reports[at + RankReport.expertMisses] = traffic?.misses ?? 0;
    slot.reports[at + RankReport.expertSwaps] = traffic?.swaps ?? 0;
    if (Atomics.add(slot.finished, 0, 1) === this.ring.shape.ranks - 1) this.ring.ringDoorbell();
  }
}

/**
 * Each round is a bijection (the multiplier, 2^32 over the golden ratio, is odd), so results that differ in one word
 * always differ in their checksum.
 */
function checksum(words: Int32Array, count: number): number {
  let sum = count;
  for (let at = 0; at < count; at++) {
    sum = Math.imul(sum ^ (words[at] as number), 0x9e3779b1);
    sum ^= sum >>> 15;
  }
  return sum;
}
