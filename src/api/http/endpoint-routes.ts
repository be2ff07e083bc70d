import type { FastifyInstance, FastifyReply, FastifyRequest } from 'fastify';
import type { Endpoint } from '../endpoint.js';
import { ENDPOINTS } from '../endpoints.js';
import { type Failure, failureOf, openAiError } from '../errors.js';
import type { Job } from '../generation/job.js';
import { newChecker } from '../generation/reply-check.js';
import { EngineRun } from '../generation/run.js';
import { LIMITS } from '../limits.js';
import type { PreparePool } from '../prepare/pool.js';
import { loadedEngine, type Service } from '../service.js';
import { sendEvents } from './event-stream.js';

/** Logs only the server's own faults: the message of a bad request may quote its prompt. */
function explain(error: unknown, request: FastifyRequest): Failure {
  const failure = failureOf(error);
  if (failure.status === 500) request.log.error({ err: error }, 'the request failed');
  if (failure.status !== 413) return failure;
  return { ...failure, message: `the body passes the limit of ${LIMITS.bodyBytes >> 20} MiB` };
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

  async function serve(
    endpoint: Endpoint,
    request: FastifyRequest,
    reply: FastifyReply,
    gone: AbortSignal,
  ): Promise<void> {
    const engine = loadedEngine(service);
    const sizes = { maxModelLength: engine.info.maxModelLength, vocabularySize: engine.info.vocabularySize };
    const plan = await pool.prepare(endpoint, (request.body as Buffer | undefined) ?? Buffer.alloc(0), sizes, gone);
    const start = (job: Job): EngineRun => {
      if (service.http.logRequests) request.log.info(summaryOf(job), 'generating');
      return new EngineRun(engine, vocabulary, checker, job, gone);
    };
    const answer = await endpoint.respond(plan, { ...sizes, settings, vocabulary, requestId: request.id, start });
    if (typeof answer === 'string') await reply.type('application/json').send(answer);
    else await sendEvents(reply, answer, service.http.keepAliveSeconds, gone, (error) => explain(error, request));
  }

  for (const endpoint of ENDPOINTS) {
    app.post(endpoint.path, { schema: { summary: endpoint.summary, body: endpoint.body } }, async (request, reply) => {
      const client = new AbortController();
      if (request.socket.destroyed) client.abort();
      reply.raw.once('close', () => client.abort());
      try {
        await serve(endpoint, request, reply, client.signal);
      } catch (error) {
        if (!client.signal.aborted) throw error;
        reply.hijack();
      }
    });
  }
}
