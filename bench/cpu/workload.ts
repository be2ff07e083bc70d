// What every engine is asked to do, and how its timings become rates.
import { Random } from '../../test/support/random.js';

export const PROMPT_TOKENS = 256;
export const DECODED_TOKENS = 32;
export const STREAMS = 8;
export const CONTEXT = 512;
const STREAM_PROMPT_TOKENS = 8;

export interface Arrival {
  readonly token: number;
  /** `performance.now()` when the caller had it. */
  readonly time: number;
}

export interface Contender {
  /** Continues all the prompts at once, each by exactly `tokens`. A temperature of 0 is greedy. */
  generate(prompts: readonly number[][], tokens: number, temperature: number): Promise<Arrival[][]>;
}

/** In tokens a second. */
export interface Rates {
  readonly prefill: number;
  readonly decode: number;
  readonly streams: number;
}

function prompts(seed: number, count: number, length: number, vocabulary: number): number[][] {
  const random = new Random(seed);
  return Array.from({ length: count }, () => Array.from({ length }, () => random.below(vocabulary - 1)));
}

/** The rate while every stream is decoding: from the last one's first token to the first one's last. */
function decodingRate(streams: readonly Arrival[][]): number {
  const texts = new Set(streams.map((stream) => stream.map(({ token }) => token).join()));
  if (texts.size !== streams.length) throw new Error('two streams are the same, so they would share their experts');
  if (streams.some(({ length }) => length !== DECODED_TOKENS + 1)) throw new Error('a stream has the wrong length');
  const start = Math.max(...streams.map((stream) => (stream[0] as Arrival).time));
  const end = Math.min(...streams.map((stream) => (stream.at(-1) as Arrival).time));
  // A step's tokens arrive a moment apart, so each stream is timed between two of its own.
  const rates = streams.map((stream) => {
    const first = stream.findLastIndex(({ time }) => time <= start);
    const last = stream.findIndex(({ time }) => time >= end);
    return (1000 * (last - first)) / ((stream[last] as Arrival).time - (stream[first] as Arrival).time);
  });
  return rates.reduce((sum, rate) => sum + rate);
}

/** Warms the engine up, and returns its greedy next token for prompts that every engine gets. */
export async function firstTokens(contender: Contender, vocabulary: number): Promise<number[]> {
  await contender.generate(prompts(-1, 1, STREAM_PROMPT_TOKENS, vocabulary), 2, 1);
  const streams = await contender.generate(prompts(0, STREAMS, STREAM_PROMPT_TOKENS, vocabulary), 2, 0);
  return streams.map((stream) => (stream[0] as Arrival).token);
}

export async function measure(contender: Contender, round: number, vocabulary: number): Promise<Rates> {
  const start = performance.now();
  const alone = await contender.generate(prompts(2 * round + 1, 1, PROMPT_TOKENS, vocabulary), DECODED_TOKENS + 1, 1);
  const short = prompts(2 * round + 2, STREAMS, STREAM_PROMPT_TOKENS, vocabulary);
  const together = await contender.generate(short, DECODED_TOKENS + 1, 1);
  const firstArrival = alone[0]?.[0] as Arrival;
  return {
    prefill: (1000 * PROMPT_TOKENS) / (firstArrival.time - start),
    decode: decodingRate(alone),
    streams: decodingRate(together),
  };
}
