import { asFloats, OutputResult, StepHeader, StepOutput, TokenValue } from './layout.js';

/** Reads results in place. It follows whatever its two arrays hold, so one reader serves step after step. */
export class ResultReader {
  private readonly floats: Float32Array;

  constructor(
    private readonly step: Int32Array,
    private readonly results: Int32Array,
  ) {
    this.floats = asFloats(results);
  }

  get rowCount(): number {
    return this.step[StepHeader.rowCount] as number;
  }

  get outputCount(): number {
    return this.step[StepHeader.outputCount] as number;
  }

  /** The prompt token whose logprob the output gives, or `SAMPLE`. */
  target(output: number): number {
    return this.asked(output, StepOutput.target);
  }

  token(output: number): number {
    return this.results[output * OutputResult.size + OutputResult.token] as number;
  }

  logprob(output: number): number {
    return this.floats[output * OutputResult.size + OutputResult.logprob] as number;
  }

  rank(output: number): number {
    return this.results[output * OutputResult.size + OutputResult.rank] as number;
  }

  status(output: number): number {
    return this.results[output * OutputResult.size + OutputResult.status] as number;
  }

  topCount(output: number): number {
    return this.asked(output, StepOutput.topCount);
  }

  logprobTokenCount(output: number): number {
    return this.asked(output, StepOutput.logprobTokenCount);
  }

  /** An output's entries are its top tokens, in any order, and then its logprob token ids. */
  entryToken(output: number, entry: number): number {
    return this.results[this.entryAt(output, entry) + TokenValue.token] as number;
  }

  entryValue(output: number, entry: number): number {
    return this.floats[this.entryAt(output, entry) + TokenValue.value] as number;
  }

  /** The token that a pass gave for one of the step's drafts. It is negative where a lookup found none. */
  drafted(draft: number, pass: number): number {
    const { step } = this;
    const at = (step[StepHeader.draftedAt] as number) + pass * (step[StepHeader.draftCount] as number);
    return this.results[at + draft] as number;
  }

  private entryAt(output: number, entry: number): number {
    return this.asked(output, StepOutput.reportAt) + entry * TokenValue.size;
  }

  private asked(output: number, field: number): number {
    return this.step[(this.step[StepHeader.outputsAt] as number) + output * StepOutput.size + field] as number;
  }
}
