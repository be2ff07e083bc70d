import { StopMatcher } from '../stop-matcher.js';
import { THINK_CLOSE, THINK_OPEN } from '../thinking.js';
import { CodeSpans } from './code-spans.js';
import { markersOf, openersOf, TOOL_FORMATS } from './formats.js';
import { PartWriter } from './part-writer.js';
import { ReasoningReader } from './reasoning.js';
import { type Reading, Scanner } from './scanner.js';
import type { CallShape, ReplyShape } from './shape.js';
import type { Part, ToolFormat } from './types.js';

/** What ended a reply: the model, a stop token of the request's, or a limit. */
export type EndCause = 'model' | 'stopToken' | 'length';

/** Adds `part` to `parts`, as more of the last one if it is text of the same kind. */
export function appendPart(parts: Part[], part: Part): void {
  const last = parts.at(-1);
  if (!('text' in part)) parts.push(part);
  else if (last?.type === part.type) parts[parts.length - 1] = { type: part.type, text: last.text + part.text };
  else if (part.text !== '') parts.push(part);
}

/** Splits a model's text into reasoning, content and tool calls while it is being written. Only content has stops. */
export class ReplyParser {
  private readonly scanner = new Scanner();
  private readonly reading: Reading<void>;
  private parts: Part[] = [];
  private callCount = 0;
  private isInSection = false;
  private code = new CodeSpans();
  /** Blanks at the end of the content, which belong to a call if one follows. */
  private blanks = '';
  private cause: EndCause | undefined;
  private answerStart: number | undefined;
  private answerEnd: number | undefined;
  readonly markers: readonly string[];
  readonly reasoning: ReasoningReader;

  /** No stop string counts within the first `minTokens`. */
  constructor(
    private readonly shape: ReplyShape,
    private readonly stops: StopMatcher = new StopMatcher([], false),
    private readonly minTokens: number = 0,
  ) {
    const thinkMarkers = shape.thinking === 'closed' ? [] : [THINK_OPEN, THINK_CLOSE];
    this.markers = [...thinkMarkers, ...(shape.calls ? markersOf(TOOL_FORMATS[shape.calls.format]) : [])];
    this.reasoning = new ReasoningReader(this.scanner, shape);
    this.reading = this.readReply();
  }

  /** The text after the reasoning, with its calls as the model wrote them. Absent until it is known where that starts. */
  get answer(): string | undefined {
    return this.answerStart === undefined ? undefined : this.scanner.text.slice(this.answerStart, this.answerEnd);
  }

  /** Takes the text of one token. */
  push(text: string): Part[] {
    this.scanner.feed(text);
    return this.advance();
  }

  end(cause: EndCause): Part[] {
    this.cause = cause;
    this.scanner.end(cause === 'length');
    return this.advance();
  }

  private advance(): Part[] {
    this.reading.next();
    const { parts } = this;
    this.parts = [];
    return parts;
  }

  private emit(part: Part): void {
    if (this.answerEnd === undefined) appendPart(this.parts, part);
  }

  private *readReply(): Reading<void> {
    const { scanner } = this;
    const { calls } = this.shape;
    const isAtCall = yield* this.reasoning.read((text) => this.emit({ type: 'reasoning', text }));
    this.answerStart = scanner.position;
    const mayCall = calls && (!calls.isExclusive || (yield* scanner.peek(openersOf(TOOL_FORMATS[calls.format]))));
    if (mayCall) yield* this.readAnswer(calls, isAtCall);
    else yield* scanner.upTo([], (text) => this.writeContent(text, false));
    this.endContent(true);
  }

  private writeContent(text: string, holdsBlanks: boolean): void {
    const { scanner, stops } = this;
    if (this.answerEnd !== undefined) return;
    this.show(stops.push(text, scanner.piecesRead > this.minTokens), holdsBlanks && stops.matched === undefined);
    if (stops.matched !== undefined) this.answerEnd = scanner.position - stops.dropped;
  }

  private endContent(keepsBlanks: boolean): void {
    this.show(this.stops.flush(), !keepsBlanks);
    this.blanks = '';
  }

  private show(text: string, holdsBlanks: boolean): void {
    const visible = holdsBlanks ? text.trimEnd() : text;
    if (visible !== '' || !holdsBlanks) {
      this.emit({ type: 'content', text: this.blanks + visible });
      this.blanks = '';
    }
    this.blanks += text.slice(visible.length);
  }

  /** After reasoning that `isUnclosed`, its closing tag may still follow a call. */
  private *readAnswer(calls: CallShape, isUnclosed: boolean): Reading<void> {
    const { scanner } = this;
    const format: ToolFormat = TOOL_FORMATS[calls.format];
    const markers = [...openersOf(format), ...(format.section?.end ?? [])];
    const write = (text: string): void => {
      this.code.read(text);
      this.writeContent(text, true);
    };
    for (let marker = yield* scanner.upTo(markers, write); marker; marker = yield* scanner.upTo(markers, write)) {
      const isCode = yield* this.code.holdMarker(scanner);
      const goBack = scanner.bookmark();
      scanner.consume(marker.length);
      const isStructure = !isCode && scanner.maySearch('call') && (yield* this.readStructure(marker, format, calls));
      if (isStructure) {
        this.endContent(false);
        this.code = new CodeSpans();
        if (isUnclosed) yield* scanner.take([THINK_CLOSE]);
        yield* scanner.skipBlanks();
        yield* scanner.peek(markers);
      }
      // What is left of a call that was cut off is neither a call nor an answer.
      if (scanner.wasCutShort) return this.endContent(false);
      if (isStructure) continue;
      goBack('call');
      write(scanner.consume(marker.length));
    }
  }

  /** Reads from after the marker. False if that was only text. */
  private *readStructure(marker: string, format: ToolFormat, calls: CallShape): Reading<boolean> {
    const { scanner, isInSection } = this;
    if (format.section?.end.includes(marker)) {
      this.isInSection = false;
      return isInSection;
    }
    if (marker !== format.callBegin && !(yield* scanner.take([format.callBegin]))) return false;
    const isWanted = calls.several || this.callCount === 0;
    const emit = (part: Part): void => {
      if (part.type === 'call') this.endContent(false);
      if (isWanted) this.emit(part);
    };
    const call = new PartWriter(calls, emit, () => this.cause === 'model');
    yield* format.readCall(scanner, call);
    if (call.name === undefined) return false;
    this.callCount++;
    this.isInSection = true;
    return true;
  }
}
