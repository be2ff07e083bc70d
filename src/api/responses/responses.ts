import { type Answer, type Endpoint, type Exchange, nowInSeconds, type Pieces } from '../endpoint.js';
import { ApiError, type Failure, OVERFLOW_PARAM, openAiError } from '../errors.js';
import { buildChatJob } from '../generation/chat-job.js';
import type { Completion } from '../generation/completion.js';
import type { Job, Update } from '../generation/job.js';
import { jsonPieces, RawJson } from '../json-pieces.js';
import { LogprobWriter } from '../openai/logprobs.js';
import { requestMetrics } from '../openai/request-metrics.js';
import type { TextContext } from '../text-context.js';
import { chatInputOf, ResponsesBody } from './request.js';
import type { ToolOrigin } from './tools.js';
import { errorCode, ResponseWriter } from './writer.js';

interface Plan {
  /** Or why there is none, which the stream itself must say. */
  readonly work: { readonly job: Job } | { readonly overflow: Failure };
  readonly stream: boolean;
  readonly origins: ReadonlyMap<string, ToolOrigin>;
  readonly packsReasoning: boolean;
  /** The request's fields that a response repeats, each as JSON: text crosses threads at once, however deep it is. */
  readonly repeated: readonly (readonly [string, string])[];
}

async function prepare(body: ResponsesBody, context: TextContext): Promise<Plan> {
  const { stream = false, tools = [] } = body;
  const input = chatInputOf(body, context);
  const work = await buildChatJob(input, context).then(
    ({ job }) => ({ job: { ...job, hasContentLogprobs: true } }),
    (error: unknown) => {
      if (!(error instanceof ApiError && error.failure.param === OVERFLOW_PARAM)) throw error;
      const advice = body.truncation === 'auto' ? '; truncation is not supported, so shorten the input' : '';
      const overflow = { ...error.failure, message: error.message + advice };
      // Codex shortens its history only for a `response.failed` event, not for a status.
      if (stream) return { overflow };
      throw new ApiError(overflow);
    },
  );
  const sampling = 'job' in work ? work.job.requests[0]?.sampling : undefined;
  const fields = {
    instructions: body.instructions ?? null,
    max_output_tokens: body.max_output_tokens ?? null,
    metadata: body.metadata ?? {},
    parallel_tool_calls: body.parallel_tool_calls ?? true,
    reasoning: body.reasoning ?? null,
    store: false,
    temperature: sampling?.temperature ?? null,
    top_p: sampling?.topP ?? null,
    text: { format: { type: 'text' }, ...body.text },
    tool_choice: body.tool_choice ?? 'auto',
    tools,
  };
  const repeated = Object.entries(fields).map(([name, value]) => [name, JSON.stringify(value)] as const);
  const packsReasoning = body.include?.includes('reasoning.encrypted_content') ?? false;
  return { work, stream, origins: input.origins, packsReasoning, repeated };
}

async function respond({ work, stream, origins, packsReasoning, repeated }: Plan, exchange: Exchange): Promise<Answer> {
  const head = {
    id: `resp_${exchange.requestId}`,
    object: 'response',
    created_at: nowInSeconds(),
    model: exchange.settings.modelNames[0],
    ...Object.fromEntries(repeated.map(([name, json]) => [name, new RawJson(json)])),
  };
  const logprobs = new LogprobWriter(exchange.vocabulary, exchange.settings.returnTokensAsTokenIds);
  const writer = new ResponseWriter(head, origins, packsReasoning, logprobs);
  const add = (update: Update, completion: Completion): Pieces =>
    writer.add(update, completion.usage, update.ending && requestMetrics(completion, exchange));
  async function* events(completion: Completion | Failure): AsyncGenerator<Pieces> {
    yield writer.announce('created');
    yield writer.announce('in_progress');
    if ('status' in completion) yield writer.fail(completion);
    else for await (const update of completion) yield add(update, completion);
  }
  const streamOf = (completion: Completion | Failure): Answer => ({
    events: events(completion),
    failure: (failure) => writer.fail(failure),
    heartbeat: () => writer.announce('in_progress'),
  });
  if ('overflow' in work) return streamOf(work.overflow);
  const completion = exchange.start(work.job, true);
  if (stream) return completion.accepted().then(() => streamOf(completion));
  for await (const update of completion) add(update, completion);
  return { json: jsonPieces(writer.response) };
}

export const responses: Endpoint<typeof ResponsesBody, Plan> = {
  path: '/v1/responses',
  summary: "Answer a conversation, in OpenAI's Responses protocol, keeping no state",
  body: ResponsesBody,
  prepare,
  respond,
  errorBody(failure) {
    const { error } = openAiError(failure);
    return { error: failure.param === OVERFLOW_PARAM ? { ...error, code: errorCode(failure) } : error };
  },
};
