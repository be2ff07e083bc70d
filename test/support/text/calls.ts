// Writes tool calls as each family of models does, and reads a reply back as a whole.
import { readSchema } from '../../../src/text/json/dialects.js';
import { propertyTypes } from '../../../src/text/json/schema.js';
import type { JsonObject } from '../../../src/text/json/spelling.js';
import { writeJson } from '../../../src/text/json/write.js';
import { TOOL_FORMATS, type ToolFormatName } from '../../../src/text/parsers/formats.js';
import { ReplyParser } from '../../../src/text/parsers/reply-parser.js';
import type { ReplyShape } from '../../../src/text/parsers/shape.js';

export interface Call {
  readonly name: string;
  readonly arguments: JsonObject;
}

export interface ParsedReply {
  reasoning: string;
  content: string;
  readonly calls: { id: string; name: string; json: string; whole: boolean }[];
}

export const FORMATS = (Object.keys(TOOL_FORMATS) as ToolFormatName[]).filter((name) => name !== 'qwen3_xml');

export const RUN_PARAMETERS: JsonObject = {
  type: 'object',
  properties: {
    text: { type: 'string' },
    count: { type: 'integer' },
    list: { type: 'array' },
    flag: { type: 'boolean' },
    maybe: { anyOf: [{ type: 'string' }, { type: 'null' }] },
    referred: { $ref: '#/$defs/name' },
    listed: { enum: ['1', '2'] },
  },
  required: ['text'],
  $defs: { name: { type: 'string' } },
};

export function shapeOf(format: ToolFormatName): ReplyShape {
  return {
    thinking: 'open',
    calls: { format, types: new Map([['run', propertyTypes(readSchema(RUN_PARAMETERS).schema)]]), several: true },
  };
}

function keyed({ arguments: given }: Call, write: (key: string, value: string, isString: boolean) => string): string {
  const members = Object.entries(given).map(([key, value]) =>
    typeof value === 'string' ? write(key, value, true) : write(key, writeJson(value), false),
  );
  return members.join('');
}

const glm = (gap: string) => (call: Call) =>
  `<tool_call>${call.name}${gap}${keyed(call, (key, value) => `<arg_key>${key}</arg_key>${gap}<arg_value>${value}</arg_value>${gap}`)}</tool_call>`;
const qwen = (call: Call) =>
  `<tool_call>\n<function=${call.name}>\n${keyed(call, (key, value) => `<parameter=${key}>\n${value}\n</parameter>\n`)}</function>\n</tool_call>`;
const V3 = ['<｜tool▁calls▁begin｜>', '', '<｜tool▁calls▁end｜>'] as const;

/** What comes before the calls, between them and after them, and one call. */
const WRITERS: Record<ToolFormatName, readonly [string, string, string, (call: Call, index: number) => string]> = {
  glm45: ['', '\n', '', glm('\n')],
  glm47: ['', '', '', glm('')],
  deepseek_v3: [
    ...V3,
    (call) =>
      `<｜tool▁call▁begin｜>function<｜tool▁sep｜>${call.name}\n\`\`\`json\n${writeJson(call.arguments)}\n\`\`\`<｜tool▁call▁end｜>`,
  ],
  deepseek_v31: [
    ...V3,
    (call) => `<｜tool▁call▁begin｜>${call.name}<｜tool▁sep｜>${writeJson(call.arguments)}<｜tool▁call▁end｜>`,
  ],
  deepseek_v32: [
    '<｜DSML｜function_calls>\n',
    '\n',
    '\n</｜DSML｜function_calls>',
    (call) =>
      `<｜DSML｜invoke name="${call.name}">\n${keyed(call, (key, value, isString) => `<｜DSML｜parameter name="${key}" string="${isString}">${value}</｜DSML｜parameter>\n`)}</｜DSML｜invoke>`,
  ],
  kimi_k2: [
    '<|tool_calls_section_begin|>',
    '',
    '<|tool_calls_section_end|>',
    (call, index) =>
      `<|tool_call_begin|>functions.${call.name}:${index}<|tool_call_argument_begin|>${writeJson(call.arguments)}<|tool_call_end|>`,
  ],
  hermes: ['', '\n', '', (call) => `<tool_call>\n${writeJson(call)}\n</tool_call>`],
  qwen3_coder: ['', '\n', '', qwen],
  qwen3_xml: ['', '\n', '', qwen],
};

export function writeCalls(format: ToolFormatName, calls: readonly Call[]): string {
  const [before, between, after, write] = WRITERS[format];
  return before + calls.map(write).join(between) + after;
}

/** Ids that the server made up are random, so they read as empty. */
export function parse(pieces: readonly string[], shape: ReplyShape, cutOff: boolean): ParsedReply {
  const parser = new ReplyParser(shape);
  const reply: ParsedReply = { reasoning: '', content: '', calls: [] };
  for (const part of [...pieces.flatMap((piece) => parser.push(piece)), ...parser.end(cutOff ? 'length' : 'model')]) {
    const call = reply.calls.at(-1) as ParsedReply['calls'][number];
    if (part.type === 'call') {
      reply.calls.push({ id: part.id.replace(/^call_[0-9a-f]{24}$/, ''), name: part.name, json: '', whole: false });
    } else if (part.type === 'callEnd') call.whole = true;
    else if (part.type === 'arguments') call.json += part.text;
    else reply[part.type] += part.text;
  }
  return reply;
}
