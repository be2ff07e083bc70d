// What an operator is told of each request. It holds no prompt, output, key or query.
import type { FastifyReply } from 'fastify';
import type { Failure } from '../errors.js';
import type { Completion } from '../generation/completion.js';
import { OPEN_ROUTES } from './auth.js';

/** A request that has ended. Times are seconds of `process.uptime`. */
export interface RequestRecord {
  readonly id: string;
  readonly method: string;
  /** Never the URL, whose query may hold a key. */
  readonly route: string | undefined;
  readonly headers: Readonly<Record<string, string | string[] | undefined>>;
  readonly arrivedAt: number;
  readonly endedAt: number;
  readonly outcome: 'ok' | 'refused' | 'failed' | 'client left';
  /** A failure's, even if a stream had begun with 200. Absent if the client left. */
  readonly status: number | undefined;
  readonly reason: string | undefined;
  readonly completion: Completion | undefined;
}

/** A client's text comes into its errors only in quotes or after a colon. */
function reasonOf({ status, message }: Failure): string {
  if (status === 429 || status >= 500) return message;
  return message.replace(/"(?:[^"\\]|\\.)*"?/gs, '"…"').replace(/: .*/s, '');
}

function recordOf({ request, raw }: FastifyReply): RequestRecord {
  const { id, method, headers, routeOptions, open } = request;
  const { arrivedAt, failure, completion } = open;
  const status = failure?.status ?? (raw.writableEnded ? raw.statusCode : undefined);
  const outcome = status === undefined ? 'client left' : status < 400 ? 'ok' : status < 500 ? 'refused' : 'failed';
  const [reason, endedAt] = [failure && reasonOf(failure), process.uptime()];
  return { id, method, route: routeOptions.url, headers, arrivedAt, endedAt, outcome, status, reason, completion };
}

function fieldsOf({ arrivedAt, endedAt, outcome, reason, completion }: RequestRecord): object {
  const ms = (from: number, to: number | undefined): number | undefined => to && Math.round(1000 * (to - from));
  return {
    ms: ms(arrivedAt, endedAt),
    outcome,
    reason,
    ...(completion && {
      finishReason: [...completion.finishReasons].join() || undefined,
      promptTokens: completion.usage.promptTokens,
      cachedTokens: completion.usage.cachedTokens,
      outputTokens: completion.usage.outputTokens,
      queueMs: ms(completion.stats.arrivedAt, completion.stats.startedAt ?? endedAt),
      firstTokenMs: ms(arrivedAt, completion.stats.firstTokenAt),
      preemptions: completion.stats.preemptions || undefined,
      acceptedDrafts: completion.stats.acceptedDrafts || undefined,
    }),
  };
}

/** Probes and scrapes are logged only at the debug level, and are not traced. */
export function reportRequest(reply: FastifyReply, isLogged: boolean, trace?: (record: RequestRecord) => void): void {
  const record = recordOf(reply);
  const isProbe = OPEN_ROUTES.has(record.route);
  const line = `${record.method} ${record.route ?? '(no such route)'} ${record.status ?? record.outcome}`;
  if (isLogged) reply.log[isProbe ? 'debug' : 'info'](fieldsOf(record), line);
  if (!isProbe) trace?.(record);
}
