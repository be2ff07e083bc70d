import { parseJson } from '../../text/json/parse.js';
import { type JsonObject, merged } from '../../text/json/spelling.js';
import { openersOf, TOOL_FORMATS } from '../../text/parsers/formats.js';
import type { ChatTemplate, RenderedPrompt } from '../../text/template/chat-template.js';
import type { Conversation } from '../../text/template/conversation.js';
import type { TextContext } from '../text-context.js';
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
  /** Whether the template drops the reasoning before the last user turn. Absent: its default. */
  readonly clearsThinking?: boolean | undefined;
}

export interface ChatInput extends AnswerInput, Pick<JobInput, 'fields' | 'seed' | 'logprobs' | 'promptLogprobs'> {
  readonly prompt: ChatPrompt;
}

/** Templates know the switch under one name or the other, so either sets both. */
function withBothSwitches(variables: JsonObject): JsonObject {
  const think = variables.enable_thinking ?? variables.thinking;
  return typeof think === 'boolean' ? merged({ enable_thinking: think, thinking: think }, variables) : variables;
}

export function renderChat(prompt: ChatPrompt, context: TextContext): RenderedPrompt & { template: ChatTemplate } {
  const { effort, think = effort === undefined ? undefined : effort !== 'none' } = prompt;
  // The operator's variables are as much the template's as its source is.
  const own = context.tokenizer.controlTokens.mark(context.settings.templateVariables ?? '{}');
  const variables = merged(
    withBothSwitches(parseJson(own) as JsonObject),
    { reasoning_effort: effort, clear_thinking: prompt.clearsThinking },
    withBothSwitches({ thinking: think }),
    withBothSwitches(prompt.variables),
  );
  const template = context.template(prompt.template);
  return { template, ...template.render({ ...prompt, variables }) };
}

/** A model that sees tools and may call none is kept from starting a call. */
function bannedOpeners({ toolFormat }: ChatTemplate, { tokenizer }: TextContext): string[] {
  return toolFormat ? openersOf(TOOL_FORMATS[toolFormat]).filter((marker) => tokenizer.idOf(marker) !== undefined) : [];
}

export async function buildChatJob(input: ChatInput, context: TextContext): Promise<{ job: Job; promptText: string }> {
  const { template, ...rendered } = renderChat(input.prompt, context);
  const { tools } = input.prompt;
  const binding = bindAnswer(input, tools, template.toolFormat, rendered.thinking);
  const banned = tools.length > 0 && !binding.shape.calls ? bannedOpeners(template, context) : [];
  const fields = { ...input.fields, bad_words: [...(input.fields.bad_words ?? []), ...banned] };
  const prompts = [await promptTokens(rendered, fields.add_special_tokens ?? false, fields, context)];
  const job = await buildJob({ ...input, ...binding, fields, prompts, hasRawReasoning: !template.thinks }, context);
  return { job, promptText: rendered.text };
}
