import type { FastifyInstance, FastifyReply, FastifyRequest } from 'fastify';
import type { Answer, Endpoint } from '../endpoint.js';
import { ENDPOINTS } from '../endpoints.js';
import { type Failure, failureOf, openAiError } from '../errors.js';
import { Completion } from '../generation/completion.js';
import type { Job } from '../generation/job.js';
import { newChecker } from '../generation/reply-check.js';
import type { PreparePool } from '../prepare/pool.js';
import { sendEvents, sendJson } from './reply-writer.js';
import { loadedEngine, type Service } from './service.js';

/** Keeps the failure for the request's line in the log. A fault of the server's is logged at once, with its stack. */
function explain(error: unknown, { open, log }: FastifyRequest): Failure {
  const failure = failureOf(error);
  if (open?.hasClientLeft) return failure;
  if (open) open.failure = failure;
  if (failure.status === 500) log.error({ err: error }, 'the request failed');
  return failure;
}

export function sendError(error: unknown, request: FastifyRequest, reply: FastifyReply): FastifyReply {
  const failure = explain(error, request);
  const endpoint = ENDPOINTS.find(({ path }) => path === request.routeOptions.url);
  if (failure.status === 429 || failure.status === 503) reply.header('retry-after', '1');
  return reply.code(failure.status).send((endpoint?.errorBody ?? openAiError)(failure));
}

/** Sizes and settings, and no text. */
function summaryOf({ requests }: Job): object {
  const { n, maxTokens, priority, sampling } = requests[0] as Job['requests'][number];
  const { temperature, topP, topK, minP } = sampling;
  const promptTokens = requests.map(({ prompt }) => prompt.length);
  return { promptTokens, n, maxTokens, priority, temperature, topP, topK, minP };
}

export function addEndpointRoutes(app: FastifyInstance, service: Service, pool: PreparePool): void {
  const { settings } = service.preparer.source;
  const { vocabulary } = service.preparer.tokenizer;
  const checker = newChecker();
  app.addHook('onClose', () => checker.close());
  let generating = 0;
  app.get('/load', { schema: { summary: 'The requests that are generating or queued' } }, async () => ({
    server_load: generating,
  }));

  async function answer(endpoint: Endpoint, request: FastifyRequest): Promise<Answer> {
    const { open } = request;
    const engine = loadedEngine(service);
    const sizes = { maxModelLen: engine.info.maxModelLen, vocabularySize: engine.info.vocabularySize };
    const body = (request.body as ArrayBuffer | undefined) ?? new ArrayBuffer(0, { maxByteLength: 0 });
    // The body stays charged, for what the plan keeps of it.
    const plan = await pool.prepare(endpoint, body, sizes, open.signal);
    if (typeof plan === 'string') open.charge(2 * plan.length, true);
    open.signal.throwIfAborted();
    const start = (job: Job, isKept: boolean): Completion => {
      if (service.http.enableLogRequests) request.log.info(summaryOf(job), 'generating');
      open.completion = new Completion(engine, vocabulary, checker, job, isKept, open);
      open.lease.hasStarted = true;
      generating++;
      void open.ended.then(() => generating--);
      return open.completion;
    };
    return endpoint.respond(plan, { ...sizes, settings, vocabulary, requestId: request.id, start });
  }

  for (const endpoint of ENDPOINTS) {
    app.post(endpoint.path, { schema: { summary: endpoint.summary, body: endpoint.body } }, async (request, reply) => {
      const { open } = request;
      const explainHere = (error: unknown): Failure => explain(open.signal.reason ?? error, request);
      try {
        const content = await answer(endpoint, request);
        if ('json' in content) await sendJson(reply, content.json, explainHere);
        else await sendEvents(reply, content, service.http.sseKeepAliveInterval, explainHere);
      } catch (error) {
        if (!open.hasClientLeft) throw open.signal.reason ?? error;
        reply.hijack();
      }
    });
  }
}
