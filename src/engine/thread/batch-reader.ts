import type { Logprob, TokenLogprobs } from '../types.js';
import { BatchHeader } from './protocol.js';

const NONE: readonly Logprob[] = [];

/** Walks the records of a batch. */
export class BatchReader {
  private at: number = BatchHeader.size;

  constructor(private readonly values: Float64Array) {}

  get atEnd(): boolean {
    return this.at >= this.values.length;
  }

  header(field: keyof typeof BatchHeader): number {
    return this.values[BatchHeader[field]] as number;
  }

  next(): number {
    return this.values[this.at++] as number;
  }

  logprobs(): TokenLogprobs {
    const token = this.next();
    const logprob = this.next();
    const rank = this.next();
    const topCount = this.next();
    const logprobTokenCount = this.next();
    const top = topCount === 0 ? NONE : this.entries(topCount).sort(bestFirst);
    return {
      token,
      logprob,
      rank,
      top,
      logprobTokens: logprobTokenCount === 0 ? NONE : this.entries(logprobTokenCount),
    };
  }

  private entries(count: number): Logprob[] {
    return Array.from({ length: count }, () => ({ token: this.next(), logprob: this.next() }));
  }
}

function bestFirst(a: Logprob, b: Logprob): number {
  return a.logprob === b.logprob ? a.token - b.token : b.logprob - a.logprob;
}
