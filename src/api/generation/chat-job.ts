import type { ConstraintDescription } from '../../text/grammar/grammar.js';
import { readSchema } from '../../text/json/dialects.js';
import { merged } from '../../text/json/merge.js';
import { parseJson } from '../../text/json/parse.js';
import { propertyTypes } from '../../text/json/schema.js';
import type { JsonObject } from '../../text/json/spelling.js';
import { openersOf, TOOL_FORMATS, type ToolFormatName } from '../../text/parsers/formats.js';
import type { ReplyShape } from '../../text/parsers/reply-parser.js';
import type { ToolFormat } from '../../text/parsers/types.js';
import type { ChatTemplate, RenderedPrompt } from '../../text/template/chat-template.js';
import type { Conversation } from '../../text/template/conversation.js';
import { THINK_CLOSE, type ThinkingState } from '../../text/thinking.js';
import type { TextContext } from '../endpoint.js';
import { badRequest, quoted } from '../errors.js';
import { type AnswerInput, bindAnswer } from './answer.js';
import { buildJob, type JobInput } from './build-job.js';
import type { Job } from './job.js';
import { promptTokens } from './prompt.js';

export interface ChatPrompt extends Conversation {
  /** A template of the request's own. */
  readonly template?: string | undefined;
  readonly effort?: string | undefined;
  /** Absent: as the effort implies, or else the template's default. */
  readonly think?: boolean | undefined;
}

export interface ChatInput extends AnswerInput, Pick<JobInput, 'fields' | 'seed' | 'logprobs' | 'promptLogprobs'> {
  readonly prompt: ChatPrompt;
  readonly severalCalls?: boolean | undefined;
  readonly thinkingBudget?: number | undefined;
}

/** Templates know the switch under one name or the other, so either sets both. */
function withBothSwitches(variables: JsonObject): JsonObject {
  const think = variables.enable_thinking ?? variables.thinking;
  return typeof think === 'boolean' ? merged({ enable_thinking: think, thinking: think }, variables) : variables;
}

export function renderChat(prompt: ChatPrompt, context: TextContext): RenderedPrompt & { template: ChatTemplate } {
  const { effort, think = effort === undefined ? undefined : effort !== 'none' } = prompt;
  const variables = merged(
    withBothSwitches(parseJson(context.settings.templateVariables ?? '{}') as JsonObject),
    { reasoning_effort: effort },
    withBothSwitches({ thinking: think }),
    withBothSwitches(prompt.variables),
  );
  const template = context.template(prompt.template);
  return { template, ...template.render({ ...prompt, variables }) };
}

function callShape(input: ChatInput, format: ToolFormatName | undefined): ReplyShape['calls'] {
  const { prompt, toolChoice = 'auto', severalCalls = true } = input;
  if (typeof toolChoice === 'object' && !prompt.tools.some(({ name }) => name === toolChoice.name)) {
    throw badRequest(`tool_choice names ${quoted(toolChoice.name)}, which is not among the tools`, 'tool_choice');
  }
  if (toolChoice === 'required' && prompt.tools.length === 0) {
    throw badRequest('tool_choice requires a call, but there are no tools', 'tool_choice');
  }
  if (toolChoice === 'none' || prompt.tools.length === 0) return undefined;
  if (!format) {
    throw badRequest('the chat template shows no known form of tool call: set --tool-call-parser', 'tools');
  }
  const types = new Map(
    prompt.tools.map(({ name, parameters }) => [name, propertyTypes(readSchema(parameters ?? {}).schema)]),
  );
  const isExclusive = toolChoice === 'auto' && input.format !== undefined && input.format.kind !== 'structuralTag';
  return { format, types, several: severalCalls && typeof toolChoice === 'string', isExclusive };
}

async function budgetOf(
  tokens: number | undefined,
  thinking: ThinkingState,
  { tokenizer }: TextContext,
): Promise<ConstraintDescription['budget']> {
  if (tokens === undefined || tokens < 0 || thinking === 'closed') return undefined;
  return { tokens, closing: await tokenizer.encode(THINK_CLOSE) };
}

/** Under `tool_choice: none` the model still sees the tools, so it is kept from starting a call. */
function bannedOpeners(input: ChatInput, format: ToolFormat | undefined, { tokenizer }: TextContext): string[] {
  if (!format || input.toolChoice !== 'none' || input.prompt.tools.length === 0) return [];
  return openersOf(format).filter((marker) => tokenizer.idOf(marker) !== undefined);
}

export async function buildChatJob(input: ChatInput, context: TextContext): Promise<{ job: Job; promptText: string }> {
  const { template, text, thinking } = renderChat(input.prompt, context);
  const shape: ReplyShape = { thinking, calls: callShape(input, template.toolFormat) };
  const format = template.toolFormat && TOOL_FORMATS[template.toolFormat];
  const { grammar, schemas } = bindAnswer(input, input.prompt.tools, shape.calls);
  const budget = await budgetOf(input.thinkingBudget, thinking, context);
  const openers = format && shape.calls ? openersOf(format) : [];
  const constraint = grammar || budget ? { grammar, thinking, openers, budget } : undefined;
  const badWords = [...(input.fields.bad_words ?? []), ...bannedOpeners(input, format, context)];
  const fields = { ...input.fields, bad_words: badWords };
  const prompts = [await promptTokens(text, fields.add_special_tokens ?? false, fields, context)];
  return { job: await buildJob({ ...input, fields, prompts, shape, schemas, constraint }, context), promptText: text };
}
