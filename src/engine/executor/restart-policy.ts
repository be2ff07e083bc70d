/** Workers that have served for this long are stable, and earlier failures no longer count. */
export const SOUND_SECONDS = 600;

const MAX_DELAY_SECONDS = 30;

export interface Restart {
  /** From 1, among the restarts in a row. */
  readonly number: number;
  readonly delaySeconds: number;
}

/** Whether workers that have failed are started again, and after how long. */
export class RestartPolicy {
  private inARow = 0;
  /** Restarts since a step last ended. */
  private sinceLastStep = 0;

  constructor(private readonly limit: number) {}

  stepEnded(): void {
    this.sinceLastStep = 0;
  }

  /** `servedSeconds` is how long ago the workers became ready, or 0 if they never did. */
  afterFailure(servedSeconds: number): Restart | undefined {
    if (servedSeconds >= SOUND_SECONDS) {
      this.inARow = 0;
      this.sinceLastStep = 0;
    }
    if (this.inARow >= this.limit) return undefined;
    const delaySeconds = this.sinceLastStep === 0 ? 0 : Math.min(MAX_DELAY_SECONDS, 2 ** (this.sinceLastStep - 1));
    this.sinceLastStep++;
    return { number: ++this.inARow, delaySeconds };
  }
}
