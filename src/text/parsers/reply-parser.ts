import { randomBytes } from 'node:crypto';
import { type PropertyTypes, typesOfProperty } from '../json/schema.js';
import { THINK_CLOSE, THINK_OPEN, type ThinkingState } from '../thinking.js';
import { markersOf, openersOf, TOOL_FORMATS, type ToolFormatName } from './formats.js';
import { type Reading, Scanner } from './scanner.js';
import type { CallWriter, Part, ToolFormat } from './types.js';

export interface ReplyShape {
  readonly thinking: ThinkingState;
  /** Absent: the reply holds no calls. */
  readonly calls?:
    | {
        readonly format: ToolFormatName;
        /** By tool. */
        readonly types: ReadonlyMap<string, PropertyTypes>;
        /** False drops every call after the first. */
        readonly several: boolean;
        /** The answer is calls or text, and text that only mentions a marker stays text. */
        readonly isExclusive?: boolean;
      }
    | undefined;
}

export const PLAIN_TEXT: ReplyShape = { thinking: 'closed' };

/** Adds `part` to `parts`, as more of the last one if it is text of the same kind. */
export function appendPart(parts: Part[], part: Part): void {
  const last = parts.at(-1);
  if (!('text' in part)) parts.push(part);
  else if (last?.type === part.type) parts[parts.length - 1] = { type: part.type, text: last.text + part.text };
  else if (part.text !== '') parts.push(part);
}

/** Splits a model's text into reasoning, content and tool calls while it is being written. */
export class ReplyParser {
  private readonly scanner = new Scanner();
  private readonly format: ToolFormat | undefined;
  private readonly reading: Reading<void>;
  private parts: Part[] = [];
  private callCount = 0;
  /** Blanks at the end of the content, which belong to a call if one follows. */
  private blanks = '';
  readonly markers: readonly string[];
  isReasoning: boolean;
  /** Where in the text the reasoning ended, once it has. */
  answerStart: number | undefined;

  constructor(private readonly shape: ReplyShape) {
    this.format = shape.calls && TOOL_FORMATS[shape.calls.format];
    const thinkMarkers = shape.thinking === 'closed' ? [] : [THINK_OPEN, THINK_CLOSE];
    this.markers = [...thinkMarkers, ...(this.format ? markersOf(this.format) : [])];
    this.isReasoning = shape.thinking === 'open';
    this.reading = this.readReply();
  }

  push(text: string): Part[] {
    this.scanner.feed(text);
    return this.advance();
  }

  /** `cutOff`: the model did not choose to stop here. */
  end(cutOff: boolean): Part[] {
    this.scanner.end(cutOff);
    return this.advance();
  }

  private advance(): Part[] {
    this.reading.next();
    const { parts } = this;
    this.parts = [];
    return parts;
  }

  private emit(part: Part): void {
    appendPart(this.parts, part);
  }

  private *readReply(): Reading<void> {
    if (this.shape.thinking !== 'closed') yield* this.readReasoning();
    const { format, scanner } = this;
    this.answerStart = scanner.position;
    const mayCall = format && (!this.shape.calls?.isExclusive || (yield* scanner.peek(openersOf(format))));
    if (mayCall) yield* this.readAnswer(format);
    else yield* scanner.upTo([], (text) => this.emit({ type: 'content', text }));
  }

  private *readReasoning(): Reading<void> {
    if (yield* this.scanner.take([THINK_OPEN])) this.isReasoning = true;
    if (!this.isReasoning) return;
    const enders = [THINK_CLOSE, ...(this.format ? openersOf(this.format) : [])];
    const ender = yield* this.scanner.upTo(enders, (text) => this.emit({ type: 'reasoning', text }));
    this.isReasoning = false;
    if (ender === THINK_CLOSE) yield* this.scanner.take([THINK_CLOSE]);
  }

  private writeContent(text: string): void {
    const all = this.blanks + text;
    const visible = all.trimEnd();
    this.emit({ type: 'content', text: visible });
    this.blanks = all.slice(visible.length);
  }

  private *readAnswer(format: ToolFormat): Reading<void> {
    const { scanner } = this;
    const markers = [...openersOf(format), ...(format.section?.end ?? [])];
    for (;;) {
      const marker = yield* scanner.through(markers, (text) => this.writeContent(text));
      if (marker === undefined) break;
      if (marker === format.callBegin) {
        const callsBefore = this.callCount;
        scanner.record();
        yield* format.readCall(scanner, this.newCallWriter());
        const consumed = scanner.stopRecording();
        // What is left of a call that was cut off is neither a call nor an answer.
        if (scanner.cutOff && scanner.starved) return;
        if (this.callCount === callsBefore) {
          this.writeContent(marker + consumed);
          continue;
        }
      }
      this.blanks = '';
      yield* scanner.skipBlanks();
      if (!(yield* scanner.peek(markers)) && scanner.starved && scanner.cutOff) return;
    }
    this.emit({ type: 'content', text: this.blanks });
  }

  private newCallWriter(): CallWriter {
    const wanted = this.shape.calls?.several || this.callCount === 0;
    const emit = (part: Part): void => (wanted ? this.emit(part) : undefined);
    let tool = '';
    return {
      open: (name, id = `call_${randomBytes(12).toString('hex')}`) => {
        tool = name;
        this.callCount++;
        emit({ type: 'call', id, name });
      },
      write: (text) => emit({ type: 'arguments', text }),
      close: () => emit({ type: 'callEnd' }),
      typesOf: (parameter) => {
        const types = this.shape.calls?.types.get(tool);
        return types ? typesOfProperty(types, parameter) : [];
      },
    };
  }
}
