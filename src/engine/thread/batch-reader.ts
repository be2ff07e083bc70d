import type { Logprob, TokenLogprobs } from '../types.js';

const NONE: readonly Logprob[] = [];

/** Reads numbers in order: those of a batch, or of a `LogprobList`, which lays logprobs out the same way. */
export class BatchReader {
  private at = 0;

  constructor(private readonly values: Float64Array | Float32Array) {}

  get atEnd(): boolean {
    return this.at >= this.values.length;
  }

  next(): number {
    return this.values[this.at++] as number;
  }

  fields<Name extends string>(names: readonly Name[]): Record<Name, number> {
    const fields = {} as Record<Name, number>;
    for (const name of names) fields[name] = this.next();
    return fields;
  }

  /** `order` sorts the top tokens. */
  logprobs(order?: (a: Logprob, b: Logprob) => number): TokenLogprobs {
    const token = this.next();
    const logprob = this.next();
    const rank = this.next();
    const topCount = this.next();
    const logprobTokenCount = this.next();
    return { token, logprob, rank, top: this.entries(topCount, order), logprobTokens: this.entries(logprobTokenCount) };
  }

  private entries(count: number, order?: (a: Logprob, b: Logprob) => number): readonly Logprob[] {
    if (count === 0) return NONE;
    const list: Logprob[] = [];
    while (list.length < count) list.push({ token: this.next(), logprob: this.next() });
    return order ? list.sort(order) : list;
  }
}

export function bestFirst(a: Logprob, b: Logprob): number {
  return a.logprob === b.logprob ? a.token - b.token : b.logprob - a.logprob;
}
