import { createHash } from 'node:crypto';
import { tryParseJson } from '../../text/json/parse.js';
import { isObject } from '../../text/json/spelling.js';
import { writeJson } from '../../text/json/write.js';
import { countOf } from '../../text/tokenizer.js';
import { type Answer, type Endpoint, type Exchange, namedEvent, respondWithPlan } from '../endpoint.js';
import type { Failure } from '../errors.js';
import { type Block, Blocks } from '../generation/blocks.js';
import { packReasoning } from '../generation/carried-reasoning.js';
import { buildChatJob, renderChat } from '../generation/chat-job.js';
import type { Completion } from '../generation/completion.js';
import type { Ending, Job, Update, Usage } from '../generation/job.js';
import { encodeText } from '../generation/prompt.js';
import { CountBody, chatInputOf, chatPromptOf, MessagesBody } from './request.js';

interface Plan {
  readonly job: Job;
  readonly stream: boolean;
  readonly hidesThinking: boolean;
}

const ERROR_TYPES: Readonly<Record<number, string>> = {
  401: 'authentication_error',
  403: 'permission_error',
  404: 'not_found_error',
  413: 'request_too_large',
  429: 'rate_limit_error',
  503: 'overloaded_error',
};

function errorBody({ status, message }: Failure): object {
  const type = ERROR_TYPES[status] ?? (status < 500 ? 'invalid_request_error' : 'api_error');
  return { type: 'error', error: { type, message } };
}

/** Unlike OpenAI's prompt tokens, the input tokens leave out the cached ones. */
function usageOf({ promptTokens, cachedTokens, outputTokens }: Readonly<Usage>): object {
  return {
    input_tokens: promptTokens - cachedTokens,
    cache_read_input_tokens: cachedTokens,
    cache_creation_input_tokens: 0,
    output_tokens: outputTokens,
  };
}

function stopOf({ reason, stop, calledTools }: Ending): object {
  if (calledTools) return { stop_reason: 'tool_use', stop_sequence: null };
  if (typeof stop === 'string') return { stop_reason: 'stop_sequence', stop_sequence: stop };
  return { stop_reason: reason === 'length' ? 'max_tokens' : 'end_turn', stop_sequence: null };
}

/** Clients only hand the signature back, and some drop thinking that has none. */
const signatureOf = ({ text }: Block, isHidden: boolean): string =>
  isHidden ? packReasoning(text) : createHash('sha256').update(text).digest('base64');

function contentBlock(block: Block, hidesThinking: boolean): object {
  const { kind, call, text, state } = block;
  if (call) return { type: 'tool_use', ...call, input: state === 'open' ? {} : tryParseJson(text) };
  if (kind === 'content') return { type: 'text', text };
  return {
    type: 'thinking',
    thinking: hidesThinking ? '' : text,
    signature: state === 'open' ? '' : signatureOf(block, hidesThinking),
  };
}

function deltaOf({ kind }: Block, text: string): object {
  if (kind === 'call') return { type: 'input_json_delta', partial_json: text };
  return kind === 'content' ? { type: 'text_delta', text } : { type: 'thinking_delta', thinking: text };
}

async function* events(completion: Completion, head: object, hidesThinking: boolean): AsyncGenerator<string> {
  const pending: string[] = [];
  const emit = (type: string, fields: object): void => void pending.push(namedEvent(type, fields));
  const blocks = new Blocks({
    opened: (block) =>
      emit('content_block_start', { index: block.index, content_block: contentBlock(block, hidesThinking) }),
    grew: (block, text) => {
      if (hidesThinking && block.kind === 'reasoning') return;
      emit('content_block_delta', { index: block.index, delta: deltaOf(block, text) });
    },
    closed: (block) => {
      const { index, kind } = block;
      if (kind === 'reasoning') {
        emit('content_block_delta', {
          index,
          delta: { type: 'signature_delta', signature: signatureOf(block, hidesThinking) },
        });
      }
      emit('content_block_stop', { index });
    },
  });
  const message = { ...head, content: [], stop_reason: null, stop_sequence: null, usage: usageOf(completion.usage) };
  yield namedEvent('message_start', { message });
  for await (const { parts, ending } of completion) {
    blocks.add(parts);
    if (ending) {
      blocks.end(false);
      emit('message_delta', { delta: stopOf(ending), usage: usageOf(completion.usage) });
      emit('message_stop', {});
    }
    yield pending.splice(0).join('');
  }
}

async function respond({ job, stream, hidesThinking }: Plan, exchange: Exchange): Promise<Answer> {
  const completion = exchange.start(job, true);
  const head = {
    id: `msg_${exchange.requestId}`,
    type: 'message',
    role: 'assistant',
    model: exchange.settings.modelNames[0],
  };
  if (stream) {
    await completion.accepted();
    return {
      events: events(completion, head, hidesThinking),
      failure: (failure) => namedEvent('error', errorBody(failure)),
      heartbeat: () => namedEvent('ping', {}),
    };
  }
  const [{ parts, ending }] = (await completion.collect()) as [Update];
  const blocks = new Blocks();
  blocks.add(parts);
  blocks.end(false);
  // `input` must be an object, and an empty one would make a call that was cut off look whole.
  const content = blocks.all
    .filter(({ call, text, state }) => !call || (state === 'whole' && isObject(tryParseJson(text))))
    .map((block) => contentBlock(block, hidesThinking));
  return { json: writeJson({ ...head, content, ...stopOf(ending as Ending), usage: usageOf(completion.usage) }) };
}

export const messages: Endpoint<typeof MessagesBody, Plan> = {
  path: '/v1/messages',
  summary: "Answer a conversation, in Anthropic's protocol",
  body: MessagesBody,
  async prepare(body, context) {
    const { job } = await buildChatJob(chatInputOf(body), context);
    return { job, stream: body.stream ?? false, hidesThinking: body.thinking?.display === 'omitted' };
  },
  respond,
  errorBody,
};

export const countTokens: Endpoint<typeof CountBody, string> = {
  path: '/v1/messages/count_tokens',
  summary: "Count a conversation's tokens, in Anthropic's protocol",
  body: CountBody,
  async prepare(body, context) {
    const tokens = await encodeText(renderChat(chatPromptOf(body), context), false, context);
    return JSON.stringify({ input_tokens: countOf(tokens) });
  },
  respond: respondWithPlan,
  errorBody,
};
