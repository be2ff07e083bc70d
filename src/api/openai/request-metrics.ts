import type { Exchange } from '../endpoint.js';
import type { Completion } from '../generation/completion.js';

/** vLLM's `metrics` field, under --enable-per-request-metrics. Several sequences have no one timing, and get null. */
export function requestMetrics({ job, stats, usage }: Completion, { settings }: Exchange): object | null | undefined {
  if (!settings.enablePerRequestMetrics) return undefined;
  if (job.requests.length > 1 || job.requests[0]?.n !== 1) return null;
  const ms = (from: number | undefined, to: number | undefined): number | null =>
    from === undefined || to === undefined ? null : 1000 * (to - from);
  const [decoding, inference] = [ms(stats.firstTokenAt, stats.lastTokenAt), ms(stats.startedAt, stats.lastTokenAt)];
  return {
    time_to_first_token_ms: ms(stats.startedAt, stats.firstTokenAt),
    generation_time_ms: decoding,
    queue_time_ms: ms(stats.arrivedAt, stats.startedAt),
    mean_itl_ms: decoding !== null && usage.outputTokens > 1 ? decoding / (usage.outputTokens - 1) : null,
    tokens_per_second: inference ? (1000 * usage.outputTokens) / inference : null,
  };
}
