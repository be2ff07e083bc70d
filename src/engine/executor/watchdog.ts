/** The workers are called stalled after this share of the deadline. */
const STALLED_SHARE = 0.1;

const MAX_TICK_SECONDS = 1;

/** A worker that a signal has stopped for this long is not waited for, whatever the deadline. */
const STOPPED_SECONDS = 10;

/**
 * Notices when workers with work make no progress, and when one is stopped, with work or without. It counts ticks rather
 * than reading a clock, so time in which the server itself was suspended or busy does not count against the workers.
 */
export class Watchdog {
  private readonly tickSeconds: number;
  private readonly timer: NodeJS.Timeout;
  private busy = false;
  private silentSeconds = 0;
  private stoppedSeconds = 0;

  /** `silence` describes a lack of progress, as in "no step has ended". */
  constructor(
    private readonly deadlineSeconds: number,
    private readonly silence: string,
    private readonly stoppedRank: () => number | undefined,
    private readonly expired: (error: Error) => void,
  ) {
    this.tickSeconds = Math.min(MAX_TICK_SECONDS, (deadlineSeconds * STALLED_SHARE) / 2);
    this.timer = setInterval(() => this.tick(), this.tickSeconds * 1000).unref();
  }

  get isStalled(): boolean {
    return this.silentSeconds >= this.deadlineSeconds * STALLED_SHARE || this.stoppedSeconds > this.tickSeconds;
  }

  update(busy: boolean, progressed: boolean): void {
    if (progressed || !busy) this.silentSeconds = 0;
    if (progressed) this.stoppedSeconds = 0;
    this.busy = busy;
  }

  stop(): void {
    clearInterval(this.timer);
  }

  private tick(): void {
    const isProgressing = this.busy && this.silentSeconds === 0 && this.stoppedSeconds === 0;
    const stopped = isProgressing ? undefined : this.stoppedRank();
    if (this.busy) this.silentSeconds += this.tickSeconds;
    this.stoppedSeconds = stopped === undefined ? 0 : this.stoppedSeconds + this.tickSeconds;
    const { deadlineSeconds, silentSeconds, stoppedSeconds } = this;
    if (silentSeconds < deadlineSeconds && stoppedSeconds < Math.min(STOPPED_SECONDS, deadlineSeconds)) return;
    const [what, seconds] =
      stopped === undefined
        ? [this.silence, silentSeconds]
        : [`the worker of rank ${stopped} has been stopped`, stoppedSeconds];
    this.expired(new Error(`${what} for ${Number(seconds.toFixed(1))} s`));
  }
}
