import { randomBytes } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import cors from '@fastify/cors';
import swagger from '@fastify/swagger';
import { type FastifyBaseLogger, type FastifyInstance, fastify, LogController } from 'fastify';
import { VERSION } from '../version.js';
import { ApiError, quoted } from './errors.js';
import { HTTP_FLAGS } from './flags.js';
import { requireApiKey } from './http/auth.js';
import { addEndpointRoutes, sendError } from './http/endpoint-routes.js';
import { trackRequests } from './http/open-request.js';
import { addOperationRoutes } from './http/operations.js';
import { refuseForeignOrigins } from './http/origin.js';
import { readBody } from './http/read-body.js';
import { reportRequest } from './http/request-log.js';
import type { Service } from './http/service.js';
import { LIMITS } from './limits.js';
import { budgetBytes, MemoryBudget } from './memory-budget.js';
import { PreparePool } from './prepare/pool.js';
import type { HttpSettings } from './settings.js';

/** A server that lives this long is loading a large model or serving, and will see a large request. */
const WARM_AFTER_MS = 30_000;

/** The client's own id goes into logs and headers, so it is used only if it is plain. */
function requestIdOf({ headers }: IncomingMessage): string {
  const given = headers['x-request-id'];
  return typeof given === 'string' && /^[\w.:@/+=-]{1,128}$/.test(given) ? given : randomBytes(16).toString('hex');
}

/** A proxy may strip the prefix or pass it on. */
function withoutPrefix({ url = '/' }: IncomingMessage, prefix: string | undefined): string {
  return prefix && url.startsWith(`${prefix}/`) ? url.slice(prefix.length) : url;
}

async function allowOrigins(app: FastifyInstance, http: HttpSettings): Promise<void> {
  const listed = (items: readonly string[] | undefined): string[] | undefined =>
    items && !items.includes('*') ? [...items] : undefined;
  await app.register(cors, {
    origin: listed(http.allowedOrigins) ?? (http.allowCredentials || '*'),
    methods: listed(http.allowedMethods) ?? HTTP_FLAGS.allowedMethods.default,
    allowedHeaders: listed(http.allowedHeaders),
    exposedHeaders: ['x-request-id', 'retry-after'],
    credentials: http.allowCredentials,
  });
}

export async function buildServer(service: Service): Promise<FastifyInstance> {
  const { http } = service;
  const app: FastifyInstance = fastify({
    ...(http.tls && { https: http.tls }),
    loggerInstance: service.logger as FastifyBaseLogger,
    logController: new LogController({ disableRequestLogging: true }),
    requestTimeout: 1000 * LIMITS.uploadSeconds,
    genReqId: requestIdOf,
    rewriteUrl: (request) => withoutPrefix(request, http.rootPath),
    frameworkErrors: (error, request, reply) => void sendError(error, request, reply),
  });
  // The pool parses bodies and validates them against the routes' schemas, off the event loop if large.
  app.removeAllContentTypeParsers();
  app.addContentTypeParser('*', readBody);
  app.setValidatorCompiler(() => () => true);
  app.setErrorHandler(sendError);
  app.setNotFoundHandler(({ method, url }) => {
    throw new ApiError({ status: 404, message: `there is no route ${method} ${quoted(url.replace(/\?.*/s, ''))}` });
  });

  const budget = new MemoryBudget(() => budgetBytes(service.engine()?.info));
  trackRequests(app, budget, (reply) => reportRequest(reply, !http.disableUvicornAccessLog, service.trace));
  if (http.enableRequestIdHeaders)
    app.addHook('onRequest', async ({ id }, reply) => void reply.header('x-request-id', id));
  refuseForeignOrigins(app, http.allowedOrigins ?? []);
  if (http.allowedOrigins) await allowOrigins(app, http);
  if (http.apiKey) requireApiKey(app, http.apiKey);
  service.drain?.attach(app);
  await app.register(swagger, {
    openapi: {
      openapi: '3.1.0',
      info: { title: 'Octavo', version: VERSION },
      servers: [{ url: http.rootPath || '/' }],
    },
  });

  const pool = new PreparePool(service.preparer);
  const warming = setTimeout(() => pool.warm(), WARM_AFTER_MS).unref();
  app.addHook('onClose', () => {
    clearTimeout(warming);
    return pool.close();
  });
  addOperationRoutes(app, service);
  addEndpointRoutes(app, service, pool);
  return app;
}
