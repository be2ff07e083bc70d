import { characters, repeated, sequence } from '../grammar/grammar.js';
import { readJsonCall, readName } from './json-arguments.js';
import type { ToolFormat } from './types.js';

const ARGUMENTS_BEGIN = '<|tool_call_argument_begin|>';
const CALL_END = '<|tool_call_end|>';

export const kimi: ToolFormat = {
  section: {
    begin: ['<|tool_calls_section_begin|>', '<|tool_call_section_begin|>'],
    end: ['<|tool_calls_section_end|>', '<|tool_call_section_end|>'],
  },
  callBegin: '<|tool_call_begin|>',
  callEnd: CALL_END,
  innerMarkers: [ARGUMENTS_BEGIN],
  gap: '',
  example: `functions.NAME:0${ARGUMENTS_BEGIN}{"KEY": "VALUE"}${CALL_END}`,
  ownIds: { matches: (id) => /^functions\..+:\d+$/.test(id), make: (name, index) => `functions.${name}:${index}` },
  *readCall(scanner, call) {
    const id = yield* readName(scanner);
    const name = id.replace(/^functions\.|:\d+$/g, '');
    // A plain word between the two outer markers is part of a sentence.
    const mayBeBare = name !== id || call.isTool(name);
    if (!(yield* scanner.take([ARGUMENTS_BEGIN])) && !((yield* scanner.peek([CALL_END])) && mayBeBare)) return;
    yield* readJsonCall(scanner, call, { id, name }, [CALL_END]);
  },
  callGrammar: (name, values) =>
    sequence(`functions.${name}:`, repeated(characters([[0x30, 0x39]]), 1, 5), ARGUMENTS_BEGIN, values, CALL_END),
};
