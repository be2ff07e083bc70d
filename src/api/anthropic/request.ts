import * as Type from 'typebox/type';
import { writeJson } from '../../text/json/write.js';
import type { Message, ToolCall } from '../../text/template/conversation.js';
import { badRequest } from '../errors.js';
import type { ChatInput, ChatPrompt } from '../generation/chat-job.js';
import { textOfPart, textsOf } from '../generation/content.js';
import { SAMPLING_FIELDS, SCHEDULING_FIELDS, sharedFields, stopString } from '../generation/fields.js';
import { schemaGrammar } from '../generation/output-format.js';
import { LIMITS } from '../limits.js';
import { anyObject, flag, text, textOr } from '../schema.js';

const TextBlock = Type.Object({ type: Type.String(), text: text() });

const ContentBlock = Type.Object({
  ...TextBlock.properties,
  thinking: text(),
  id: text(),
  name: text(),
  input: Type.Optional(anyObject()),
  tool_use_id: text(),
  content: Type.Optional(textOr(TextBlock)),
});

const Turn = Type.Object({ role: Type.Enum(['user', 'assistant', 'system']), content: textOr(ContentBlock) });

const Tool = Type.Object({
  type: text(),
  name: Type.String({ minLength: 1 }),
  description: text(),
  input_schema: Type.Optional(anyObject()),
  strict: flag(),
});

const OutputFormat = Type.Object({ type: Type.Enum(['json_schema']), schema: anyObject() });

export const CountBody = Type.Object({
  model: Type.String(),
  messages: Type.Array(Turn, { minItems: 1, maxItems: LIMITS.messages }),
  system: Type.Optional(textOr(TextBlock)),
  tools: Type.Optional(Type.Array(Tool, { maxItems: LIMITS.tools })),
  thinking: Type.Optional(Type.Object({ type: Type.Enum(['enabled', 'adaptive', 'disabled']) })),
  output_config: Type.Optional(Type.Object({ effort: text(), format: Type.Optional(OutputFormat) })),
  chat_template_kwargs: Type.Optional(anyObject()),
});
type CountBody = Type.Static<typeof CountBody>;

export const MessagesBody = Type.Object({
  ...CountBody.properties,
  ...SAMPLING_FIELDS,
  ...SCHEDULING_FIELDS,
  max_tokens: Type.Integer({ minimum: 1 }),
  stop_sequences: Type.Optional(Type.Array(stopString(), { maxItems: LIMITS.stopStrings })),
  tool_choice: Type.Optional(
    Type.Object({ type: Type.Enum(['auto', 'any', 'tool', 'none']), name: text(), disable_parallel_tool_use: flag() }),
  ),
  output_format: Type.Optional(OutputFormat),
  stream: flag(),
});
type MessagesBody = Type.Static<typeof MessagesBody>;

/** It changes with every request, so with it no prompt would ever be found in the prefix cache. */
const BILLING_HEADER = /^x-anthropic-billing-header.*\n*/;

function systemMessages(content: CountBody['system'], param: string): Message[] {
  const texts = textsOf(content, param)
    .map((part) => part.replace(BILLING_HEADER, ''))
    .filter((part) => part !== '');
  return texts.length > 0 ? [{ role: 'system', content: texts }] : [];
}

/** A turn's tool results become messages of their own, ahead of whatever else it says. */
function toMessages({ role, content }: Type.Static<typeof Turn>, index: number): Message[] {
  const param = `messages[${index}].content`;
  if (role === 'system') return systemMessages(content, param);
  if (typeof content === 'string') return [{ role, content: [content] }];
  const results: Message[] = [];
  const calls: ToolCall[] = [];
  const texts: string[] = [];
  let reasoning: string | undefined;
  for (const [at, block] of content.entries()) {
    if (block.type === 'tool_result') {
      results.push({
        role: 'tool',
        callId: block.tool_use_id,
        content: textsOf(block.content, `${param}[${at}].content`),
      });
    } else if (block.type === 'tool_use') {
      if (!block.name) throw badRequest(`${param}[${at}].name is required`, param);
      calls.push({ id: block.id ?? '', name: block.name, arguments: writeJson(block.input ?? {}) });
    } else if (block.type === 'thinking') reasoning = (reasoning ?? '') + (block.thinking ?? '');
    else if (block.type !== 'redacted_thinking') texts.push(textOfPart(block, `${param}[${at}]`));
  }
  const onlyResults = results.length > 0 && texts.length === 0 && calls.length === 0;
  return onlyResults ? results : [...results, { role, content: texts, reasoning, calls }];
}

export function chatPromptOf(body: CountBody): ChatPrompt {
  const messages = [...systemMessages(body.system, 'system'), ...body.messages.flatMap(toMessages)];
  const last = messages.at(-1);
  // Any other type is a tool that Anthropic's own servers run or define.
  const tools = (body.tools ?? []).filter(({ type = 'custom' }) => type === 'custom');
  return {
    messages,
    tools: tools.map(({ name, description, input_schema: parameters }) => ({ name, description, parameters })),
    // A last turn of the assistant's is the start of its reply.
    ending: last?.role === 'assistant' && !last.calls?.length ? 'continue' : 'reply',
    variables: body.chat_template_kwargs ?? {},
    effort: body.output_config?.effort,
    think: body.thinking && body.thinking.type !== 'disabled',
  };
}

export function chatInputOf(body: MessagesBody): ChatInput {
  const { type = 'auto', name, disable_parallel_tool_use: single } = body.tool_choice ?? {};
  if (type === 'tool' && name === undefined) throw badRequest('tool_choice.name is required', 'tool_choice');
  const format = body.output_config?.format ?? body.output_format;
  return {
    prompt: chatPromptOf(body),
    fields: { ...sharedFields(body), max_tokens: body.max_tokens, stop: body.stop_sequences },
    toolChoice: type === 'tool' ? { name: name as string } : type === 'any' ? 'required' : type,
    strictTools: body.tools?.filter(({ strict }) => strict).map((tool) => tool.name),
    severalCalls: !single,
    format: format && schemaGrammar(format.schema, 'output_config.format'),
  };
}
