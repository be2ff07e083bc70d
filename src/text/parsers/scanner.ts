import { firstMatch, partialMatchStart } from '../search.js';

/** A reader written as straight-line code. It yields whenever it needs more text than has come. */
export type Reading<T> = Generator<void, T, void>;
export type Sink = (text: string) => void;

/** A search for the end of code, or of a call. One that fails may have read to the end of the text. */
type Search = 'code' | 'call';

const IGNORE: Sink = () => {};
/** Failed searches of one kind may read the text this many times, and so much more. That keeps parsing linear. */
const REREADING = { times: 4, characters: 1 << 14 } as const;

/**
 * Text that arrives in short pieces. No method decides anything that later text could change, which is why every way of
 * cutting the text gives the same result. It searches one piece at a time, so that what is read again costs no more.
 */
export class Scanner {
  private readonly pieces: string[] = [];
  private buffer = '';
  private ended = false;
  private readonly reread: Record<Search, number> = { code: 0, call: 0 };
  private furthest = 0;
  /** How many of the pieces have been looked at. */
  piecesRead = 0;
  /** How much of the text has been consumed. */
  position = 0;
  /** The text ended, and not because the model chose to stop. */
  cutOff = false;
  /** The text ended while a method was still waiting for something. */
  starved = false;

  get pieceCount(): number {
    return this.pieces.length;
  }

  get text(): string {
    return this.pieces.join('');
  }

  get wasCutShort(): boolean {
    return this.cutOff && this.starved;
  }

  feed(piece: string): void {
    this.pieces.push(piece);
  }

  end(cutOff: boolean): void {
    this.ended = true;
    this.cutOff = cutOff;
  }

  maySearch(search: Search): boolean {
    return this.reread[search] <= REREADING.times * Math.max(this.furthest, this.position) + REREADING.characters;
  }

  /** Gives the way back to this place. */
  bookmark(): (failed?: Search) => void {
    const { buffer, piecesRead, position, starved } = this;
    return (failed) => {
      if (failed) {
        this.reread[failed] += this.position - position;
        this.furthest = Math.max(this.furthest, this.position);
      }
      Object.assign(this, { buffer, piecesRead, position, starved });
    };
  }

  /** What `reading` gives, with nothing consumed. */
  *lookAhead<T>(reading: Reading<T>): Reading<T> {
    const goBack = this.bookmark();
    const result = yield* reading;
    goBack();
    return result;
  }

  /** As `lookAhead`, but false at once if such searches have failed too much. */
  *finds(search: Search, reading: Reading<boolean>): Reading<boolean> {
    const goBack = this.bookmark();
    const isFound = this.maySearch(search) && (yield* reading);
    goBack(isFound ? undefined : search);
    return isFound;
  }

  /** Streams the text before the first of `markers` to `sink`. Gives that marker, not yet consumed. */
  *upTo(markers: readonly string[], sink: Sink = IGNORE): Reading<string | undefined> {
    do {
      const match = firstMatch(this.buffer, markers);
      const length = match?.start ?? partialMatchStart(this.buffer, markers);
      if (length > 0) sink(this.consume(length));
      if (match) return match.needle;
    } while (yield* this.readPiece());
    if (this.buffer !== '') sink(this.consume(this.buffer.length));
    this.starved = true;
    return undefined;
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
    const goBack = this.bookmark();
    const marker = yield* this.take(markers);
    if (marker !== undefined) goBack();
    return marker;
  }

  /** As `peek`, and consumes the blanks and the marker if there is one. */
  *take(markers: readonly string[]): Reading<string | undefined> {
    const goBack = this.bookmark();
    yield* this.skipBlanks();
    const marker = yield* this.takeAtOnce(markers);
    const { starved } = this;
    if (marker === undefined) goBack();
    this.starved = starved;
    return marker;
  }

  /** As `take`, with no blanks before the marker. */
  *takeAtOnce(markers: readonly string[]): Reading<string | undefined> {
    do {
      const marker = markers.find((candidate) => this.buffer.startsWith(candidate));
      if (marker !== undefined) return this.consume(marker.length);
      if (!markers.some((candidate) => candidate.startsWith(this.buffer))) return undefined;
    } while (yield* this.readPiece());
    this.starved = true;
    return undefined;
  }

  /** Gives the blanks. */
  *skipBlanks(): Reading<string> {
    let blanks = '';
    do blanks += this.consume(this.buffer.length - this.buffer.trimStart().length);
    while (this.buffer === '' && (yield* this.readPiece()));
    return blanks;
  }

  /** The next `length` code units, or those that are left. Consumes nothing. */
  *upcoming(length: number): Reading<string> {
    while (this.buffer.length < length && (yield* this.readPiece()));
    return this.buffer.slice(0, length);
  }

  /** For text that `upTo` or `upcoming` has just shown. */
  consume(length: number): string {
    const text = this.buffer.slice(0, length);
    this.buffer = this.buffer.slice(length);
    this.position += text.length;
    return text;
  }

  /** False if the text has ended. */
  private *readPiece(): Reading<boolean> {
    while (this.piecesRead === this.pieces.length) {
      if (this.ended) return false;
      yield;
    }
    this.buffer += this.pieces[this.piecesRead++];
    return true;
  }
}
