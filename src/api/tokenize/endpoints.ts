import * as Type from 'typebox/type';
import { countOf, joined } from '../../text/tokenizer.js';
import { type Endpoint, respondWithPlan } from '../endpoint.js';
import { badRequest } from '../errors.js';
import { renderChat } from '../generation/chat-job.js';
import { encodeText, requireTokens } from '../generation/prompt.js';
import { LIMITS, requireWithin } from '../limits.js';
import { ConversationFields, chatPromptOf } from '../openai/messages.js';
import { flag, text, tokenIds } from '../schema.js';
import type { TextContext } from '../text-context.js';

const TokenizeBody = Type.Object({
  model: text(),
  prompt: text(),
  ...ConversationFields.properties,
  messages: Type.Optional(ConversationFields.properties.messages),
  add_special_tokens: flag(),
  return_token_strs: flag(),
});

function tokensOf(body: Type.Static<typeof TokenizeBody>, context: TextContext): Promise<Int32Array[]> {
  const { prompt, messages, add_special_tokens: addSpecial } = body;
  if (prompt !== undefined && !messages) return encodeText(prompt, addSpecial ?? true, context);
  if (prompt !== undefined || !messages) throw badRequest('give either prompt or messages', 'prompt');
  return encodeText(renderChat(chatPromptOf({ ...body, messages }), context), addSpecial ?? false, context);
}

export const tokenize: Endpoint<typeof TokenizeBody, string> = {
  path: '/tokenize',
  summary: 'Turn a prompt or a conversation into token ids',
  body: TokenizeBody,
  async prepare(body, context) {
    const slices = await tokensOf(body, context);
    requireWithin(countOf(slices), LIMITS.promptTokens, 'tokens', 'prompt');
    const tokens = joined(slices);
    const { vocabulary } = context.tokenizer;
    const spellings = body.return_token_strs ? tokens.map((id) => vocabulary.spelling(id)) : null;
    return JSON.stringify({
      count: tokens.length,
      max_model_len: context.maxModelLen,
      tokens,
      token_strs: spellings,
    });
  },
  respond: respondWithPlan,
};

const DetokenizeBody = Type.Object({ model: text(), tokens: tokenIds() });

export const detokenize: Endpoint<typeof DetokenizeBody, string> = {
  path: '/detokenize',
  summary: 'Turn token ids into text',
  body: DetokenizeBody,
  async prepare({ tokens }, context) {
    requireTokens(tokens, context, 'tokens');
    const { vocabulary } = context.tokenizer;
    const bytes = tokens.reduce((sum, id) => sum + vocabulary.bytesOf(id).length, 0);
    requireWithin(bytes, LIMITS.detokenizedBytes, 'bytes of text', 'tokens');
    return JSON.stringify({ prompt: vocabulary.decode(tokens) });
  },
  respond: respondWithPlan,
};
