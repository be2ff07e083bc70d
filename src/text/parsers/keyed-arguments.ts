// Shared by the formats that write each argument between markers: a string as it is, and anything else as JSON.
import { type JsonType, toJson } from '../json/schema.js';
import type { Reading, Scanner, Sink } from './scanner.js';
import type { CallWriter } from './types.js';

export interface KeyedMarkers {
  readonly argumentBegin: string;
  readonly valueEnd: string;
  /** What stands before `valueEnd` and is no part of the value. */
  readonly padding?: string;
}

export interface ArgumentHead {
  readonly key: string;
  /** None if nothing says. */
  readonly types: readonly JsonType[];
  /** What the model writes between this argument and the next marker. */
  readonly gap: string;
  /** It lacks none of its tags. */
  readonly isWhole: boolean;
}

class ArgumentReader {
  /** What may follow an argument. */
  readonly followers: readonly string[];

  constructor(
    private readonly scanner: Scanner,
    private readonly call: CallWriter,
    private readonly markers: KeyedMarkers,
    private readonly readHead: () => Reading<ArgumentHead | undefined>,
  ) {
    this.followers = [markers.argumentBegin, ...call.enders];
  }

  /** False if the text ends inside it. */
  *readValue(head: ArgumentHead): Reading<boolean> {
    const { write } = this.call;
    const isString = head.types.length === 1 && head.types[0] === 'string';
    let held = '';
    if (isString) write('"');
    const isWhole = yield* this.readRawValue(head.gap, (text) => {
      if (isString) write(JSON.stringify(text).slice(1, -1));
      else held += text;
    });
    if (isWhole || !this.scanner.cutOff) write(isString ? '"' : toJson(held, head.types));
    return isWhole;
  }

  /** A marker in a value is data, unless what follows it shows that the value has ended. */
  private *readRawValue(gap: string, sink: Sink): Reading<boolean> {
    const { scanner } = this;
    const { valueEnd, padding = '' } = this.markers;
    const early = this.call.isWellFormed ? [] : this.followers.flatMap((marker) => [marker, gap + marker]);
    const markers = [...new Set([valueEnd, padding + valueEnd, ...early])];
    for (let dataEnd = 0; ; ) {
      const marker = yield* scanner.upTo(markers, sink);
      if (marker === undefined) return false;
      if (marker.endsWith(valueEnd)) {
        scanner.consume(marker.length);
        if (yield* this.isAtArgumentsEnd()) return true;
        sink(marker);
        continue;
      }
      if (scanner.position >= dataEnd) {
        const goBack = scanner.bookmark();
        const wasLeftOpen = yield* this.wasLeftOpen(marker.endsWith(this.markers.argumentBegin));
        dataEnd = scanner.position;
        goBack();
        if (wasLeftOpen) return true;
      }
      sink(scanner.consume(marker.length));
    }
  }

  private *isAtArgumentsEnd(): Reading<boolean> {
    return (yield* this.scanner.peek(this.followers)) !== undefined || this.scanner.starved;
  }

  /** Whether the open value has no `valueEnd` to come: there is none, or the first is that of a later argument. */
  private *wasLeftOpen(isAtArgument: boolean): Reading<boolean> {
    const { scanner } = this;
    const { argumentBegin, valueEnd } = this.markers;
    for (let hasArgument = false; ; ) {
      const marker = yield* scanner.upTo([argumentBegin, valueEnd]);
      if (marker === undefined) return !scanner.cutOff;
      scanner.consume(marker.length);
      if (marker === valueEnd) return hasArgument && (yield* this.isAtArgumentsEnd());
      const head = yield* scanner.lookAhead(this.readHead());
      const isArgument = isAtArgument ? head?.isWhole : head !== undefined;
      if (isArgument && hasArgument) return true;
      if (isArgument) hasArgument = true;
      else if (isAtArgument && !hasArgument) return false;
    }
  }
}

/** Reads the arguments of a call of `name`, to the call's end. `readHead` reads from `argumentBegin` to the value. */
export function* readKeyedCall(
  scanner: Scanner,
  call: CallWriter,
  name: string,
  markers: KeyedMarkers,
  readHead: () => Reading<ArgumentHead | undefined>,
): Reading<void> {
  const reader = new ArgumentReader(scanner, call, markers, readHead);
  const [callEnd] = call.enders as [string];
  if (name === '' || !(yield* scanner.peek([markers.argumentBegin, callEnd]))) return;
  call.open(name);
  call.write('{');
  let isWhole = true;
  for (let comma = ''; isWhole && (yield* scanner.take([markers.argumentBegin])); ) {
    const head = yield* readHead();
    if (head) {
      call.write(`${comma}${JSON.stringify(head.key)}: `);
      comma = ', ';
    }
    isWhole = head ? yield* reader.readValue(head) : (yield* scanner.upTo(reader.followers)) !== undefined;
  }
  if (!(yield* scanner.take([callEnd])) && scanner.wasCutShort) return;
  call.write('}');
  call.close(isWhole);
}
