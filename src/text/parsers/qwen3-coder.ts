import { type KeyedLayout, sequence } from '../grammar/grammar.js';
import { type ArgumentHead, type KeyedMarkers, readKeyedCall } from './keyed-arguments.js';
import type { Reading, Scanner } from './scanner.js';
import type { CallWriter, ToolFormat } from './types.js';

const [ARGUMENT_BEGIN, VALUE_END, CALL_END] = ['<parameter=', '</parameter>', '</function>'];
/** A value stands between two newlines that are no part of it. */
const MARKERS: KeyedMarkers = { argumentBegin: ARGUMENT_BEGIN, valueEnd: VALUE_END, padding: '\n' };
const LAYOUT: KeyedLayout = {
  keyBegin: sequence(ARGUMENT_BEGIN),
  keyEnd: '>',
  stringBegin: sequence('\n'),
  jsonBegin: sequence('\n'),
  valueEnd: `\n${VALUE_END}`,
  tail: sequence('\n'),
};

/** What follows the `=` of a tag. */
function* readLabel(scanner: Scanner): Reading<string | undefined> {
  const label = yield* scanner.textUpTo(['>', '<', '\n']);
  return (yield* scanner.takeAtOnce(['>'])) && label.trim();
}

function* readHead(scanner: Scanner, call: CallWriter): Reading<ArgumentHead | undefined> {
  const key = yield* readLabel(scanner);
  if (key === undefined) return undefined;
  return { key, types: call.typesOf(key), gap: '\n', isWhole: (yield* scanner.takeAtOnce(['\n'])) !== undefined };
}

export const qwen3Coder: ToolFormat = {
  // As a section, since the model often leaves its start out.
  section: { begin: ['<tool_call>'], end: ['</tool_call>'], holdsOne: true },
  callBegin: '<function=',
  callEnd: CALL_END,
  innerMarkers: [ARGUMENT_BEGIN, VALUE_END],
  gap: '\n',
  example: `NAME>\n${ARGUMENT_BEGIN}KEY>\nVALUE\n${VALUE_END}\n${CALL_END}`,
  *readCall(scanner, call) {
    yield* readKeyedCall(scanner, call, (yield* readLabel(scanner)) ?? '', MARKERS, () => readHead(scanner, call));
  },
  callGrammar: (name, values) => sequence(`${name}>\n`, { ...values, layout: LAYOUT }, CALL_END),
};
