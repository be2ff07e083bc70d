// The shared memory between the scheduler and the ranks: two slots, each holding a step and then its results.
// The scheduler publishes a step once and every rank reads it. Rank 0 returns the results, and all return a checksum.
// The queue of copies to and from the host tier lies here too.
import { loadAddon } from '../addon/load.js';
import type { CopyWords } from '../addon/types.js';
import { asFloats, COPY_QUEUE_LENGTH, PageCopy } from './layout.js';

/** One step runs while the next is planned and queued. */
export const STEPS_IN_FLIGHT = 2;

/** Words that different processes write are a cache line apart. */
const LINE = 16;

/** What the ranks wait on: the count of published steps and late masks, which wraps, above two flags. */
export const Signal = {
  at: 0,
  closed: 1,
  /** The scheduler has nothing to queue behind the last published step, so the ranks need not wait for it. */
  settled: 2,
  message: 4,
} as const;

/** What the scheduler waits on. It changes when a step ends and when a command is sent. */
export const DOORBELL_AT = LINE;

export const RankReport = {
  checksum: 0,
  seconds: 1,
  expertChoices: 2,
  expertMisses: 3,
  expertSwaps: 4,
  size: LINE,
} as const;

/** The router's choices, those of them that a kernel read from host memory, and the swaps that followed. */
export type ExpertTraffic = Readonly<Record<'choices' | 'misses' | 'swaps', number>>;

export interface RingShape {
  readonly ranks: number;
  readonly stepWords: number;
  readonly resultWords: number;
}

export interface Slot {
  /** One word: how many ranks have finished the step. */
  readonly finished: Int32Array;
  /** One word: 0, or the step's number in the profile that is being recorded. */
  readonly profiled: Int32Array;
  /** One word: 1 if the step pauses before its sampler, until the next message brings its masks. */
  readonly pauses: Int32Array;
  /** One word: 1 once the paused step's forward pass has ended. */
  readonly idle: Int32Array;
  /** A `RankReport` for each rank. */
  readonly reports: Int32Array;
  readonly reportFloats: Float32Array;
  readonly step: Int32Array;
  readonly results: Int32Array;
}

const CONTROL_WORDS = 2 * LINE;
const QUEUE_WORDS = COPY_QUEUE_LENGTH * PageCopy.size;

function wholeLines(words: number): number {
  return Math.ceil(words / LINE) * LINE;
}

/** Returns the file descriptor of a new ring. */
export function createRing({ ranks, stepWords, resultWords }: RingShape): number {
  const slotWords = 4 * LINE + ranks * RankReport.size + wholeLines(stepWords) + wholeLines(resultWords);
  const copyWords = QUEUE_WORDS + (1 + ranks) * LINE;
  return loadAddon().createRegion(
    (CONTROL_WORDS + copyWords + STEPS_IN_FLIGHT * slotWords) * Int32Array.BYTES_PER_ELEMENT,
  );
}

/** One thread's mapping of a ring. */
export class Ring {
  readonly control: Int32Array;
  private readonly copies: readonly CopyWords[];
  private readonly slots: readonly Slot[];
  private readonly addon = loadAddon();

  constructor(
    fd: number,
    readonly shape: RingShape,
  ) {
    const words = new Int32Array(this.addon.mapRegion(fd));
    let at = 0;
    const take = (count: number): Int32Array => {
      const part = words.subarray(at, at + count);
      at += wholeLines(count);
      return part;
    };
    this.control = take(CONTROL_WORDS);
    const [queue, published] = [take(QUEUE_WORDS), take(1)];
    this.copies = Array.from({ length: shape.ranks }, () => ({ queue, published, done: take(1) }));
    this.slots = Array.from({ length: STEPS_IN_FLIGHT }, () => {
      const [finished, profiled, pauses, idle] = [take(1), take(1), take(1), take(1)];
      const reports = take(shape.ranks * RankReport.size);
      const [step, results] = [take(shape.stepWords), take(shape.resultWords)];
      return { finished, profiled, pauses, idle, reports, reportFloats: asFloats(reports), step, results };
    });
  }

  slot(step: number): Slot {
    return this.slots[step % STEPS_IN_FLIGHT] as Slot;
  }

  copyWords(rank: number): CopyWords {
    return this.copies[rank] as CopyWords;
  }

  read(at: number): number {
    return Atomics.load(this.control, at);
  }

  /** False means that the time ran out. */
  waitWhile(at: number, value: number, timeoutMs: number): boolean {
    return this.addon.waitWhile(this.control, at, value, timeoutMs);
  }

  add(at: number, amount: number): void {
    Atomics.add(this.control, at, amount);
    this.addon.wake(this.control, at);
  }

  ringDoorbell(): void {
    this.add(DOORBELL_AT, 1);
  }

  /** Tells every rank to stop, and wakes whoever waits. */
  close(): void {
    Atomics.or(this.control, Signal.at, Signal.closed);
    this.addon.wake(this.control, Signal.at);
    this.ringDoorbell();
  }
}
