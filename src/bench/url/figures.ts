// From the times at which chunks came to rates and latencies.
import { percentile } from '../percentile.js';
import { sumOf } from '../sum.js';
import type { Stream } from './client.js';

export interface Spread {
  readonly p50: number;
  readonly p99: number;
}

export interface Figures {
  readonly requests: number;
  /** Means of a request. */
  readonly promptTokens: number;
  readonly outputTokens: number;
  /** Of all streams: uncached prompt tokens over the time until the last of them has its first token. */
  readonly prefillTokensPerSecond: number;
  /** Of the median stream, after its first chunk. Absent when every reply came in one chunk. */
  readonly decodeTokensPerSecond: number | undefined;
  /** Of all streams, from the first request to the last token. */
  readonly outputTokensPerSecond: number;
  readonly firstTokenMs: Spread;
  /** Between chunks, which may hold several tokens. */
  readonly betweenTokensMs: Spread | undefined;
}

const firstAt = ({ arrivals }: Stream): number => arrivals[0] as number;
const lastAt = ({ arrivals }: Stream): number => arrivals.at(-1) as number;
const outputOf = ({ outputTokens, arrivals }: Stream): number => outputTokens ?? arrivals.length;
const spreadOf = (values: readonly number[]): Spread => ({
  p50: percentile(values, 0.5),
  p99: percentile(values, 0.99),
});

/** The first chunk is taken to hold as many tokens as the others, so that a server gains nothing by bunching them. */
const decodeRateOf = (stream: Stream): number =>
  (1000 * outputOf(stream) * (1 - 1 / stream.arrivals.length)) / (lastAt(stream) - firstAt(stream));

/** A wave's requests were sent together. `askedTokens` stands in where a server does not count the prompt. */
export function figuresOf(waves: readonly (readonly Stream[])[], askedTokens: number): Figures {
  const streams = waves.flat();
  const secondsUntil = (end: (stream: Stream) => number): number =>
    sumOf(waves, (wave) => Math.max(...wave.map(end)) - Math.min(...wave.map(({ sentAt }) => sentAt))) / 1000;
  const promptTokens = sumOf(streams, (stream) => stream.promptTokens ?? askedTokens);
  const outputTokens = sumOf(streams, outputOf);
  const gaps = streams.flatMap(({ arrivals }) => arrivals.slice(1).map((at, i) => at - (arrivals[i] as number)));
  const rates = streams.filter((stream) => lastAt(stream) > firstAt(stream)).map(decodeRateOf);
  return {
    requests: streams.length,
    promptTokens: promptTokens / streams.length,
    outputTokens: outputTokens / streams.length,
    prefillTokensPerSecond: (promptTokens - sumOf(streams, ({ cachedTokens }) => cachedTokens)) / secondsUntil(firstAt),
    decodeTokensPerSecond: rates.length > 0 ? percentile(rates, 0.5) : undefined,
    outputTokensPerSecond: outputTokens / secondsUntil(lastAt),
    firstTokenMs: spreadOf(streams.map((stream) => firstAt(stream) - stream.sentAt)),
    betweenTokensMs: gaps.length > 0 ? spreadOf(gaps) : undefined,
  };
}
