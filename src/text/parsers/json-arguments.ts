// Shared by the formats that write a call's arguments as one JSON object.
import { tryParseJson } from '../json/parse.js';
import { isObject, type JsonObject } from '../json/spelling.js';
import { writeJson } from '../json/write.js';
import { readJsonValue, repairJson } from './json-reader.js';
import type { Reading, Scanner } from './scanner.js';
import type { CallWriter } from './types.js';

/** Repairing takes far more time and memory than parsing. */
const MAX_REPAIRED_CHARACTERS: number = 1 << 20;

/** A name runs to the end of its line, or to the next marker. */
export function* readName(scanner: Scanner): Reading<string> {
  yield* scanner.skipBlanks();
  return (yield* scanner.textUpTo(['<', '\n'])).trim();
}

/** Whatever was written for a call's arguments, as an object. Some models put their JSON in a string, or write null. */
export function argumentsOf(text: string): JsonObject {
  const value = tryParseJson(text.trim() || 'null');
  if (value === null || isObject(value)) return value ?? {};
  if (typeof value === 'string') return argumentsOf(value);
  const mayRepair = text.length <= MAX_REPAIRED_CHARACTERS && text.trimStart().startsWith('{');
  const repaired = mayRepair ? tryParseJson(repairJson(text)) : undefined;
  return isObject(repaired) ? repaired : { arguments: value ?? text };
}

/** The same as JSON, which is as it was written if that needs no repair. */
export const argumentsText = (text: string): string =>
  isObject(tryParseJson(text)) ? text : writeJson(argumentsOf(text));

interface CallHead {
  readonly name: string;
  readonly id?: string;
}

/** Opens the call, streams the object that comes next, and closes the call. */
export function* readJsonArguments(
  scanner: Scanner,
  call: CallWriter,
  { name, id }: CallHead,
  enders: readonly string[],
): Reading<void> {
  call.open(name, id);
  const isWhole = yield* readJsonValue(scanner, enders, call.write);
  if (isWhole || !scanner.cutOff) call.close(isWhole);
}

/** Reads the arguments and then `closers`. The call opens only with its first brace, so a cut one is never empty. */
export function* readJsonCall(
  scanner: Scanner,
  call: CallWriter,
  head: CallHead,
  closers: readonly string[],
): Reading<void> {
  const next = yield* scanner.peek(['{', ...closers]);
  if (next === undefined || head.name === '') return;
  if (next === '{') yield* readJsonArguments(scanner, call, head, [...call.enders, ...closers]);
  else {
    call.open(head.name, head.id);
    call.write('{}');
    call.close(true);
  }
  for (const closer of closers) yield* scanner.take([closer]);
}
