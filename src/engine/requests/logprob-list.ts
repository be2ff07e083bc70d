import { BatchReader } from '../thread/batch-reader.js';
import type { TokenLogprobs } from '../types.js';

/** What a token or an alternative takes in a list, with its share of the room that is left to grow. */
export const LOGPROB_BYTES = 12;

const EMPTY = new Float32Array(0);

/** Holds many positions' logprobs in an eighth of the memory of objects. Token ids are exact in a float. */
export class LogprobList implements Iterable<TokenLogprobs> {
  private values = EMPTY;
  private size = 0;

  push({ token, logprob, rank, top, logprobTokens }: TokenLogprobs): void {
    const values = this.reserve(5 + 2 * (top.length + logprobTokens.length));
    values.set([token, logprob, rank, top.length, logprobTokens.length], this.size);
    this.size += 5;
    for (const entries of [top, logprobTokens]) {
      for (const entry of entries) {
        values[this.size++] = entry.token;
        values[this.size++] = entry.logprob;
      }
    }
  }

  append(other: LogprobList): void {
    if (other.size === 0) return;
    this.reserve(other.size).set(other.values.subarray(0, other.size), this.size);
    this.size += other.size;
  }

  /** Goes over what the list holds now, however it grows meanwhile. */
  [Symbol.iterator](): IterableIterator<TokenLogprobs> {
    return read(new BatchReader(this.values.subarray(0, this.size)));
  }

  private reserve(more: number): Float32Array {
    if (this.size + more > this.values.length) {
      const grown = new Float32Array(Math.max(this.size + more, Math.ceil(1.5 * this.size)));
      grown.set(this.values);
      this.values = grown;
    }
    return this.values;
  }
}

function* read(reader: BatchReader): Generator<TokenLogprobs> {
  while (!reader.atEnd) yield reader.logprobs();
}
