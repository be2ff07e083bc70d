/** Workers that have served for this long are sound, and earlier failures no longer count. */
export const SOUND_SECONDS = 600;

const LONGEST_DELAY_SECONDS = 30;

export interface Restart {
  /** From 1, among the restarts in a row. */
  readonly number: number;
  readonly delaySeconds: number;
}

/** Whether workers that have failed are started again, and after how long. */
export class RestartPolicy {
  private inARow = 0;
  /** Restarts since a step last ended. */
  private fruitless = 0;

  constructor(private readonly limit: number) {}

  stepEnded(): void {
    this.fruitless = 0;
  }

  /** `servedSeconds` is how long ago the workers became ready, or 0 if they never did. */
  afterFailure(servedSeconds: number): Restart | undefined {
    if (servedSeconds >= SOUND_SECONDS) {
      this.inARow = 0;
      this.fruitless = 0;
    }
    if (this.inARow >= this.limit) return undefined;
    const delaySeconds = this.fruitless === 0 ? 0 : Math.min(LONGEST_DELAY_SECONDS, 2 ** (this.fruitless - 1));
    this.fruitless++;
    return { number: ++this.inARow, delaySeconds };
  }
}
