import * as Type from 'typebox/type';
import { ANY_OBJECT, type Grammar } from '../../text/grammar/grammar.js';
import type { Message } from '../../text/template/conversation.js';
import { badRequest, quoted } from '../errors.js';
import type { ChatInput } from '../generation/chat-job.js';
import { textsOf } from '../generation/content.js';
import { GenerationFields, SAMPLING_FIELDS, SCHEDULING_FIELDS, sharedFields } from '../generation/fields.js';
import { schemaGrammar } from '../generation/output-format.js';
import { seedOf } from '../generation/sampling.js';
import { LIMITS } from '../limits.js';
import { FORMAT_FIELDS, formatOf } from '../openai/response-format.js';
import { anyObject, flag, integer, refuseUnsupported, text, textOr, unsupported } from '../schema.js';
import { type FlatTools, flatName, Tool } from './tools.js';

const Content = Type.Optional(textOr(Type.Object({ type: Type.String(), text: text(), refusal: text() })));

const Item = Type.Object({
  type: text(),
  role: Type.Optional(Type.Enum(['system', 'developer', 'user', 'assistant'])),
  content: Content,
  summary: Content,
  call_id: text(),
  name: text(),
  namespace: text(),
  arguments: text(),
  input: text(),
  output: Content,
});
type Item = Type.Static<typeof Item>;

/** Each needs state on the server. */
const STATEFUL = {
  previous_response_id: unsupported(),
  conversation: unsupported(),
  background: unsupported(),
};

export const ResponsesBody = Type.Object({
  model: text(),
  input: textOr(Item, { minItems: 1, maxItems: LIMITS.messages }),
  instructions: text(),
  tools: Type.Optional(Type.Array(Tool, { maxItems: LIMITS.tools })),
  tool_choice: Type.Optional(
    Type.Union([
      Type.Enum(['none', 'auto', 'required']),
      Type.Object({ type: Type.Enum(['function', 'custom']), name: Type.String(), namespace: text() }),
    ]),
  ),
  parallel_tool_calls: flag(),
  reasoning: Type.Optional(Type.Object({ effort: text() })),
  text: Type.Optional(
    Type.Object({
      format: Type.Optional(
        Type.Object({ type: Type.Enum(['text', 'json_object', 'json_schema']), schema: Type.Optional(anyObject()) }),
      ),
    }),
  ),
  ...FORMAT_FIELDS,
  max_output_tokens: integer({ minimum: 1 }),
  ...SAMPLING_FIELDS,
  ...SCHEDULING_FIELDS,
  seed: GenerationFields.properties.seed,
  chat_template_kwargs: Type.Optional(anyObject()),
  metadata: Type.Optional(anyObject()),
  stream: flag(),
  ...STATEFUL,
});
export type ResponsesBody = Type.Static<typeof ResponsesBody>;

/** The record of a hosted tool's work elsewhere. The message that follows it says what came of it. */
const HOSTED_CALL = /^(web_search|file_search|code_interpreter|image_generation|mcp)_/;

function toMessage(item: Item, param: string): Message | undefined {
  const { type = 'message', role, name, call_id: id = '' } = item;
  if (type === 'message') {
    if (!role) throw badRequest(`${param}.role is required`, `${param}.role`);
    return { role: role === 'developer' ? 'system' : role, content: textsOf(item.content, `${param}.content`) };
  }
  if (type === 'reasoning') {
    const texts = textsOf(item.content?.length ? item.content : item.summary, param);
    return texts.length > 0 ? { role: 'assistant', content: [], reasoning: texts.join('\n') } : undefined;
  }
  if (type === 'function_call' || type === 'custom_tool_call') {
    if (!name) throw badRequest(`${param}.name is required`, `${param}.name`);
    const json = type === 'function_call' ? (item.arguments ?? '') : `{"input": ${JSON.stringify(item.input ?? '')}}`;
    return { role: 'assistant', content: [], calls: [{ id, name: flatName(name, item.namespace), arguments: json }] };
  }
  if (type === 'function_call_output' || type === 'custom_tool_call_output') {
    return { role: 'tool', callId: id, content: textsOf(item.output, `${param}.output`) };
  }
  if (HOSTED_CALL.test(type)) return undefined;
  throw badRequest(`${param} is of type ${quoted(type)}, which is not supported`, param);
}

/** One turn of the model comes as several items, which the template must see as one message. */
function foldTurns(pieces: readonly Message[]): Message[] {
  const messages: Message[] = [];
  for (const piece of pieces) {
    const last = messages.at(-1);
    if (last?.role !== 'assistant' || piece.role !== 'assistant') messages.push(piece);
    else {
      messages[messages.length - 1] = {
        role: 'assistant',
        content: last.content.concat(piece.content),
        reasoning: [last.reasoning, piece.reasoning].filter(Boolean).join('\n') || undefined,
        calls: (last.calls ?? []).concat(piece.calls ?? []),
      };
    }
  }
  return messages;
}

function textFormatOf({ text: { format } = {} }: ResponsesBody): Grammar | undefined {
  if (format?.type === 'json_schema') return schemaGrammar(format.schema, 'text.format');
  return format?.type === 'json_object' ? ANY_OBJECT : undefined;
}

export function chatInputOf(body: ResponsesBody, tools: FlatTools): ChatInput {
  refuseUnsupported(body, STATEFUL, ': the server keeps no state, so send the whole conversation');
  const { input, instructions, tool_choice: choice } = body;
  const items: Item[] = typeof input === 'string' ? [{ role: 'user', content: input }] : input;
  const system: Message[] = instructions ? [{ role: 'system', content: [instructions] }] : [];
  const messages = foldTurns([...system, ...items.flatMap((item, index) => toMessage(item, `input[${index}]`) ?? [])]);
  return {
    prompt: {
      messages,
      tools: tools.definitions,
      ending: 'reply',
      variables: body.chat_template_kwargs ?? {},
      effort: body.reasoning?.effort,
    },
    fields: { ...sharedFields(body), max_tokens: body.max_output_tokens },
    seed: seedOf(body),
    toolChoice: typeof choice === 'object' ? { name: flatName(choice.name, choice.namespace) } : choice,
    strictTools: tools.strict,
    severalCalls: body.parallel_tool_calls,
    format: formatOf(body, textFormatOf(body)),
  };
}
