import type { ResultReader } from '../../channel/result-reader.js';
import type { Finish, SchedulerSink } from '../scheduler/types.js';
import { FINISHES, HEADER_FIELDS, RecordKind } from './protocol.js';

/** Encodes the scheduler's events as records, for the main thread. */
export class BatchWriter implements SchedulerSink {
  private values = new Float64Array(4096);
  private size: number = HEADER_FIELDS.length;

  /** Failures are rare and carry text, so they are sent as messages of their own. */
  constructor(readonly failed: (request: number, error: unknown) => void) {}

  get hasRecords(): boolean {
    return this.size > HEADER_FIELDS.length;
  }

  step(rows: number, ranks: number, secondsOf: (rank: number) => number): void {
    this.open(RecordKind.step, rows);
    for (let rank = 0; rank < ranks; rank++) this.push(secondsOf(rank));
  }

  started(request: number): void {
    this.open(RecordKind.started, request);
  }

  promptLogprob(request: number, results: ResultReader, output: number): void {
    this.open(RecordKind.promptLogprob, request);
    this.pushLogprobs(results.target(output), results, output);
  }

  promptRead(request: number, cachedTokens: number): void {
    this.open(RecordKind.promptRead, request);
    this.push(cachedTokens);
  }

  token(request: number, sample: number, finish: Finish, results: ResultReader, output: number): void {
    this.open(RecordKind.token, request);
    this.push(sample);
    this.push(FINISHES.indexOf(finish));
    this.pushLogprobs(results.token(output), results, output);
  }

  empty(request: number, sample: number): void {
    this.open(RecordKind.empty, request);
    this.push(sample);
  }

  preempted(request: number): void {
    this.open(RecordKind.preempted, request);
  }

  drafts(request: number, checked: number, accepted: number): void {
    this.open(RecordKind.drafts, request);
    this.push(checked);
    this.push(accepted);
  }

  /** Ends the batch. */
  take(header: readonly number[] = []): Float64Array {
    this.values.set(header);
    const batch = this.values.slice(0, this.size);
    this.size = HEADER_FIELDS.length;
    return batch;
  }

  private open(kind: number, firstField: number): void {
    this.push(kind);
    this.push(firstField);
  }

  private pushLogprobs(token: number, results: ResultReader, output: number): void {
    const topCount = results.topCount(output);
    const logprobTokenCount = results.logprobTokenCount(output);
    this.push(token);
    this.push(results.logprob(output));
    this.push(results.rank(output));
    this.push(topCount);
    this.push(logprobTokenCount);
    for (let entry = 0; entry < topCount + logprobTokenCount; entry++) {
      this.push(results.entryToken(output, entry));
      this.push(results.entryValue(output, entry));
    }
  }

  private push(value: number): void {
    if (this.size === this.values.length) {
      const grown = new Float64Array(2 * this.size);
      grown.set(this.values);
      this.values = grown;
    }
    this.values[this.size++] = value;
  }
}
