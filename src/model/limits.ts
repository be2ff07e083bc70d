/** What a step may hold. The scheduler keeps within these, and the buffers are sized by them. */
export interface StepLimits {
  readonly rows: number;
  readonly outputs: number;
  readonly sequences: number;
  readonly stepWords: number;
  readonly resultWords: number;
  readonly pageSize: number;
  /** The longest sequence, in tokens. */
  readonly length: number;
}
