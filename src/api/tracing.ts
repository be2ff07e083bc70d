// Sends a span for each request to an OpenTelemetry collector, with vLLM's attributes.
import { type Attributes, defaultTextMapGetter, ROOT_CONTEXT, SpanKind, SpanStatusCode } from '@opentelemetry/api';
import { setGlobalErrorHandler, W3CTraceContextPropagator } from '@opentelemetry/core';
import { detectResources, envDetector, resourceFromAttributes } from '@opentelemetry/resources';
import { BasicTracerProvider, BatchSpanProcessor, type SpanExporter } from '@opentelemetry/sdk-trace-base';
import type { Logger } from 'pino';
import { messageOf, UserError } from '../errors.js';
import { VERSION } from '../version.js';
import type { RequestRecord } from './http/request-log.js';

/** A collector that is down must not hold up a stop for long. */
const EXPORT_MS = 3000;

export interface Tracing {
  trace(record: RequestRecord): void;
  /** Sends what is left. */
  close(): Promise<void>;
}

async function exporterFor(endpoint: string, environment: NodeJS.ProcessEnv): Promise<SpanExporter> {
  const protocol = environment.OTEL_EXPORTER_OTLP_TRACES_PROTOCOL || environment.OTEL_EXPORTER_OTLP_PROTOCOL || 'grpc';
  if (protocol === 'http/protobuf') {
    if (!/^https?:\/\//.test(endpoint) || !URL.canParse(endpoint))
      throw new UserError('under http/protobuf, --otlp-traces-endpoint is a URL such as http://HOST:4318/v1/traces');
    const { OTLPTraceExporter } = await import('@opentelemetry/exporter-trace-otlp-proto');
    return new OTLPTraceExporter({ url: endpoint, timeoutMillis: EXPORT_MS });
  }
  if (protocol !== 'grpc') throw new UserError(`the OTLP protocol is "${protocol}"; it must be grpc or http/protobuf`);
  // As in vLLM, only https means TLS.
  const url = endpoint.replace(/^(?:grpc:\/\/|(?!\w+:\/\/))/, 'http://');
  if (!URL.canParse(url)) throw new UserError('--otlp-traces-endpoint is an address such as grpc://HOST:4317');
  const { OTLPTraceExporter } = await import('@opentelemetry/exporter-trace-otlp-grpc');
  return new OTLPTraceExporter({ url, timeoutMillis: EXPORT_MS });
}

function generationAttributes({ completion, arrivedAt, endedAt }: RequestRecord, model: string): Attributes {
  const request = completion?.job.requests[0];
  if (!completion || !request) return {};
  const { usage, stats } = completion;
  const seconds = (from: number | undefined, to: number | undefined): number | undefined => from && to && to - from;
  return {
    'gen_ai.response.model': model,
    'gen_ai.response.finish_reasons': [...completion.finishReasons],
    'gen_ai.request.n': request.n,
    'gen_ai.request.max_tokens': request.maxTokens,
    'gen_ai.request.temperature': request.sampling.temperature,
    'gen_ai.request.top_p': request.sampling.topP,
    'gen_ai.usage.prompt_tokens': usage.promptTokens,
    'gen_ai.usage.cached_tokens': usage.cachedTokens,
    'gen_ai.usage.completion_tokens': usage.outputTokens,
    'gen_ai.latency.e2e': endedAt - arrivedAt,
    'gen_ai.latency.time_in_queue': seconds(stats.arrivedAt, stats.startedAt ?? endedAt),
    'gen_ai.latency.time_to_first_token': seconds(arrivedAt, stats.firstTokenAt),
    'gen_ai.latency.time_in_model_prefill': seconds(stats.startedAt, stats.firstTokenAt),
    'gen_ai.latency.time_in_model_decode': seconds(stats.firstTokenAt, stats.lastTokenAt),
    'gen_ai.latency.time_in_model_inference': seconds(stats.startedAt, stats.lastTokenAt),
    'octavo.preemptions': stats.preemptions,
    'octavo.accepted_drafts': stats.acceptedDrafts,
  };
}

export async function startTracing(endpoint: string, model: string, logger: Logger): Promise<Tracing> {
  const warn = (error: unknown): void => logger.warn(`spans could not be sent: ${messageOf(error)}`);
  setGlobalErrorHandler(warn);
  const own = resourceFromAttributes({ 'service.name': 'octavo', 'service.version': VERSION });
  const provider = new BasicTracerProvider({
    resource: own.merge(detectResources({ detectors: [envDetector] })),
    spanProcessors: [new BatchSpanProcessor(await exporterFor(endpoint, process.env))],
  });
  const [tracer, propagator] = [provider.getTracer('octavo', VERSION), new W3CTraceContextPropagator()];
  return {
    trace(record) {
      const { id, method, route, status, outcome, reason, completion } = record;
      const attributes = {
        'gen_ai.request.id': id,
        'http.request.method': method,
        'http.route': route,
        'http.response.status_code': status,
        'octavo.outcome': outcome,
        'octavo.reason': reason,
        ...generationAttributes(record, model),
      };
      const endTime = Date.now();
      const span = tracer.startSpan(
        completion ? 'llm_request' : `${method} ${route ?? ''}`.trim(),
        { kind: SpanKind.SERVER, attributes, startTime: endTime - 1000 * (record.endedAt - record.arrivedAt) },
        propagator.extract(ROOT_CONTEXT, record.headers, defaultTextMapGetter),
      );
      if (outcome === 'failed') span.setStatus({ code: SpanStatusCode.ERROR, message: reason ?? '' });
      span.end(endTime);
    },
    close: () => provider.shutdown().catch(warn),
  };
}
