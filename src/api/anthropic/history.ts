// Anthropic's turns and blocks, as the messages of a conversation.
import * as Type from 'typebox/type';
import { writeJson } from '../../text/json/write.js';
import type { Message, ToolCall } from '../../text/template/conversation.js';
import { badRequest } from '../errors.js';
import { unpackReasoning } from '../generation/carried-reasoning.js';
import { leftOut, loadedNote, textOfPart, textOfResultPart, textsOf } from '../generation/content.js';
import { flag, text, textOr } from '../schema.js';

export const TextBlock = Type.Object({ type: Type.String(), text: text() });

const Source = Type.Object({ type: text(), data: text(), content: Type.Optional(textOr(TextBlock)) });

/** What may stand in a turn or in a tool's result. */
const InnerBlock = Type.Object({
  ...TextBlock.properties,
  title: text(),
  context: text(),
  source: Type.Optional(Type.Union([Type.String(), Source])),
  content: Type.Optional(textOr(TextBlock)),
  tool_name: text(),
});
type InnerBlock = Type.Static<typeof InnerBlock>;

const Block = Type.Object({
  ...InnerBlock.properties,
  thinking: text(),
  signature: text(),
  id: text(),
  name: text(),
  input: Type.Optional(Type.Unknown()),
  tool_use_id: text(),
  is_error: flag(),
  // A hosted tool's result is one object.
  content: Type.Optional(Type.Union([Type.String(), Type.Array(InnerBlock), Type.Object({})])),
});
type Block = Type.Static<typeof Block>;

export const Turn = Type.Object({ role: Type.Enum(['user', 'assistant', 'system']), content: textOr(Block) });
type Turn = Type.Static<typeof Turn>;

/** It changes with every request, so with it no prompt would ever be found in the prefix cache. */
const BILLING_HEADER = /^x-anthropic-billing-header.*\n*/;
/** What only Anthropic's servers can read, and the records of their tools' work. */
const SKIPPED = /^redacted_thinking$|_tool_(use|result)$/;

export function systemMessages(content: Turn['content'] | undefined, param: string): Message[] {
  const texts = textsOf(content, param)
    .map((part) => part.replace(BILLING_HEADER, ''))
    .filter((part) => part !== '');
  return texts.length > 0 ? [{ role: 'system', content: texts }] : [];
}

function innerBlocksOf({ content = [] }: Block): InnerBlock[] {
  if (Array.isArray(content)) return content;
  return [{ type: 'text', text: typeof content === 'string' ? content : writeJson(content) }];
}

function textOfBlock(block: Block, param: string, isInResult: boolean): string {
  const { type, title, context, source, tool_name: tool } = block;
  const read = isInResult ? textOfResultPart : textOfPart;
  const headed = (...lines: (string | undefined)[]): string => lines.filter(Boolean).join('\n');
  if (type === 'tool_reference' && tool !== undefined) return loadedNote([tool]);
  if (type === 'search_result' && typeof source === 'string') {
    return headed(title, source, ...textsOf(innerBlocksOf(block), `${param}.content`, read));
  }
  if (type !== 'document' || typeof source !== 'object') return read(block, param);
  if (source.type === 'text') return headed(title, context, source.data);
  if (source.type === 'content')
    return headed(title, context, ...textsOf(source.content, `${param}.source.content`, read));
  if (isInResult) return leftOut(type);
  throw badRequest(`${param} is a document whose source is not text, and this model reads only text`, param);
}

function resultOf(block: Block, param: string): Message {
  const texts = innerBlocksOf(block).map((inner, at) => textOfBlock(inner, `${param}.content[${at}]`, true));
  return { role: 'tool', callId: block.tool_use_id, content: block.is_error ? ['[The call failed]', ...texts] : texts };
}

function callOf({ id = '', name, input = {} }: Block, param: string): ToolCall {
  if (!name) throw badRequest(`${param}.name is required`, `${param}.name`);
  // A client may hand back the text of a call that was cut off.
  return { id, name, arguments: typeof input === 'string' ? input : writeJson(input) };
}

/** A turn's tool results become messages of their own, ahead of whatever else it says. */
export function toMessages({ role, content }: Turn, index: number): Message[] {
  if (role === 'system') return systemMessages(content, `messages[${index}].content`);
  if (typeof content === 'string') return [{ role, content: [content] }];
  const results: Message[] = [];
  const calls: ToolCall[] = [];
  const texts: string[] = [];
  let reasoning: string | undefined;
  for (const [at, block] of content.entries()) {
    const [{ type }, param] = [block, `messages[${index}].content[${at}]`];
    if (type === 'tool_result') results.push(resultOf(block, param));
    else if (type === 'tool_use') calls.push(callOf(block, param));
    else if (type === 'thinking')
      reasoning = (reasoning ?? '') + (block.thinking || unpackReasoning(block.signature) || '');
    else if (!SKIPPED.test(type)) texts.push(textOfBlock(block, param, false));
  }
  const onlyResults = results.length > 0 && texts.length === 0 && calls.length === 0;
  return onlyResults ? results : [...results, { role, content: texts, reasoning, calls }];
}

/** The tools that a search has found, or that the model has called. */
export function toolsNamedIn(turns: readonly Turn[]): Set<string | undefined> {
  const blocks = turns.flatMap(({ content }) => (typeof content === 'string' ? [] : content));
  return new Set(
    blocks.flatMap((block) => [block.name, ...[block, ...innerBlocksOf(block)].map((each) => each.tool_name)]),
  );
}
