import { dispatched } from '../grammar/free-text.js';
import {
  ANY_OBJECT,
  childrenOf,
  either,
  type Grammar,
  optional,
  repeated,
  type SchemaSource,
  sequence,
} from '../grammar/grammar.js';
import { writeJson } from '../json/write.js';
import { deepseekV3, deepseekV31, deepseekV32 } from './deepseek.js';
import { glm } from './glm.js';
import { hermes } from './hermes.js';
import { kimi } from './kimi.js';
import { qwen3Coder } from './qwen3-coder.js';
import type { ToolDefinition, ToolFormat } from './types.js';

/** Under vLLM's names. */
export const TOOL_FORMATS = {
  glm45: glm,
  glm47: glm,
  deepseek_v3: deepseekV3,
  deepseek_v31: deepseekV31,
  deepseek_v32: deepseekV32,
  kimi_k2: kimi,
  hermes,
  qwen3_coder: qwen3Coder,
  qwen3_xml: qwen3Coder,
} as const satisfies Record<string, ToolFormat>;

export type ToolFormatName = keyof typeof TOOL_FORMATS;

/** The format in which a chat template writes calls. */
export function detectToolFormat(template: string): ToolFormatName | undefined {
  if (template.includes('<arg_key>')) return 'glm47';
  if (template.includes('｜DSML｜')) return 'deepseek_v32';
  if (template.includes('<｜tool▁sep｜>')) return template.includes('```json') ? 'deepseek_v3' : 'deepseek_v31';
  if (template.includes('<|tool_call_begin|>')) return 'kimi_k2';
  if (!template.includes('<tool_call>')) return undefined;
  return template.includes('<function=') ? 'qwen3_coder' : 'hermes';
}

/** The markers that start calls. */
export function openersOf({ section, callBegin }: ToolFormat): string[] {
  return [...(section?.begin ?? []), callBegin];
}

/** The markers that end calls, the call's own first. */
export function closersOf({ section, callEnd }: ToolFormat): string[] {
  return [callEnd, ...(section?.end ?? [])];
}

export function markersOf(format: ToolFormat): string[] {
  return [...openersOf(format), ...closersOf(format), ...format.innerMarkers];
}

/** Of every format. Grammars read the control tokens that spell them as text. */
export const TOOL_MARKERS: readonly string[] = [...new Set(Object.values(TOOL_FORMATS).flatMap(markersOf))];

/** How a grammar starts each call of the tool. */
export function headOf(format: ToolFormat, name: string): string {
  const [first] = childrenOf(format.callGrammar(name, ANY_OBJECT));
  return format.callBegin + (first?.kind === 'literal' ? first.text : '');
}

/** By the name of a tool, the schema of its arguments. */
export type CallSchemas = ReadonlyMap<string, SchemaSource>;

const anyCall = (format: ToolFormat, tools: CallSchemas): Grammar =>
  either([...tools].map(([name, schema]) => format.callGrammar(name, { ...schema, isArguments: true })));

/** Free text, in which each call that the model chooses to begin outside code is one of `tools`. */
export function textWithCallsGrammar(format: ToolFormat, tools: CallSchemas): Grammar {
  return dispatched({
    triggers: [[format.callBegin, anyCall(format, tools)]],
    loops: true,
    ends: [undefined],
    hasCode: true,
  });
}

/** One call of any of `tools`, or several. */
export function callsGrammar(format: ToolFormat, tools: CallSchemas, several: boolean): Grammar {
  const call = sequence(format.callBegin, anyCall(format, tools));
  const run = (separator: Grammar): Grammar => (several ? sequence(call, repeated(sequence(separator, call))) : call);
  const lead = optional(either(['\n', '\n\n']));
  const { section, gap } = format;
  if (!section) return sequence(lead, run(optional('\n')));
  // The section is optional, since reasoning may end with a call's own marker.
  const [begin, end] = [sequence(either(section.begin), gap), sequence(gap, either(section.end))];
  const separator = section.holdsOne ? sequence(end, gap, begin) : optional('\n');
  return sequence(lead, optional(begin), run(separator), optional(end));
}

/** A section for the system prompt, for templates that never print the tools. `mark` makes tokens of its own markers. */
export function describeTools(
  format: ToolFormat,
  tools: readonly ToolDefinition[],
  mark: (example: string) => string,
): string {
  const entries = tools.map(
    ({ name, description = '', parameters = {} }) =>
      `### ${name}\nDescription: ${description}\n\nParameters: ${writeJson(parameters)}\n`,
  );
  const example = [format.section?.begin[0], format.callBegin + format.example, format.section?.end[0]];
  return [
    '## Tools\nThese tools are available:\n',
    ...entries,
    "To use a tool, write a call in exactly this form, with arguments that fit the tool's parameters:",
    mark(example.filter((piece) => piece !== undefined).join(format.gap)),
    '\nFor several calls, put one directly after the other.',
  ].join('\n');
}
