// The routes that take no body.
import type { FastifyInstance } from 'fastify';
import type { EngineProfiler } from '../../engine/types.js';
import { VERSION } from '../../version.js';
import { nowInSeconds } from '../endpoint.js';
import { ApiError, quoted } from '../errors.js';
import { loadedEngine, type Service } from './service.js';

const about = (summary: string): { schema: { summary: string } } => ({ schema: { summary } });

function addModelRoutes(app: FastifyInstance, service: Service): void {
  const { modelNames, modelPath } = service.preparer.source.settings;
  const created = nowInSeconds();
  const card = (id: string): object => ({
    id,
    object: 'model',
    created,
    owned_by: 'octavo',
    root: modelPath,
    parent: null,
    max_model_len: loadedEngine(service).info.maxModelLen,
    permission: [],
  });
  app.get('/v1/models', about('List the served names'), async () => ({ object: 'list', data: modelNames.map(card) }));
  app.get<{ Params: { '*': string } }>('/v1/models/*', about('Describe one served name'), async ({ params }) => {
    if (modelNames.includes(params['*'])) return card(params['*']);
    throw new ApiError({ status: 404, message: `the model ${quoted(params['*'])} does not exist`, param: 'model' });
  });
}

function tokenizerInfo(service: Service): object {
  const { tokenizer, chatTemplate } = service.preparer;
  const { bos, eos, pad, addBos } = tokenizer.vocabulary.data;
  const spelled = (id: number | undefined): string | null => tokenizer.vocabulary.spelling(id) || null;
  return {
    tokenizer_class: 'PreTrainedTokenizerFast',
    bos_token: spelled(bos),
    eos_token: spelled(eos),
    pad_token: spelled(pad),
    add_bos_token: addBos,
    model_max_length: loadedEngine(service).info.maxModelLen,
    chat_template: chatTemplate?.source ?? null,
  };
}

function addProfileRoutes(app: FastifyInstance, service: Service): void {
  const profiler = (): EngineProfiler => {
    const { profiler: found } = loadedEngine(service);
    if (!found)
      throw new ApiError({ status: 404, message: 'profiling is off: start the server with --profiler-config' });
    return found;
  };
  app.post('/start_profile', about('Start recording a trace'), async (_, reply) => {
    profiler().start();
    return reply.send();
  });
  app.post('/stop_profile', about('Write the trace, and give its path'), async () => ({
    path: await profiler().stop(),
  }));
}

export function addOperationRoutes(app: FastifyInstance, service: Service): void {
  const isReady = (): boolean => !service.drain?.begun && service.engine()?.health() === 'ready';
  for (const path of ['/health', '/ping']) {
    app.get(path, about('200 when the engine can serve, else 503'), async (_, reply) =>
      reply.code(isReady() ? 200 : 503).send(),
    );
  }
  app.get('/metrics', about('Prometheus metrics'), async (_, reply) =>
    reply.type(service.metrics.contentType).send(await service.metrics.render(isReady())),
  );
  app.get('/version', about("The server's version"), async () => ({ version: VERSION }));
  app.get('/tokenizer_info', about("The tokenizer's settings and the chat template"), async () =>
    tokenizerInfo(service),
  );
  app.post('/reset_prefix_cache', about('Forget every cached prefix'), async (_, reply) => {
    await loadedEngine(service).resetPrefixCache();
    return reply.send();
  });
  app.get('/openapi.json', about('This document'), async () => app.swagger());
  addModelRoutes(app, service);
  addProfileRoutes(app, service);
}
