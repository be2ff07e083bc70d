import type { Reading, Scanner } from './scanner.js';

const FENCE_LENGTH = 3;
const isBlank = (character: string): boolean => character.trim() === '';

/** Follows Markdown's backticks, since a marker in code is only a mention. Inline code ends with its line. */
export class CodeSpans {
  /** The backticks just read, and the character before them. */
  private run = 0;
  private previous = '\n';
  private isLineBlank = true;
  private span: { readonly length: number; readonly isFence: boolean; hasBlank: boolean; closes?: true } | undefined;
  /** The last span ended in backticks that do not look like the start of another. */
  private wasClosed = false;

  read(text: string): void {
    for (const character of text) {
      if (character === '`') {
        this.run++;
        continue;
      }
      this.endRun(character);
      if (this.span && !this.span.isFence && isBlank(character)) {
        this.span = character === '\n' ? undefined : { ...this.span, hasBlank: true };
      }
      this.isLineBlank = character === '\n' || (this.isLineBlank && isBlank(character));
      this.previous = character;
    }
  }

  /** Whether the marker that comes next is in code. A backtick may be a stray one, so this waits for its partner. */
  *holdMarker(scanner: Scanner): Reading<boolean> {
    this.endRun('<');
    if (!this.span || this.span.closes) return this.span !== undefined;
    const copy: CodeSpans = Object.assign(new CodeSpans(), this);
    copy.wasClosed = false;
    this.span = (yield* scanner.finds('code', copy.readToEnd(scanner))) ? { ...this.span, closes: true } : undefined;
    return this.span !== undefined;
  }

  /** A guess at the same that does not wait. */
  seemToHoldMarker(): boolean {
    this.endRun('<');
    return this.span !== undefined && !this.span.hasBlank;
  }

  private *readToEnd(scanner: Scanner): Reading<boolean> {
    while (this.span) {
      if ((yield* scanner.upcoming(1)) === '') {
        this.endRun('');
        break;
      }
      this.read(scanner.consume(1));
    }
    return this.wasClosed;
  }

  private endRun(next: string): void {
    const { run: length, span, isLineBlank } = this;
    if (length === 0) return;
    if (!span) this.span = { length, isFence: isLineBlank && length >= FENCE_LENGTH, hasBlank: false };
    else if (span.isFence ? isLineBlank && length >= span.length : length === span.length) {
      this.span = undefined;
      this.wasClosed = !/\w/.test(next) && !(length === 1 && isBlank(this.previous) && !isBlank(next));
    }
    this.run = 0;
    this.isLineBlank = false;
  }
}
