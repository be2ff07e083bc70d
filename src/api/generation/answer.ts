// Constrains a chat's answer: token by token with a grammar, and at its end with schemas.
import { ANY_OBJECT, either, type Grammar, type SchemaSource } from '../../text/grammar/grammar.js';
import { schemaSource } from '../../text/grammar/syntax/schema-source.js';
import { readSchema } from '../../text/json/dialects.js';
import { propertyTypes } from '../../text/json/schema.js';
import { writeJson } from '../../text/json/write.js';
import {
  type CallSchemas,
  callsGrammar,
  TOOL_FORMATS,
  type ToolFormatName,
  textWithCallsGrammar,
} from '../../text/parsers/formats.js';
import type { CallShape, ReplyShape } from '../../text/parsers/shape.js';
import type { ToolDefinition } from '../../text/parsers/types.js';
import type { ThinkingState } from '../../text/thinking.js';
import { badRequest, quoted } from '../errors.js';
import { LIMITS, requireWithin } from '../limits.js';
import type { ReplySchemas } from './job.js';
import { checkedFormat, readGrammar } from './output-format.js';

export type ToolChoice = 'none' | 'auto' | 'required' | { readonly name: string };

export interface AnswerInput {
  readonly toolChoice?: ToolChoice | undefined;
  /** By name, the only tools that may be called. The model still sees the others. */
  readonly allowedTools?: readonly string[] | undefined;
  readonly severalCalls?: boolean | undefined;
  /** By name, the tools whose arguments must fit even if the model is free to call or not. */
  readonly strictTools?: readonly string[] | undefined;
  readonly format?: Grammar | undefined;
}

interface Binding {
  readonly grammar?: Grammar | undefined;
  readonly schemas?: ReplySchemas | undefined;
  /** The grammar is free text around the calls. */
  readonly isFree?: boolean;
}

const NO_PARAMETERS = { properties: {} };

function callableTools(
  { toolChoice = 'auto', allowedTools }: AnswerInput,
  given: readonly ToolDefinition[],
): readonly ToolDefinition[] {
  const names = typeof toolChoice === 'object' ? [toolChoice.name] : allowedTools;
  const [known, allowed] = [new Set(given.map(({ name }) => name)), new Set(names)];
  const unknownName = names?.find((name) => !known.has(name));
  if (unknownName !== undefined) {
    throw badRequest(`tool_choice names ${quoted(unknownName)}, which is not among the tools`, 'tool_choice');
  }
  const tools = toolChoice === 'none' ? [] : given.filter(({ name }) => !names || allowed.has(name));
  if (toolChoice === 'required' && tools.length === 0) {
    throw badRequest('tool_choice requires a call, but there are no tools', 'tool_choice');
  }
  return tools;
}

function callShape(
  input: AnswerInput,
  tools: readonly ToolDefinition[],
  format: ToolFormatName | undefined,
): CallShape | undefined {
  const { toolChoice = 'auto', severalCalls = true } = input;
  if (tools.length === 0) return undefined;
  if (!format) throw badRequest('the chat template shows no known form of tool call: set --tool-call-parser', 'tools');
  const types = new Map(
    tools.map(({ name, parameters }) => [name, propertyTypes(readSchema(parameters ?? {}).schema)]),
  );
  const parameters = [...types.values()].reduce((sum, { named }) => sum + named.size, 0);
  requireWithin(parameters, LIMITS.toolParameters, 'parameters', 'tools');
  const isExclusive = toolChoice === 'auto' && input.format !== undefined && input.format.kind !== 'structuralTag';
  return { format, types, several: severalCalls && typeof toolChoice === 'string', isExclusive };
}

function bind(input: AnswerInput, tools: readonly ToolDefinition[], calls: CallShape | undefined): Binding {
  const { toolChoice = 'auto', format } = input;
  const [answer, strict] = [checkedFormat(format), new Set(input.strictTools)];
  if (!calls) return { grammar: format, schemas: answer && { answer } };
  const isForced = toolChoice !== 'auto';
  const checked = tools.filter(({ name }) => isForced || strict.has(name));
  const allowedTools = input.allowedTools && new Set(input.allowedTools);
  if (!format && checked.length === 0 && !allowedTools) return {};

  // A schema that makes no sense fails a request only if its tool is called, or is the only one.
  const only = tools.length === 1 ? checked[0]?.parameters : undefined;
  if (only) readGrammar('tools', () => schemaSource(only));
  const schemasOf = (bound: readonly ToolDefinition[]): [string, SchemaSource][] =>
    bound.map(({ name, parameters = NO_PARAMETERS }) => [name, { kind: 'schema', source: writeJson(parameters) }]);
  const schemas = new Map(schemasOf(checked));
  if (format?.kind === 'structuralTag') return { grammar: format, schemas: { answer, tools: schemas, allowedTools } };

  const toolFormat = TOOL_FORMATS[calls.format];
  if (isForced) {
    const grammar = readGrammar('tools', () => callsGrammar(toolFormat, schemas, calls.several));
    return { grammar, schemas: { tools: schemas, needsCall: true } };
  }
  const all: CallSchemas = new Map(
    format ? schemasOf(tools) : tools.map(({ name }) => [name, schemas.get(name) ?? ANY_OBJECT]),
  );
  const grammar = readGrammar('tools', () =>
    format ? callsGrammar(toolFormat, all, calls.several) : textWithCallsGrammar(toolFormat, all),
  );
  return {
    grammar: format ? either([format, grammar]) : grammar,
    schemas: { answer, tools: schemas, allowedTools },
    isFree: !format,
  };
}

/** `thinking` is where the prompt leaves the model. */
export function bindAnswer(
  input: AnswerInput,
  given: readonly ToolDefinition[],
  toolFormat: ToolFormatName | undefined,
  thinking: ThinkingState,
): Binding & { readonly shape: ReplyShape } {
  const tools = callableTools(input, given);
  const calls = callShape(input, tools, toolFormat);
  const { grammar, schemas, isFree } = bind(input, tools, calls);
  const isTag = grammar?.kind === 'structuralTag';
  // A structural tag may spell out reasoning of its own, which no grammar waits for.
  const isBound = grammar && !isFree && (!isTag || thinking === 'open');
  return {
    grammar,
    schemas,
    shape: { thinking, isBound, calls: calls && { ...calls, areWellFormed: grammar && !isTag && !isFree } },
  };
}
