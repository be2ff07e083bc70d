// Shared by the formats that write each argument between markers: a string as it is, and anything else as JSON.
import { type JsonType, toJson } from '../json/schema.js';
import type { Reading, Scanner, Sink } from './scanner.js';
import type { CallWriter } from './types.js';

export interface KeyedMarkers {
  readonly argumentBegin: string;
  readonly valueEnd: string;
  readonly callEnd: string;
}

export interface ArgumentHead {
  readonly key: string;
  /** None if nothing says. */
  readonly types: readonly JsonType[];
}

/** `valueEnd` ends the value only where an argument or the call's end follows it. Anywhere else it is data. */
function* readRawValue(scanner: Scanner, markers: KeyedMarkers, sink: Sink): Reading<boolean> {
  while (yield* scanner.through([markers.valueEnd], sink)) {
    if ((yield* scanner.peek([markers.argumentBegin, markers.callEnd])) || scanner.starved) return true;
    sink(markers.valueEnd);
  }
  return false;
}

function* readValue(
  scanner: Scanner,
  markers: KeyedMarkers,
  types: readonly JsonType[],
  write: Sink,
): Reading<boolean> {
  const isString = types.length === 1 && types[0] === 'string';
  let held = '';
  if (isString) write('"');
  const whole = yield* readRawValue(scanner, markers, (text) => {
    if (isString) write(JSON.stringify(text).slice(1, -1));
    else held += text;
  });
  if (whole) write(isString ? '"' : toJson(held, types));
  return whole;
}

/** Reads the arguments of a call of `name`, to the call's end. `readHead` reads from `argumentBegin` to the value. */
export function* readKeyedCall(
  scanner: Scanner,
  call: CallWriter,
  name: string,
  markers: KeyedMarkers,
  readHead: () => Reading<ArgumentHead | undefined>,
): Reading<void> {
  const choices = [markers.argumentBegin, markers.callEnd];
  if (name === '' || !(yield* scanner.peek(choices))) return;
  call.open(name);
  call.write('{');
  for (let comma = ''; ; comma = ', ') {
    const marker = yield* scanner.take(choices);
    if (marker === undefined && scanner.cutOff) return;
    if (marker !== markers.argumentBegin) break;
    const head = yield* readHead();
    if (!head) return;
    call.write(`${comma}${JSON.stringify(head.key)}: `);
    if (!(yield* readValue(scanner, markers, head.types, call.write))) return;
  }
  call.write('}');
  call.close();
}
