// Shared by the formats that write each argument between markers: a string as it is, and anything else as JSON.
import { either, type Grammar, optional, sequence, through } from '../grammar/grammar.js';
import { tryParseJson } from '../json/parse.js';
import { COMBINATORS, expand, type JsonType, listedValues, typeOf, typesOf } from '../json/schema.js';
import { type ExactJson, isObject, type JsonObject, keysOf, toExact } from '../json/spelling.js';
import { writeExact } from '../json/write.js';
import type { Reading, Scanner, Sink } from './scanner.js';
import type { CallWriter, ToolDefinition } from './types.js';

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

const PYTHON_WORDS: ReadonlyMap<string, string> = new Map([
  ['True', 'true'],
  ['False', 'false'],
  ['None', 'null'],
]);

/** JSON stays as it was written, unless it may as well be a string that only looks like JSON. */
function toJson(text: string, types: readonly JsonType[]): string {
  const mayBeString = types.includes('string');
  const trimmed = text.trim();
  const json = (types.length > 0 && !mayBeString && PYTHON_WORDS.get(trimmed)) || trimmed;
  const value = tryParseJson(json);
  const isString =
    value === undefined ||
    (typeof value === 'string' ? mayBeString || types.length === 0 : mayBeString && !types.includes(typeOf(value)));
  return isString ? JSON.stringify(text) : json;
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

/** A string value and `end`. */
function stringGrammar(schema: unknown, root: JsonObject, end: string): Grammar {
  const choices = expand(schema, root, COMBINATORS)
    .filter((node) => listedValues(node) || [node.type].flat().includes('string'))
    .flatMap((node): Grammar[] => {
      const listed = listedValues(node)?.filter((value) => typeof value === 'string');
      if (listed) return listed.map((text) => sequence(text, end));
      if (typeof node.pattern === 'string') return [sequence({ kind: 'regex', source: node.pattern }, end)];
      if (typeof node.maxLength !== 'number' && !node.minLength) return [through(end)];
      const bounds = `${Number(node.minLength ?? 0)},${typeof node.maxLength === 'number' ? node.maxLength : ''}`;
      return [sequence({ kind: 'regex', source: `[^<]{${bounds}}` }, end)];
    });
  return choices.length > 0 ? either(choices) : through(end);
}

/** A property's schema on its own, with the definitions that it may refer to. */
function standAlone(schema: unknown, root: JsonObject): Grammar {
  const exact = toExact(schema);
  if (exact instanceof Map) {
    for (const key of ['$defs', 'definitions']) {
      if (root[key] && !exact.has(key)) exact.set(key, toExact(root[key]) satisfies ExactJson);
    }
  }
  return { kind: 'schema', source: writeExact(exact) };
}

/** The tool's parameters in their declared order. `head` is what comes before a value, and `tail` after its end. */
export function keyedGrammar(
  { parameters = {} }: ToolDefinition,
  valueEnd: string,
  head: (key: string, isString: boolean) => Grammar,
  tail: Grammar,
): Grammar {
  const nodes = expand(parameters, parameters, ['allOf']);
  const required = new Set(nodes.flatMap((node) => node.required));
  const declared = nodes.flatMap(({ properties }) =>
    isObject(properties) ? keysOf(properties).map((key) => [key, properties[key]] as const) : [],
  );
  const members = [...new Map(declared)].map(([key, schema]) => {
    const types = typesOf(schema, parameters);
    const forms: Grammar[] = [];
    if (types.length === 0 || types.includes('string')) {
      forms.push(sequence(head(key, true), stringGrammar(schema, parameters, valueEnd), tail));
    }
    if (types.length === 0 || types.some((type) => type !== 'string')) {
      forms.push(sequence(head(key, false), standAlone(schema, parameters), valueEnd, tail));
    }
    return required.has(key) ? either(forms) : optional(either(forms));
  });
  return sequence(...members);
}
