import * as Type from 'typebox/type';
import type { Part } from '../../text/parsers/types.js';
import type { Answer, Endpoint, Exchange } from '../endpoint.js';
import { badRequest } from '../errors.js';
import type { AnswerInput } from '../generation/answer.js';
import { logprobCount } from '../generation/build-job.js';
import { buildChatJob } from '../generation/chat-job.js';
import { type Job, type PromptInfo, textOf, type Update } from '../generation/job.js';
import { seedOf } from '../generation/sampling.js';
import { jsonPieces, lazily } from '../json-pieces.js';
import { LIMITS } from '../limits.js';
import { flag, integer, refuseUnsupported, unsupported } from '../schema.js';
import type { TextContext } from '../text-context.js';
import {
  CommonBody,
  chunkStream,
  NULL_FIELDS,
  type ReplyOptions,
  replyHead,
  replyOptionsOf,
  replyTail,
  withNulls,
} from './common.js';
import { LogprobWriter } from './logprobs.js';
import { ConversationFields, chatPromptOf, thinkingOf } from './messages.js';
import { formatOf } from './response-format.js';

const UNSUPPORTED = { audio: unsupported(), web_search_options: unsupported(), moderation: unsupported() };

const NamedTool = Type.Object({
  type: Type.Optional(Type.Enum(['function'])),
  function: Type.Object({ name: Type.String() }),
});
const AllowedTools = Type.Object({
  type: Type.Enum(['allowed_tools']),
  allowed_tools: Type.Object({
    mode: Type.Enum(['auto', 'required']),
    tools: Type.Array(NamedTool, { maxItems: LIMITS.tools }),
  }),
});

const Body = Type.Object({
  ...ConversationFields.properties,
  ...CommonBody.properties,
  max_tokens: integer({ minimum: 1 }),
  max_completion_tokens: integer({ minimum: 1 }),
  logprobs: flag(),
  top_logprobs: integer({ minimum: -1 }),
  tool_choice: Type.Optional(Type.Union([Type.Enum(['none', 'auto', 'required']), NamedTool, AllowedTools])),
  parallel_tool_calls: flag(),
  include_reasoning: flag(),
  return_prompt_text: flag(),
  modalities: Type.Optional(Type.Array(Type.Enum(['text']))),
  ...UNSUPPORTED,
});
type Body = Type.Static<typeof Body>;

interface Plan {
  readonly job: Job;
  readonly options: ReplyOptions;
  /** What the content starts with. */
  readonly echo: string;
  readonly showReasoning: boolean;
  readonly namedTool: boolean;
  readonly promptText: string | undefined;
}

interface CallDelta {
  readonly index: number;
  readonly id?: string;
  readonly type?: 'function';
  readonly function: { readonly name?: string; arguments: string };
}

function toolChoiceOf({ tool_choice: choice }: Body): Pick<AnswerInput, 'toolChoice' | 'allowedTools'> {
  if (typeof choice !== 'object') return { toolChoice: choice };
  if (choice.type !== 'allowed_tools') return { toolChoice: choice.function };
  const { mode, tools } = choice.allowed_tools;
  return { toolChoice: mode, allowedTools: tools.map((tool) => tool.function.name) };
}

async function prepare(body: Body, context: TextContext): Promise<Plan> {
  const options = replyOptionsOf(body, context);
  refuseUnsupported(body, UNSUPPORTED);
  // An empty object turns it on.
  if (body.web_search_options) throw badRequest('web_search_options is not supported', 'web_search_options');
  if (body.top_logprobs && !body.logprobs) throw badRequest('top_logprobs needs logprobs to be true', 'top_logprobs');
  const choice = toolChoiceOf(body);
  const namedTool = typeof choice.toolChoice === 'object';
  const format = formatOf(body);
  if (format && namedTool && !body.response_format) {
    throw badRequest(
      'structured_outputs, grammar and json_schema cannot be used with a named tool_choice',
      'structured_outputs',
    );
  }
  const prompt = chatPromptOf(body);
  const { job, promptText } = await buildChatJob(
    {
      prompt,
      fields: {
        ...body,
        max_tokens: body.max_completion_tokens ?? body.max_tokens,
        thinking_token_budget: body.thinking_token_budget ?? thinkingOf(body).budget_tokens,
      },
      seed: seedOf(body),
      logprobs: body.logprobs ? logprobCount(body.top_logprobs ?? 0, 'top_logprobs', context) : undefined,
      promptLogprobs: options.promptLogprobs,
      ...choice,
      strictTools: body.tools?.filter((tool) => tool.function.strict).map((tool) => tool.function.name),
      severalCalls: body.parallel_tool_calls,
      format,
    },
    context,
  );
  const last = prompt.messages.at(-1);
  return {
    job,
    options,
    echo: body.echo && last?.role === 'assistant' ? last.content.join('\n') : '',
    showReasoning: body.include_reasoning ?? true,
    namedTool,
    promptText: body.return_prompt_text ? promptText : undefined,
  };
}

