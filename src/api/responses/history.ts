// The items of a request's input, as the messages of a conversation.
import * as Type from 'typebox/type';
import { writeJson } from '../../text/json/write.js';
import type { Message } from '../../text/template/conversation.js';
import { badRequest, quoted } from '../errors.js';
import { unpackReasoning } from '../generation/carried-reasoning.js';
import { loadedNote, textOfResultPart, textsOf } from '../generation/content.js';
import { LIMITS } from '../limits.js';
import { anyObject, text, textOr } from '../schema.js';
import { flatName, flatNamesOf, TOOL_SEARCH, Tool } from './tools.js';

const Part = Type.Object({ type: Type.String(), text: text(), refusal: text(), encrypted_content: text() });
const Content = Type.Optional(textOr(Part));

export const Item = Type.Object({
  type: text(),
  id: text(),
  role: Type.Optional(Type.Enum(['system', 'developer', 'user', 'assistant'])),
  content: Content,
  summary: Content,
  encrypted_content: text(),
  author: text(),
  call_id: text(),
  name: text(),
  namespace: text(),
  arguments: Type.Optional(Type.Union([Type.String(), anyObject()])),
  input: text(),
  output: Content,
  execution: text(),
  tools: Type.Optional(Type.Array(Tool, { maxItems: LIMITS.tools })),
});
export type Item = Type.Static<typeof Item>;

/** The record of a hosted tool's work elsewhere. The message that follows it says what came of it. */
const HOSTED_CALL = /^(web_search|file_search|code_interpreter|image_generation|mcp)_/;

/** Codex takes what one agent's call wrote for another to be encrypted. From this server it is plain. */
function agentMessage({ author, content = [] }: Item, param: string): Message {
  const parts = [content].flat().map((part) => (typeof part !== 'string' && part.encrypted_content) || part);
  const texts = textsOf(parts, `${param}.content`, textOfResultPart);
  const namesAuthor = !author || texts[0]?.includes(author);
  return { role: 'user', content: namesAuthor ? texts : [`[From the agent ${author}]`, ...texts] };
}

function callMessage(item: Item, name: string | undefined, param: string): Message {
  if (!name) throw badRequest(`${param}.name is required`, `${param}.name`);
  const given = item.type === 'custom_tool_call' ? { input: item.input ?? '' } : (item.arguments ?? '');
  const json = typeof given === 'string' ? given : writeJson(given);
  const call = { id: item.call_id ?? '', name: flatName(name, item.namespace), arguments: json };
  return { role: 'assistant', content: [], calls: [call] };
}

function toMessage(item: Item, param: string): Message | undefined {
  const { role, call_id: callId = '', type = role || item.id === undefined ? 'message' : 'item_reference' } = item;
  if (HOSTED_CALL.test(type) || item.execution === 'server') return undefined;
  switch (type) {
    case 'message':
      if (!role) throw badRequest(`${param}.role is required`, `${param}.role`);
      return { role: role === 'developer' ? 'system' : role, content: textsOf(item.content, `${param}.content`) };
    case 'agent_message':
      return agentMessage(item, param);
    case 'reasoning': {
      const given = item.content?.length ? item.content : (unpackReasoning(item.encrypted_content) ?? item.summary);
      const texts = textsOf(given, param);
      return texts.length > 0 ? { role: 'assistant', content: [], reasoning: texts.join('\n') } : undefined;
    }
    case 'function_call':
    case 'custom_tool_call':
      return callMessage(item, item.name, param);
    case 'tool_search_call':
      return callMessage(item, TOOL_SEARCH, param);
    case 'function_call_output':
    case 'custom_tool_call_output':
      return { role: 'tool', callId, content: textsOf(item.output, `${param}.output`, textOfResultPart) };
    case 'tool_search_output':
      return { role: 'tool', callId, content: [loadedNote(flatNamesOf(item.tools ?? []))] };
    case 'additional_tools':
      return undefined;
    case 'item_reference':
      throw badRequest(
        `${param} is an item_reference, and the server keeps no items: set store: false, so that the client sends each whole`,
        param,
      );
    default:
      throw badRequest(`${param} is of type ${quoted(type)}, which is not supported`, param);
  }
}

/** One turn of the model comes as several items, which the template must see as one message. */
export function toMessages(items: readonly Item[]): Message[] {
  const turns: Message[][] = [];
  for (const piece of items.flatMap((item, index) => toMessage(item, `input[${index}]`) ?? [])) {
    const last = turns.at(-1);
    if (piece.role === 'assistant' && last?.[0]?.role === 'assistant') last.push(piece);
    else turns.push([piece]);
  }
  return turns.map((pieces) => ({
    ...(pieces[0] as Message),
    content: pieces.flatMap(({ content }) => content),
    reasoning: pieces.flatMap(({ reasoning }) => reasoning || []).join('\n') || undefined,
    calls: pieces.flatMap(({ calls = [] }) => calls),
  }));
}
