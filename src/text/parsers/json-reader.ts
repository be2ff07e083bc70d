// Streams a model's JSON. What has been sent cannot be taken back, so a fault is repaired as it comes.
import { toJson } from '../json/schema.js';
import { type Reading, Scanner, type Sink } from './scanner.js';

const CLOSERS: Readonly<Record<string, string>> = { '{': '}', '[': ']' };
const ESCAPE = /^(["\\/bfnrt]|u[\da-fA-F]{4})/;
const JSON_BLANKS = /[ \t\r\n]/g;

const escaped = (text: string): string => JSON.stringify(text).slice(1, -1);

class JsonReader {
  /** The open objects and arrays, each with how many keys and values it has. */
  private readonly open: { readonly closer: string; count: number }[] = [];
  /** The blanks, commas and colons since the last key or value. */
  private gap = '';

  constructor(
    private readonly scanner: Scanner,
    private readonly enders: readonly string[],
    private readonly sink: Sink,
  ) {}

  *read(): Reading<boolean> {
    const { scanner, open } = this;
    yield* scanner.skipBlanks();
    do {
      this.gap += yield* scanner.skipBlanks();
      if ((yield* scanner.peek(this.enders)) || scanner.starved || (yield* scanner.upcoming(1)) === '') break;
      yield* this.readToken(yield* scanner.upcoming(1));
    } while (open.length > 0);
    const isWhole = !scanner.starved && (open.length === 0 || (yield* scanner.upcoming(1)) !== '');
    if (!isWhole && scanner.cutOff) this.sink(this.gap);
    else while (open.length > 0) this.close('');
    return isWhole;
  }

  private get wantsKey(): boolean {
    const holder = this.open.at(-1);
    return holder?.closer === '}' && holder.count % 2 === 0;
  }

  private *readToken(first: string): Reading<void> {
    const { scanner, wantsKey } = this;
    if (!',:}]{["\''.includes(first)) return yield* this.readWord(wantsKey);
    scanner.consume(1);
    const closer = CLOSERS[first];
    if (first === ',' || first === ':') this.gap += first;
    else if (first === '}' || first === ']') this.close(this.gap);
    else if (!closer) yield* this.readString(first, !wantsKey && this.open.length > 0);
    else if (!wantsKey) {
      this.begin(first);
      this.open.push({ closer, count: 0 });
    }
  }

  /** Starts a key or a value, after the gap as it was written if that is right. */
  private begin(text: string): void {
    const holder = this.open.at(-1);
    const needed = !holder?.count ? '' : holder.closer === '}' && !this.wantsKey ? ':' : ',';
    this.sink((this.gap.replace(JSON_BLANKS, '') === needed ? this.gap : needed && `${needed} `) + text);
    this.gap = '';
    if (holder) holder.count++;
  }

  private close(gap: string): void {
    if (this.open.at(-1)?.closer === '}' && !this.wantsKey) this.begin('null');
    this.sink((gap.replace(JSON_BLANKS, '') === '' ? gap : '') + (this.open.pop()?.closer ?? ''));
    this.gap = '';
  }

  /** A number or a literal, or else a string that lacks its quotes. */
  private *readWord(isKey: boolean): Reading<void> {
    const text = yield* this.scanner.textUpTo([...',}]"\n', ...(isKey ? ':' : ''), ...this.enders]);
    const word = text.trimEnd();
    this.begin(this.scanner.wasCutShort ? word : isKey ? JSON.stringify(word) : toJson(word, ['number']));
    this.gap = text.slice(word.length);
  }

  private *readString(quote: string, isMember: boolean): Reading<void> {
    const { scanner, sink } = this;
    const markers = [quote, '\\', ...this.enders.slice(0, 1)];
    this.begin('"');
    for (let dataEnd = 0; ; ) {
      const marker = yield* scanner.upTo(markers, (text) => sink(escaped(text)));
      if (marker === undefined) break;
      if (marker !== quote && marker !== '\\' && scanner.position >= dataEnd) {
        // The call's end is data only if the string is closed later.
        const goBack = scanner.bookmark();
        const wasLeftOpen = (yield* scanner.upTo([quote])) === undefined && !scanner.cutOff;
        dataEnd = scanner.position;
        goBack();
        if (wasLeftOpen) break;
      }
      scanner.consume(marker.length);
      if (marker === quote && (!isMember || (yield* scanner.lookAhead(this.isAtMembersEnd())))) return sink('"');
      sink(marker === '\\' ? yield* this.readEscape() : escaped(marker));
    }
    if (!scanner.wasCutShort) sink('"');
  }

  /** Anywhere else, a quote is one that should have been escaped. */
  private *isAtMembersEnd(): Reading<boolean> {
    const { scanner } = this;
    const blanks = yield* scanner.skipBlanks();
    const next = yield* scanner.takeAtOnce([...',}]', ...this.enders, ...(blanks === '' ? '' : '"')]);
    return next !== undefined || scanner.starved;
  }

  private *readEscape(): Reading<string> {
    const { scanner } = this;
    const first = yield* scanner.upcoming(1);
    const [rest] = ESCAPE.exec(first === 'u' ? yield* scanner.upcoming(5) : first) ?? [];
    if (rest) return `\\${scanner.consume(rest.length)}`;
    return first === "'" ? scanner.consume(1) : '\\\\';
  }
}

/**
 * Streams one value, which is valid JSON unless it is cut off, and is as written if that was valid. It also ends before
 * one of `enders`, of which the first may stand in a string that was left open. False if the text ends inside it.
 */
export function readJsonValue(scanner: Scanner, enders: readonly string[], sink: Sink): Reading<boolean> {
  return new JsonReader(scanner, enders, sink).read();
}

/** As `readJsonValue`, but gives the JSON whole. */
export function* readJsonText(scanner: Scanner, enders: readonly string[]): Reading<string> {
  let json = '';
  yield* readJsonValue(scanner, enders, (text) => {
    json += text;
  });
  return json;
}

/** The valid JSON that is nearest to the text. */
export function repairJson(text: string): string {
  const scanner = new Scanner();
  for (const [piece] of text.matchAll(/.{1,64}/gsu)) scanner.feed(piece);
  scanner.end(false);
  // The text has ended, so the reader never yields.
  return readJsonText(scanner, []).next().value as string;
}