/** `earlier` calls have been opened before these parts. */
function callDeltas(parts: readonly Part[], earlier: number): CallDelta[] {
  const deltas: CallDelta[] = [];
  let index = earlier - 1;
  for (const part of parts) {
    if (part.type === 'call') {
      deltas.push({ index: ++index, id: part.id, type: 'function', function: { name: part.name, arguments: '' } });
    } else if (part.type === 'arguments') {
      const open = deltas.at(-1);
      if (open) open.function.arguments += part.text;
      else deltas.push({ index, function: { arguments: part.text } });
    }
  }
  return deltas;
}

/** Writes one reply, as a whole or as chunks. */
class ChatWriter {
  private readonly logprobs: LogprobWriter;
  /** By choice. */
  private readonly callCounts = new Map<number, number>();
  private sentPrompt = false;

  constructor(
    private readonly plan: Plan,
    exchange: Exchange,
  ) {
    this.logprobs = new LogprobWriter(exchange.vocabulary, plan.options.returnTokensAsTokenIds);
  }

  whole(update: Update): object {
    const { content, reasoning = null, calls } = this.piecesOf(update);
    const message = {
      role: 'assistant',
      // A reply that is only reasoning or calls has no content, but an empty answer is still an answer.
      content: content ?? (calls || reasoning ? null : ''),
      refusal: null,
      reasoning,
      reasoning_content: reasoning,
      tool_calls: calls?.map(({ index: _, ...call }) => call),
    };
    return { index: update.choice, message, ...withNulls(this.tailOf(update)) };
  }

  chunks(update: Update): object[] {
    const { content, reasoning, calls } = this.piecesOf(update);
    const delta = { content, reasoning, reasoning_content: reasoning, tool_calls: calls };
    const chunk = { choices: [{ index: update.choice, delta, ...this.tailOf(update) }] };
    if (!update.prompt) return [chunk];
    const opening = {
      index: update.choice,
      delta: { role: 'assistant', content: '' },
      logprobs: null,
      finish_reason: null,
    };
    return [{ choices: [opening], ...this.promptFields(update.prompt) }, chunk];
  }

  /** Given once a reply. */
  promptFields(prompt: PromptInfo | undefined): object {
    if (!prompt || this.sentPrompt) return {};
    this.sentPrompt = true;
    const { tokenIds, promptLogprobs } = this.plan.options;
    return {
      prompt_token_ids: tokenIds ? prompt.tokens : undefined,
      prompt_logprobs: promptLogprobs === undefined ? undefined : this.logprobs.prompt(prompt, promptLogprobs),
      prompt_text: this.plan.promptText,
    };
  }

  private piecesOf({ choice, parts, prompt }: Update): { content?: string; reasoning?: string; calls?: CallDelta[] } {
    const calls = callDeltas(parts, this.callCounts.get(choice) ?? 0);
    const last = calls.at(-1);
    if (last) this.callCounts.set(choice, last.index + 1);
    return {
      content: (prompt ? this.plan.echo : '') + textOf(parts, 'content') || undefined,
      reasoning: (this.plan.showReasoning && textOf(parts, 'reasoning')) || undefined,
      calls: last && calls,
    };
  }

  private tailOf({ tokens, logprobs, ending }: Update): object {
    const { job, options, namedTool } = this.plan;
    return {
      logprobs: job.requests[0]?.logprobs === undefined ? null : { content: this.logprobs.chat(logprobs) },
      finish_reason: ending?.calledTools && !namedTool ? 'tool_calls' : (ending?.reason ?? null),
      stop_reason: ending?.stop,
      token_ids: options.tokenIds ? tokens : undefined,
    };
  }
}

async function respond(plan: Plan, exchange: Exchange): Promise<Answer> {
  const { job, options } = plan;
  const completion = exchange.start(job, !options.stream);
  const head = replyHead('chatcmpl', options.stream ? 'chat.completion.chunk' : 'chat.completion', options, exchange);
  const writer = new ChatWriter(plan, exchange);
  if (options.stream) return chunkStream(completion, head, plan, exchange, (update) => writer.chunks(update));
  const updates = await completion.collect();
  const choices = lazily(updates, (update) => writer.whole(update));
  return {
    json: jsonPieces({
      ...head,
      ...NULL_FIELDS,
      choices,
      ...replyTail(completion, exchange),
      ...withNulls(writer.promptFields(updates[0]?.prompt)),
    }),
  };
}

export const chatCompletions: Endpoint<typeof Body, Plan> = {
  path: '/v1/chat/completions',
  summary: 'Answer a conversation',
  body: Body,
  prepare,
  respond,
};
