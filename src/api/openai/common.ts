// What /v1/completions and /v1/chat/completions share.
import * as Type from 'typebox/type';
import { dataEvent, type EventStream, type Exchange, eventPieces, nowInSeconds, type Pieces } from '../endpoint.js';
import { badRequest, openAiError } from '../errors.js';
import { logprobCount } from '../generation/build-job.js';
import type { Completion } from '../generation/completion.js';
import type { Job, Update } from '../generation/job.js';
import { GenerationFields } from '../generation-fields.js';
import { flag, refuseUnsupported, text, unsupported } from '../schema.js';
import type { TextContext } from '../text-context.js';
import { requestMetrics } from './request-metrics.js';
import { FORMAT_FIELDS } from './response-format.js';

const UNSUPPORTED = {
  suffix: unsupported(),
  prompt_embeds: unsupported(),
  use_beam_search: unsupported(),
  repetition_detection: unsupported(),
  kv_transfer_params: unsupported(),
  logits_processors: unsupported(),
};

export const CommonBody = Type.Object({
  model: text(),
  ...GenerationFields.properties,
  ...FORMAT_FIELDS,
  stream: flag(),
  stream_options: Type.Optional(Type.Object({ include_usage: flag(), continuous_usage_stats: flag() })),
  echo: flag(),
  return_token_ids: flag(),
  return_tokens_as_token_ids: flag(),
  request_id: text({ maxLength: 256 }),
  ...UNSUPPORTED,
});
export type CommonBody = Type.Static<typeof CommonBody>;

export interface ReplyOptions {
  readonly requestId: string | undefined;
  readonly stream: boolean;
  readonly usage: 'none' | 'last' | 'continuous';
  readonly tokenIds: boolean;
  readonly returnTokensAsTokenIds: boolean;
  /** Alternatives in `prompt_logprobs`; absent if that is not asked for. */
  readonly promptLogprobs: number | undefined;
}

export function replyOptionsOf(body: CommonBody, context: TextContext): ReplyOptions {
  refuseUnsupported(body, UNSUPPORTED);
  const { stream = false, stream_options: options } = body;
  if (options && !stream) throw badRequest('stream_options needs stream to be true', 'stream_options');
  if (stream && body.prompt_logprobs) throw badRequest('prompt_logprobs cannot be streamed', 'prompt_logprobs');
  const isForced = context.settings.enableForceIncludeUsage;
  const includeUsage = options?.include_usage || isForced;
  return {
    requestId: body.request_id,
    stream,
    usage: !includeUsage ? 'none' : isForced || options?.continuous_usage_stats ? 'continuous' : 'last',
    tokenIds: body.return_token_ids ?? false,
    returnTokensAsTokenIds: body.return_tokens_as_token_ids ?? context.settings.returnTokensAsTokenIds,
    promptLogprobs: logprobCount(body.prompt_logprobs, 'prompt_logprobs', context),
  };
}

/** Less so many of the last tokens. */
function usageOf({ usage, job }: Completion, { settings }: Exchange, unsent: number = 0): object {
  const thinks = job.shape.thinking !== 'closed';
  return {
    prompt_tokens: usage.promptTokens,
    completion_tokens: usage.outputTokens - unsent,
    total_tokens: usage.promptTokens + usage.outputTokens - unsent,
    prompt_tokens_details: settings.enablePromptTokensDetails ? { cached_tokens: usage.cachedTokens } : undefined,
    completion_tokens_details: thinks
      ? { reasoning_tokens: Math.min(usage.reasoningTokens, usage.outputTokens - unsent) }
      : undefined,
  };
}

/** vLLM gives these as null in a whole reply, and its clients read them without asking. Its chunks leave them out. */
export const withNulls = (fields: object): object =>
  Object.fromEntries(Object.entries(fields).map(([key, value]) => [key, value ?? null]));
export const NULL_FIELDS = { service_tier: null, system_fingerprint: null, kv_transfer_params: null };

/** The fields that close a reply. */
export const replyTail = (completion: Completion, exchange: Exchange): object => ({
  usage: usageOf(completion, exchange),
  metrics: requestMetrics(completion, exchange),
});

/** The fields that every chunk of a reply repeats. */
export function replyHead(prefix: string, object: string, options: ReplyOptions, exchange: Exchange): object {
  const id = `${prefix}-${options.requestId ?? exchange.requestId}`;
  return { id, object, created: nowInSeconds(), model: exchange.settings.modelNames[0] };
}

const DONE = 'data: [DONE]\n\n';

/** `chunksOf` gives the chunks of one update, less their head and usage. Each has `choices`. */
export async function chunkStream(
  completion: Completion,
  head: object,
  { job, options }: { readonly job: Job; readonly options: ReplyOptions },
  exchange: Exchange,
  chunksOf: (update: Update) => object[],
): Promise<EventStream> {
  await completion.accepted();
  // An update's tokens count from its last chunk on.
  const usageAt = (chunks: readonly object[], chunk: object, { tokens }: Update): object | undefined =>
    options.usage === 'continuous'
      ? usageOf(completion, exchange, chunk === chunks.at(-1) ? 0 : tokens.length)
      : undefined;
  const hasLogprobs = job.requests[0]?.logprobs !== undefined || options.promptLogprobs !== undefined;
  // The head is most of a chunk, so it is written once.
  const opening = `data: ${JSON.stringify(head).slice(0, -1)},`;
  function* piecesOf(chunks: readonly object[], update: Update): Generator<string> {
    for (const chunk of chunks) yield* eventPieces({ ...head, ...chunk, usage: usageAt(chunks, chunk, update) });
  }
  function textOf(chunks: readonly object[], update: Update): string {
    let text = '';
    for (const chunk of chunks) {
      const usage = usageAt(chunks, chunk, update);
      text += `${opening}${JSON.stringify(usage ? { ...chunk, usage } : chunk).slice(1)}\n\n`;
    }
    return text;
  }
  async function* events(): AsyncGenerator<Pieces> {
    for await (const update of completion) yield (hasLogprobs ? piecesOf : textOf)(chunksOf(update), update);
    yield (options.usage === 'none' ? '' : dataEvent({ ...head, choices: [], ...replyTail(completion, exchange) })) +
      DONE;
  }
  return { events: events(), failure: (failure) => dataEvent(openAiError(failure)) + DONE };
}
