// Shared by the formats that write a call's arguments as one JSON object.
import type { Reading, Scanner, Sink } from './scanner.js';
import type { CallWriter } from './types.js';

/** A name runs to the end of its line, or to the next marker. */
export function* readName(scanner: Scanner): Reading<string> {
  yield* scanner.skipBlanks();
  return (yield* scanner.textUpTo(['<', '\n'])).trim();
}

function* readRestOfString(scanner: Scanner, sink: Sink): Reading<boolean> {
  for (;;) {
    const marker = yield* scanner.through(['\\\\', '\\"', '"'], sink);
    if (marker === undefined) return false;
    sink(marker);
    if (marker === '"') return true;
  }
}

/** Streams one JSON value as written. False if the text, or `callEnd` outside a string, comes before its end. */
export function* readJsonValue(scanner: Scanner, callEnd: string, sink: Sink): Reading<boolean> {
  yield* scanner.skipBlanks();
  if (!(yield* scanner.peek(['"', '{', '[']))) return (yield* scanner.upTo([',', '}', callEnd], sink)) !== undefined;
  let depth = 0;
  do {
    const marker = yield* scanner.through(['"', '{', '[', '}', ']', callEnd], sink);
    if (marker === undefined || marker === callEnd) return false;
    sink(marker);
    if (marker !== '"') depth += marker === '{' || marker === '[' ? 1 : -1;
    else if (!(yield* readRestOfString(scanner, sink))) return false;
  } while (depth > 0);
  return true;
}

/** Reads the arguments and then `enders`. The call opens only with its first brace, so a cut one is never empty. */
export function* readJsonCall(
  scanner: Scanner,
  call: CallWriter,
  head: { readonly name: string; readonly id?: string },
  enders: readonly string[],
): Reading<void> {
  const next = yield* scanner.peek(['{', ...enders]);
  if (next === undefined || head.name === '') return;
  call.open(head.name, head.id);
  if (next !== '{') call.write('{}');
  else if (!(yield* readJsonValue(scanner, enders.at(-1) as string, call.write))) return;
  call.close();
  for (const ender of enders) yield* scanner.take([ender]);
}
