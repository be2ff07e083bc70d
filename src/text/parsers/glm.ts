import { type KeyedLayout, optional, sequence } from '../grammar/grammar.js';
import { type ArgumentHead, type KeyedMarkers, readKeyedCall } from './keyed-arguments.js';
import type { Reading, Scanner } from './scanner.js';
import type { CallWriter, ToolFormat } from './types.js';

const MARKERS: KeyedMarkers = { argumentBegin: '<arg_key>', valueEnd: '</arg_value>' };
const CALL_END = '</tool_call>';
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

/** Tells a tool that the model has made up from the words between two markers in a sentence. */
const LIKE_A_NAME = /^\n?\w[\w.:/-]*\s*$/;

function* readHead(scanner: Scanner, call: CallWriter): Reading<ArgumentHead | undefined> {
  const key = (yield* scanner.textUpTo([KEY_END, VALUE_BEGIN, ...Object.values(MARKERS), ...call.enders])).trim();
  const hasKeyEnd = (yield* scanner.takeAtOnce([KEY_END])) !== undefined;
  const gap = (yield* scanner.takeAtOnce(['\n'])) ?? '';
  const hasBegin = (yield* scanner.take([VALUE_BEGIN])) !== undefined;
  if (scanner.starved || !(hasKeyEnd || hasBegin)) return undefined;
  return { key, types: call.typesOf(key), gap, isWhole: hasKeyEnd && hasBegin };
}

export const glm: ToolFormat = {
  callBegin: '<tool_call>',
  callEnd: CALL_END,
  innerMarkers: [...Object.values(MARKERS), KEY_END, VALUE_BEGIN],
  gap: '',
  example: `NAME<arg_key>KEY</arg_key><arg_value>VALUE</arg_value></tool_call>`,
  *readCall(scanner, call) {
    const written = (yield* scanner.skipBlanks()) + (yield* scanner.textUpTo(['<', '\n']));
    const name = written.trim();
    if (!call.isTool(name) && !LIKE_A_NAME.test(written)) return;
    yield* readKeyedCall(scanner, call, name, MARKERS, () => readHead(scanner, call));
  },
  callGrammar: (name, values) => sequence(name, NEWLINE, { ...values, layout: LAYOUT }, CALL_END),
};
