import { sequence } from '../grammar/grammar.js';
import { tryParseJson } from '../json/parse.js';
import { argumentsText, readJsonArguments } from './json-arguments.js';
import { readJsonText } from './json-reader.js';
import type { Reading, Scanner } from './scanner.js';
import type { CallWriter, ToolFormat } from './types.js';

const CALL_END = '</tool_call>';

function* readCall(scanner: Scanner, call: CallWriter): Reading<void> {
  if (!(yield* scanner.take(['{']))) return;
  let name: unknown;
  let heldArguments = '';
  let streamed = false;
  while (yield* scanner.peek(['"', "'"])) {
    const key = tryParseJson(yield* readJsonText(scanner, call.enders));
    if (!(yield* scanner.take([':']))) return;
    const isArguments = key === 'arguments' || key === 'parameters';
    // Arguments stream when the name came first, as it nearly always does.
    if (isArguments && !streamed && typeof name === 'string' && (yield* scanner.peek(['{']))) {
      yield* readJsonArguments(scanner, call, { name }, call.enders);
      streamed = true;
    } else {
      const json = yield* readJsonText(scanner, call.enders);
      if (key === 'name') name = tryParseJson(json) || undefined;
      if (isArguments) heldArguments = json;
    }
    yield* scanner.take([',']);
  }
  const closed = (yield* scanner.take(['}'])) ?? (yield* scanner.peek([CALL_END]));
  if (!streamed) {
    if (!closed || typeof name !== 'string') return;
    call.open(name);
    call.write(argumentsText(heldArguments));
    call.close(true);
  }
  while (yield* scanner.take(['}']));
  yield* scanner.take([CALL_END]);
}

export const hermes: ToolFormat = {
  callBegin: '<tool_call>',
  callEnd: CALL_END,
  innerMarkers: [],
  gap: '\n',
  example: `\n{"name": "NAME", "arguments": {"KEY": "VALUE"}}\n${CALL_END}`,
  readCall,
  callGrammar: (name, values) =>
    sequence(`\n{"name": ${JSON.stringify(name)}, "arguments": `, values, `}\n${CALL_END}`),
};
