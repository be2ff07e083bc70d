import { THINK_CLOSE, THINK_OPEN } from '../thinking.js';
import { CodeSpans } from './code-spans.js';
import { closersOf, headOf, openersOf, TOOL_FORMATS } from './formats.js';
import { PartWriter } from './part-writer.js';
import type { Reading, Scanner, Sink } from './scanner.js';
import type { CallShape, ReplyShape } from './shape.js';
import type { ToolFormat } from './types.js';

/** Reads a reply's reasoning, which ends at its closing tag, or at a call if the model never closes it. */
export class ReasoningReader {
  private readonly code = new CodeSpans();
  /** How many tokens came before it, and before its end. */
  private first: number | undefined;
  private last: number | undefined;
  /** It is known to go on to this position, whatever calls it drafts. */
  private knownEnd = 0;
  /** A closing tag has come, and only later text can tell whether that was its end. */
  mayHaveEnded = false;

  constructor(
    private readonly scanner: Scanner,
    private readonly shape: ReplyShape,
  ) {
    if (shape.thinking === 'open') this.first = 0;
  }

  get isOpen(): boolean {
    return this.first !== undefined && this.last === undefined;
  }

  /** With the token that ended it. */
  get tokens(): number {
    return this.first === undefined ? 0 : (this.last ?? this.scanner.pieceCount) - this.first;
  }

  /** Says whether a call ended it. */
  *read(sink: Sink): Reading<boolean> {
    const { scanner, shape } = this;
    if (shape.thinking !== 'closed' && (yield* scanner.take([THINK_OPEN]))) this.first ??= scanner.piecesRead;
    if (this.first === undefined) return false;
    const markers = [THINK_CLOSE, ...(shape.calls ? openersOf(TOOL_FORMATS[shape.calls.format]) : [])];
    const write = (text: string): void => {
      this.code.read(text);
      sink(text);
    };
    for (;;) {
      const marker = yield* scanner.upTo(markers, write);
      const calls = marker === THINK_CLOSE ? undefined : shape.calls;
      if (marker === undefined || (yield* calls ? this.isAtCall(calls) : this.isAtClose(this.first))) {
        this.last = scanner.piecesRead;
        if (marker === THINK_CLOSE) scanner.consume(marker.length);
        return marker !== undefined && marker !== THINK_CLOSE;
      }
      write(scanner.consume(marker.length));
    }
  }

  private *isAtClose(first: number): Reading<boolean> {
    const { budget = Number.POSITIVE_INFINITY, isBound } = this.shape;
    // A tag that is forced may fall anywhere.
    if (this.scanner.piecesRead - first > budget) return true;
    if (isBound) return !this.code.seemToHoldMarker();
    return !(yield* this.inDoubt(this.code.holdMarker(this.scanner)));
  }

  private *isAtCall(calls: CallShape): Reading<boolean> {
    const { scanner, code } = this;
    const format: ToolFormat = TOOL_FORMATS[calls.format];
    if (this.shape.isBound) return !code.seemToHoldMarker() && (yield* scanner.lookAhead(this.hasHead(format, calls)));
    if (scanner.position < this.knownEnd || (yield* code.holdMarker(scanner))) return false;
    return (
      (yield* scanner.finds('call', this.opensCall(format, calls))) && (yield* scanner.lookAhead(this.isFinal(format)))
    );
  }

  private *hasHead(format: ToolFormat, { types }: CallShape): Reading<boolean> {
    yield* this.scanner.take(format.section?.begin ?? []);
    return (yield* this.scanner.take([...types.keys()].map((name) => headOf(format, name)))) !== undefined;
  }

  private *opensCall(format: ToolFormat, calls: CallShape): Reading<boolean> {
    const { scanner } = this;
    yield* scanner.take(format.section?.begin ?? []);
    if (!(yield* scanner.take([format.callBegin]))) return false;
    const call = new PartWriter(calls);
    const reading = format.readCall(scanner, call);
    while (!reading.next().done && call.name === undefined) yield;
    return call.name !== undefined;
  }

  /** A call was only a draft if an answer follows it. */
  private *isFinal(format: ToolFormat): Reading<boolean> {
    const { scanner } = this;
    const text = (yield* scanner.textUpTo([THINK_CLOSE])).trimEnd();
    this.knownEnd = scanner.position;
    if (yield* scanner.takeAtOnce([THINK_CLOSE])) {
      if (!closersOf(format).some((closer) => text.endsWith(closer))) return false;
      yield* this.inDoubt(scanner.skipBlanks());
    }
    return (yield* scanner.upcoming(1)) === '' && !scanner.cutOff;
  }

  private *inDoubt<T>(reading: Reading<T>): Reading<T> {
    this.mayHaveEnded = true;
    const result = yield* reading;
    this.mayHaveEnded = false;
    return result;
  }
}
