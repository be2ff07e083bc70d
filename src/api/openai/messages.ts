// The conversation of a chat request, which /tokenize takes too.

import * as Type from 'typebox/type';
import { type JsonObject, merged } from '../../text/json/spelling.js';
import { writeJson } from '../../text/json/write.js';
import type { Message } from '../../text/template/conversation.js';
import { badRequest } from '../errors.js';
import type { ChatPrompt } from '../generation/chat-job.js';
import { textOfPart, textOfResultPart, textsOf } from '../generation/content.js';
import { LIMITS } from '../limits.js';
import { anyObject, flag, integer, refuseUnsupported, text, textOr, unsupported } from '../schema.js';

/** OpenAI's deprecated function calling, which tools have replaced. */
const LEGACY_FUNCTIONS = { functions: unsupported(), function_call: unsupported() };
const refuseLegacyFunctions = (holder: JsonObject): void =>
  refuseUnsupported(holder, LEGACY_FUNCTIONS, ': use tools, tool_choice and tool_calls');

/** As GLM's, DeepSeek's and Anthropic's own services take it. */
const Thinking = Type.Object({
  type: Type.Optional(Type.Enum(['enabled', 'adaptive', 'disabled'])),
  budget_tokens: integer({ minimum: 0 }),
  clear_thinking: flag(),
});

const ChatMessage = Type.Object({
  role: Type.Enum(['system', 'developer', 'user', 'assistant', 'tool']),
  content: Type.Optional(
    textOr(Type.Union([Type.String(), Type.Object({ type: Type.String(), text: text(), refusal: text() })])),
  ),
  name: text(),
  refusal: text(),
  function_call: LEGACY_FUNCTIONS.function_call,
  reasoning: text(),
  reasoning_content: text(),
  tool_call_id: text(),
  tool_calls: Type.Optional(
    Type.Array(
      Type.Object({
        id: text(),
        function: Type.Object({
          name: Type.String(),
          arguments: Type.Optional(Type.Union([Type.String(), anyObject()])),
        }),
      }),
    ),
  ),
});

const Tool = Type.Object({
  type: Type.Optional(Type.Enum(['function'])),
  function: Type.Object({
    name: Type.String({ minLength: 1 }),
    description: text(),
    parameters: Type.Optional(anyObject()),
    strict: flag(),
  }),
});

export const ConversationFields = Type.Object({
  messages: Type.Array(ChatMessage, { minItems: 1, maxItems: LIMITS.messages }),
  tools: Type.Optional(Type.Array(Tool, { maxItems: LIMITS.tools })),
  documents: Type.Optional(Type.Array(anyObject())),
  chat_template: text(),
  chat_template_kwargs: Type.Optional(anyObject()),
  add_generation_prompt: flag(),
  continue_final_message: flag(),
  reasoning_effort: Type.Optional(Type.Enum(['none', 'minimal', 'low', 'medium', 'high', 'xhigh', 'max'])),
  thinking: Type.Optional(Type.Union([Type.Boolean(), Thinking])),
  ...LEGACY_FUNCTIONS,
});

function toMessage(message: Type.Static<typeof ChatMessage>, index: number): Message {
  refuseLegacyFunctions(message);
  const texts = textsOf(
    message.content,
    `messages[${index}].content`,
    message.role === 'tool' ? textOfResultPart : textOfPart,
  );
  return {
    // The GLM templates skip a developer's message without a word.
    role: message.role === 'developer' ? 'system' : message.role,
    content: message.refusal ? [...texts.filter(Boolean), message.refusal] : texts,
    name: message.name,
    reasoning: message.reasoning || message.reasoning_content,
    callId: message.tool_call_id,
    calls: message.tool_calls?.map(({ id = '', function: { name, arguments: given = '' } }) => ({
      id,
      name,
      arguments: typeof given === 'string' ? given : writeJson(given),
    })),
  };
}

type ConversationFields = Type.Static<typeof ConversationFields>;

export function thinkingOf({ thinking = {} }: ConversationFields): Type.Static<typeof Thinking> {
  return typeof thinking === 'boolean' ? { type: thinking ? 'enabled' : 'disabled' } : thinking;
}

export function chatPromptOf(body: ConversationFields): ChatPrompt {
  refuseLegacyFunctions(body);
  const thinking = thinkingOf(body);
  const { continue_final_message: continues, add_generation_prompt: replies = !continues, documents } = body;
  if (continues && replies) {
    throw badRequest('continue_final_message and add_generation_prompt cannot both be true', 'continue_final_message');
  }
  return {
    messages: body.messages.map(toMessage),
    tools: body.tools?.map((tool) => tool.function) ?? [],
    ending: continues ? 'continue' : replies ? 'reply' : 'none',
    variables: merged({ documents }, body.chat_template_kwargs ?? {}),
    template: body.chat_template,
    effort: body.reasoning_effort,
    think: thinking.type && thinking.type !== 'disabled',
    clearsThinking: thinking.clear_thinking,
  };
}
