import { isatty } from 'node:tty';
import type { FastifyInstance } from 'fastify';
import type { Logger } from 'pino';
import { Drain } from '../api/http/drain.js';
import { Metrics } from '../api/metrics.js';
import { Preparer } from '../api/prepare/preparer.js';
import { buildServer } from '../api/server.js';
import type { HttpSettings } from '../api/settings.js';
import type { EngineConfig } from '../engine/config/config.js';
import { startEngine } from '../engine/start.js';
import type { Engine, EngineObserver } from '../engine/types.js';
import { messageOf, UserError } from '../errors.js';
import { openModelFile } from '../gguf/model-file.js';
import { readConfig } from '../model/config.js';
import { readVocabulary } from '../text/vocabulary.js';
import type { ParsedFlags } from './flags/parse.js';
import type { ServeArgs } from './flags/serve-flags.js';
import { listen } from './listen.js';
import type { LogSink } from './log-sink.js';
import { createLogger, Progress } from './logging.js';
import { fetchedModelPath } from './model-path.js';
import { engineSettings, httpSettings, servingSettings } from './settings.js';
import { StatsLog } from './stats-log.js';

/** How long replies that are being sent get to arrive, once the engine has failed what was open. */
const LAST_REPLIES_MS = 2000;

/** Everything that can be checked without loading a weight. */
function readModel(
  flags: ServeArgs,
  modelPath: string,
): { preparer: Preparer; config: EngineConfig; metrics: Metrics } {
  const file = openModelFile(modelPath);
  // First, since a model of another family is better refused for its architecture than for its tokenizer.
  const { defaultLength } = readConfig(file);
  const vocabulary = readVocabulary(file.metadata);
  const settings = servingSettings(flags, modelPath, file.metadata);
  const config = engineSettings(flags, modelPath, vocabulary);
  const { maxModelLen } = config.model;
  const metrics = new Metrics({
    modelName: settings.modelNames[0],
    contextLength: maxModelLen === 'auto' ? defaultLength : maxModelLen,
    ranks: config.parallel.tensorParallelSize,
  });
  return { preparer: new Preparer({ vocabulary, settings }), config, metrics };
}

function describeChat({ chatTemplate, source }: Preparer, logger: Logger): void {
  const { sampling = {} } = source.settings;
  if (Object.keys(sampling).length > 0) logger.info(`sampling defaults: ${JSON.stringify(sampling)}`);
  if (!chatTemplate) logger.warn('the model has no chat template, so the chat routes need --chat-template');
  else
    logger.info(`tool calls: ${chatTemplate.toolFormat ?? 'none'}; reasoning: ${chatTemplate.thinks ? 'on' : 'off'}`);
  const failure = chatTemplate?.toolFailure();
  if (failure) logger.warn(`on a sample conversation with tools, ${failure}; --chat-template gives another template`);
}

function demoHint(url: string, { apiKey }: HttpSettings): string {
  const target = url.startsWith('unix:') ? `--unix-socket ${url.slice(5)} http://localhost` : url;
  const key = apiKey ? ' -H "Authorization: Bearer $KEY"' : '';
  const body = '{"prompt": "The capital of France is", "max_tokens": 2, "temperature": 0}';
  return `\nThis is the demo model, a toy. Try it:\n\n  curl ${target}/v1/completions${key} -H 'Content-Type: application/json' \\\n    -d '${body}'\n\n`;
}

async function closeServer(app: FastifyInstance): Promise<void> {
  const sweep = setInterval(() => app.server.closeIdleConnections(), 20);
  const deadline = setTimeout(() => app.server.closeAllConnections(), LAST_REPLIES_MS);
  await app.close();
  clearInterval(sweep);
  clearTimeout(deadline);
}

/**
 * Serves until `stop` is aborted, and if its reason is SIGTERM lets the open requests end first. Rejects if the start
 * fails or the engine dies, with no worker left either way.
 */
export async function serve(
  { flags, notices }: ParsedFlags,
  stop: AbortSignal,
  output: LogSink,
  onReady?: (url: string) => void,
): Promise<void> {
  const http = httpSettings(flags, process.env);
  const logger = await createLogger(flags, output, isatty(1));
  output.recovered = (dropped) => logger.warn(`${dropped} lines of this log could not be written`);
  const modelPath = await fetchedModelPath(flags, logger, stop).catch((error: unknown) => {
    if (!stop.aborted) throw error;
  });
  if (modelPath === undefined) return;
  const { preparer, config, metrics } = readModel(flags, modelPath);
  const stats = flags.disableLogStats ? undefined : new StatsLog(logger);
  const endpoint = flags.otlpTracesEndpoint;
  const [modelName] = preparer.source.settings.modelNames;
  const tracing = endpoint
    ? await (await import('../api/tracing.js')).startTracing(endpoint, modelName, logger)
    : undefined;
  const progress = new Progress(logger, 'loading weights');
  let engine: Engine | undefined;
  let end: (engineError?: Error) => void = () => {};
  const ended = new Promise<Error | undefined>((resolve) => {
    end = resolve;
  });
  const drain = new Drain();
  stop.addEventListener('abort', () => {
    const [seconds, delay] = engine && stop.reason === 'SIGTERM' ? [http.shutdownTimeout, http.shutdownDelay] : [0, 0];
    if (delay > 0) logger.info(`taking new requests for ${delay} s more`);
    const { size } = drain.open;
    if (seconds > 0 && size > 0) logger.info(`draining for up to ${seconds} s; open requests: ${size}`);
    void drain.begin(seconds, delay).then(() => end());
  });
  const observer: EngineObserver = {
    notice: (level, message) => {
      progress.pause();
      logger[level](message);
    },
    loading: (loaded, total) => progress.update(loaded, total),
    report: (report) => {
      metrics.record(report);
      stats?.record(report);
    },
    restarting: () => metrics.countRestart(),
    restarted: (info) => metrics.loaded(info),
    died: (error) => end(error),
  };

  const app = await buildServer({
    preparer,
    http,
    metrics,
    logger,
    drain,
    trace: tracing?.trace,
    engine: () => engine,
  });
  try {
    const url = await listen(app, http);
    for (const notice of notices) logger.info(notice);
    describeChat(preparer, logger);
    stop.throwIfAborted();
    engine = await startEngine(config, observer, stop);
    progress.pause();
    metrics.loaded(engine.info);
    logger.info(`ready at ${url}`);
    if (onReady) onReady(url);
    else if (flags.model === undefined) output.write(demoHint(url, http));
    const engineError = await ended;
    if (engineError) throw new UserError(`the engine has stopped: ${engineError.message}`);
  } catch (error) {
    // A start that was told to stop has not failed.
    if (!stop.aborted) throw error;
    if (engine) logger.error(messageOf(error));
  } finally {
    progress.pause();
    if (stop.aborted) logger.info('stopping');
    await engine?.close();
    await closeServer(app);
    stats?.close();
    await tracing?.close();
  }
}
