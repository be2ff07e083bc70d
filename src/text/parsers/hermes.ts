import { sequence } from '../grammar/grammar.js';
import { tryParseJson } from '../json/parse.js';
import { readJsonValue } from './json-arguments.js';
import type { Reading, Scanner } from './scanner.js';
import type { CallWriter, ToolFormat } from './types.js';

const CALL_END = '</tool_call>';

function* readWhole(scanner: Scanner): Reading<string | undefined> {
  let json = '';
  const whole = yield* readJsonValue(scanner, CALL_END, (text) => {
    json += text;
  });
  return whole ? json : undefined;
}

/** Some models write the arguments as a string that holds their JSON, or as null when there are none. */
function unwrap(json: string): string {
  const value = tryParseJson(json);
  return (typeof value === 'string' ? value.trim() : value !== null && json) || '{}';
}

function* readCall(scanner: Scanner, call: CallWriter): Reading<void> {
  if (!(yield* scanner.take(['{']))) return;
  let name: unknown;
  let heldArguments = '{}';
  let streamed = false;
  do {
    const key = tryParseJson((yield* readWhole(scanner)) ?? '');
    if (!(yield* scanner.take([':']))) return;
    const isArguments = key === 'arguments' || key === 'parameters';
    // Arguments stream when the name came first, as it nearly always does.
    if (isArguments && !streamed && typeof name === 'string' && (yield* scanner.peek(['{']))) {
      call.open(name);
      if (!(yield* readJsonValue(scanner, CALL_END, call.write))) return;
      call.close();
      streamed = true;
      continue;
    }
    const json = yield* readWhole(scanner);
    if (json === undefined) return;
    if (key === 'name') name = tryParseJson(json) || undefined;
    if (isArguments) heldArguments = unwrap(json);
  } while (yield* scanner.take([',']));
  const closed = yield* scanner.take(['}']);
  if (!streamed) {
    if (!closed || typeof name !== 'string') return;
    call.open(name);
    call.write(heldArguments);
    call.close();
  }
  yield* scanner.take([CALL_END]);
}

export const hermes: ToolFormat = {
  callBegin: '<tool_call>',
  innerMarkers: [CALL_END],
  gap: '\n',
  example: `\n{"name": "NAME", "arguments": {"KEY": "VALUE"}}\n${CALL_END}`,
  readCall,
  callGrammar: (name, values) =>
    sequence(`\n{"name": ${JSON.stringify(name)}, "arguments": `, values, `}\n${CALL_END}`),
};
