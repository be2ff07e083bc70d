import { type KeyedLayout, optional, sequence } from '../grammar/grammar.js';
import { readName } from './json-arguments.js';
import { type ArgumentHead, type KeyedMarkers, readKeyedCall } from './keyed-arguments.js';
import type { Reading, Scanner } from './scanner.js';
import type { CallWriter, ToolFormat } from './types.js';

const MARKERS: KeyedMarkers = { argumentBegin: '<arg_key>', valueEnd: '</arg_value>', callEnd: '</tool_call>' };
const KEY_END = '</arg_key>';
const VALUE_BEGIN = '<arg_value>';
/** GLM-4.5 and 4.6 put a newline between the parts, and later models nothing. */
const NEWLINE = optional('\n');
const LAYOUT: KeyedLayout = {
  keyBegin: sequence(MARKERS.argumentBegin),
  keyEnd: KEY_END,
  stringBegin: sequence(NEWLINE, VALUE_BEGIN),
  jsonBegin: sequence(NEWLINE, VALUE_BEGIN),
  valueEnd: MARKERS.valueEnd,
  tail: NEWLINE,
};

function* readHead(scanner: Scanner, call: CallWriter): Reading<ArgumentHead | undefined> {
  const key = (yield* scanner.textUpTo([KEY_END])).trim();
  const whole = (yield* scanner.take([KEY_END])) && (yield* scanner.take([VALUE_BEGIN]));
  return whole ? { key, types: call.typesOf(key) } : undefined;
}

export const glm: ToolFormat = {
  callBegin: '<tool_call>',
  innerMarkers: [...Object.values(MARKERS), KEY_END, VALUE_BEGIN],
  gap: '',
  example: `NAME<arg_key>KEY</arg_key><arg_value>VALUE</arg_value></tool_call>`,
  *readCall(scanner, call) {
    yield* readKeyedCall(scanner, call, yield* readName(scanner), MARKERS, () => readHead(scanner, call));
  },
  callGrammar: (name, values) => sequence(name, NEWLINE, { ...values, layout: LAYOUT }, MARKERS.callEnd),
};
