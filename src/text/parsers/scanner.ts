import { firstMatch, partialMatchStart } from '../search.js';

/** A reader written as straight-line code. It yields whenever it needs more text than has come. */
export type Reading<T> = Generator<void, T, void>;
export type Sink = (text: string) => void;

/**
 * Text that arrives in pieces. No method decides anything that later text could change, which is why every way of
 * cutting the text gives the same result.
 */
export class Scanner {
  private buffer = '';
  private ended = false;
  private recorded: string | undefined;
  /** How much of the text has been consumed. */
  position = 0;
  /** The text ended, and not because the model chose to stop. */
  cutOff = false;
  /** The text ended while a method was still waiting for something. */
  starved = false;

  feed(text: string): void {
    this.buffer += text;
  }

  end(cutOff: boolean): void {
    this.ended = true;
    this.cutOff = cutOff;
  }

  /** Keeps what is consumed from now on, until `stopRecording` returns it. */
  record(): void {
    this.recorded = '';
  }

  stopRecording(): string {
    const text = this.recorded ?? '';
    this.recorded = undefined;
    return text;
  }

  /** Streams the text before the first of `markers` to `sink`. Gives that marker, not yet consumed. */
  *upTo(markers: readonly string[], sink: Sink): Reading<string | undefined> {
    for (;;) {
      const match = firstMatch(this.buffer, markers);
      const length = match?.start ?? (this.ended ? this.buffer.length : partialMatchStart(this.buffer, markers));
      if (length > 0) sink(this.consume(length));
      this.starved ||= !match && this.ended;
      if (match || this.ended) return match?.needle;
      yield;
    }
  }

  /** As `upTo`, and consumes the marker. */
  *through(markers: readonly string[], sink: Sink): Reading<string | undefined> {
    const marker = yield* this.upTo(markers, sink);
    this.consume(marker?.length ?? 0);
    return marker;
  }

  /** The text before the first of `markers`, which is not consumed. */
  *textUpTo(markers: readonly string[]): Reading<string> {
    let text = '';
    yield* this.upTo(markers, (piece) => {
      text += piece;
    });
    return text;
  }

  /** Which of `markers` comes next, after any blanks. Consumes nothing. */
  *peek(markers: readonly string[]): Reading<string | undefined> {
    for (;;) {
      const rest = this.buffer.trimStart();
      const marker = markers.find((candidate) => rest.startsWith(candidate));
      const undecided = marker === undefined && markers.some((candidate) => candidate.startsWith(rest));
      this.starved ||= undecided && this.ended;
      if (!undecided || this.ended) return marker;
      yield;
    }
  }

  /** As `peek`, and consumes the blanks and the marker if there is one. */
  *take(markers: readonly string[]): Reading<string | undefined> {
    const marker = yield* this.peek(markers);
    if (marker !== undefined) this.consume(this.buffer.indexOf(marker) + marker.length);
    return marker;
  }

  *skipBlanks(): Reading<void> {
    for (;;) {
      this.consume(this.buffer.length - this.buffer.trimStart().length);
      if (this.buffer !== '' || this.ended) return;
      yield;
    }
  }

  private consume(length: number): string {
    const text = this.buffer.slice(0, length);
    this.buffer = this.buffer.slice(length);
    this.position += text.length;
    if (this.recorded !== undefined) this.recorded += text;
    return text;
  }
}
