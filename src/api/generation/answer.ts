// What a chat's answer is held to: token by token by a grammar, and at its end by schemas.
import { ANY_OBJECT, either, type Grammar, type SchemaSource } from '../../text/grammar/grammar.js';
import { schemaSource } from '../../text/grammar/syntax/schema-source.js';
import { writeJson } from '../../text/json/write.js';
import { type CallSchemas, callsGrammar, TOOL_FORMATS, textWithCallsGrammar } from '../../text/parsers/formats.js';
import type { ReplyShape } from '../../text/parsers/reply-parser.js';
import type { ToolDefinition } from '../../text/parsers/types.js';
import type { ReplySchemas } from './job.js';
import { checkedFormat, readGrammar } from './output-format.js';

export type ToolChoice = 'none' | 'auto' | 'required' | { readonly name: string };

export interface AnswerInput {
  readonly toolChoice?: ToolChoice | undefined;
  /** By name, the tools whose arguments must fit even if the model is free to call or not. */
  readonly strictTools?: readonly string[] | undefined;
  readonly format?: Grammar | undefined;
}

interface Binding {
  readonly grammar?: Grammar | undefined;
  readonly schemas?: ReplySchemas | undefined;
}

const NO_PARAMETERS = { properties: {} };

export function bindAnswer(input: AnswerInput, given: readonly ToolDefinition[], calls: ReplyShape['calls']): Binding {
  const { toolChoice = 'auto', format } = input;
  const [answer, strict] = [checkedFormat(format), new Set(input.strictTools)];
  if (!calls) return { grammar: format, schemas: answer && { answer } };
  const isForced = toolChoice !== 'auto';
  const tools = given.filter(({ name }) => typeof toolChoice === 'string' || name === toolChoice.name);
  const checked = tools.filter(({ name }) => isForced || strict.has(name));
  if (!format && checked.length === 0) return {};

  // A schema that makes no sense fails a request only if its tool is called, or is the only one.
  const only = tools.length === 1 ? checked[0]?.parameters : undefined;
  if (only) readGrammar('tools', () => schemaSource(only));
  const schemasOf = (bound: readonly ToolDefinition[]): [string, SchemaSource][] =>
    bound.map(({ name, parameters = NO_PARAMETERS }) => [name, { kind: 'schema', source: writeJson(parameters) }]);
  const schemas = new Map(schemasOf(checked));
  if (format?.kind === 'structuralTag') return { grammar: format, schemas: { answer, tools: schemas } };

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
  return { grammar: format ? either([format, grammar]) : grammar, schemas: { answer, tools: schemas } };
}
