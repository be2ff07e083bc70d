/** The engine is called stalled after this share of the deadline. */
const STALLED_SHARE = 0.1;

const LONGEST_TICK_SECONDS = 1;

/** A worker that a signal has stopped for this long is not waited for, whatever the deadline. */
const STOPPED_SECONDS = 10;

/**
 * Notices when there is work and no step ends. It counts ticks rather than reading a clock, so time in which the server
 * itself was suspended or busy is not held against the workers. Its timer runs only while there is work.
 */
export class Watchdog {
  private readonly tickSeconds: number;
  private timer: NodeJS.Timeout | undefined;
  private busy = false;
  private silentSeconds = 0;
  private stoppedSeconds = 0;

  constructor(
    private readonly deadlineSeconds: number,
    private readonly stoppedRank: () => number | undefined,
    private readonly expired: (error: Error) => void,
  ) {
    this.tickSeconds = Math.min(LONGEST_TICK_SECONDS, (deadlineSeconds * STALLED_SHARE) / 2);
  }

  get isStalled(): boolean {
    return this.busy && this.silentSeconds >= this.deadlineSeconds * STALLED_SHARE;
  }

  update(busy: boolean, stepEnded: boolean): void {
    if (stepEnded || !busy) {
      this.silentSeconds = 0;
      this.stoppedSeconds = 0;
    }
    this.busy = busy;
    if (busy) this.timer ??= setInterval(() => this.tick(), this.tickSeconds * 1000).unref();
  }

  stop(): void {
    this.busy = false;
    clearInterval(this.timer);
    this.timer = undefined;
  }

  private tick(): void {
    if (!this.busy) {
      this.stop();
      return;
    }
    const stopped = this.silentSeconds > 0 ? this.stoppedRank() : undefined;
    this.silentSeconds += this.tickSeconds;
    this.stoppedSeconds = stopped === undefined ? 0 : this.stoppedSeconds + this.tickSeconds;
    if (this.silentSeconds < this.deadlineSeconds && this.stoppedSeconds < STOPPED_SECONDS) return;
    const cause = stopped === undefined ? '' : `: the worker of rank ${stopped} is stopped`;
    this.expired(new Error(`no step has ended for ${Number(this.silentSeconds.toFixed(1))} s${cause}`));
  }
}
