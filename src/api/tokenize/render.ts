// The `/render` routes: a request's prompts as the engine would get them, for a router that matches them to its caches.
import type { GenerationRequest } from '../../engine/types.js';
import { messages } from '../anthropic/messages.js';
import type { Endpoint } from '../endpoint.js';
import { ApiError } from '../errors.js';
import type { Job } from '../generation/job.js';
import { chatCompletions } from '../openai/chat.js';
import { completions } from '../openai/completions.js';
import { responses } from '../responses/responses.js';

/** As vLLM's `GenerateRequest`, less its id. */
function fieldsOf(request: GenerationRequest, { stopStrings }: Job, model: string): string {
  const { sampling } = request;
  return JSON.stringify({
    model,
    token_ids: request.prompt,
    features: null,
    cache_salt: request.cacheSalt ?? null,
    priority: request.priority ?? 0,
    sampling_params: {
      n: request.n,
      max_tokens: request.maxTokens,
      min_tokens: request.minTokens,
      temperature: sampling.temperature,
      top_p: sampling.topP,
      top_k: sampling.topK,
      min_p: sampling.minP,
      presence_penalty: sampling.presencePenalty,
      frequency_penalty: sampling.frequencyPenalty,
      repetition_penalty: sampling.repetitionPenalty,
      stop: stopStrings,
    },
  }).slice(1);
}

/** Completions give a list, with an entry for each prompt. */
function rendering<Plan>(
  endpoint: Endpoint<Endpoint['body'], Plan>,
  prefix: string,
  jobOf: (plan: Plan) => Job,
): Endpoint {
  const isList = prefix === 'cmpl';
  const render: Endpoint<Endpoint['body'], string> = {
    ...endpoint,
    path: `${endpoint.path}/render`,
    summary: `Give the token ids that ${endpoint.path} would run`,
    async prepare(body, context) {
      const job = jobOf(await endpoint.prepare(body, context));
      // No JSON has a line break in it.
      return job.requests.map((request) => fieldsOf(request, job, context.settings.modelNames[0])).join('\n');
    },
    async respond(lines, { requestId }) {
      const idOf = (index: number): string => JSON.stringify(`${prefix}-${requestId}${isList ? `-${index}` : ''}`);
      const entries = lines.split('\n').map((fields, index) => `{"request_id":${idOf(index)},${fields}`);
      return { json: isList ? `[${entries.join()}]` : entries.join() };
    },
  };
  return render;
}

export const RENDER_ENDPOINTS: readonly Endpoint[] = [
  rendering(completions, 'cmpl', ({ job }) => job),
  rendering(chatCompletions, 'chatcmpl', ({ job }) => job),
  rendering(messages, 'msg', ({ job }) => job),
  rendering(responses, 'resp', ({ work }) => {
    if ('overflow' in work) throw new ApiError(work.overflow);
    return work.job;
  }),
];
