// What every engine is asked to do, and how its timings become rates.
import { Random } from '../../test/support/random.js';

export const DECODED_TOKENS = 32;
export const STREAMS = 8;
/** llama.cpp's default. With none, it sorts the whole vocabulary for each token. */
export const TOP_K = 40;
const STREAM_PROMPT_TOKENS = 8;
const WARM_UP_TOKENS = 96;

export interface Workload {
  readonly promptTokens: number;
  /** Whether several streams are timed too. Their prompts are short whatever the lone stream's is. */
  readonly withStreams: boolean;
  readonly vocabulary: number;
}

export const STREAM_CONTEXT = 512;
export const contextOf = ({ promptTokens }: Workload): number => promptTokens + 256;

export interface Arrival {
  readonly token: number;
  /** `performance.now()` when the caller had it. */
  readonly time: number;
}

export interface Contender {
  /**
   * Continues all the prompts at once, each by exactly `tokens`. A temperature of 0 is greedy. `onFirstTokens` is called
   * when every prompt has been read.
   */
  generate(
    prompts: readonly number[][],
    tokens: number,
    temperature: number,
    onFirstTokens?: () => void,
  ): Promise<Arrival[][]>;
  /** The processor time that the engine has used so far. */
  cpuSeconds(): number;
}

export const PHASES = ['prefill', 'decode', 'streams'] as const;
export type Phase = (typeof PHASES)[number];

export const phasesOf = ({ withStreams }: Workload): Phase[] =>
  PHASES.filter((phase) => withStreams || phase !== 'streams');

export interface Measurement {
  /** In tokens a second. Both are 0 for a phase that the workload lacks. */
  readonly rates: Readonly<Record<Phase, number>>;
  readonly busyCores: Readonly<Record<Phase, number>>;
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

/** The engine's greedy next token for prompts that every engine gets. */
export async function firstTokens(contender: Contender, vocabulary: number): Promise<number[]> {
  const streams = await contender.generate(prompts(0, STREAMS, STREAM_PROMPT_TOKENS, vocabulary), 2, 0);
  return streams.map((stream) => (stream[0] as Arrival).token);
}

/** Gives a function that says how many cores the engine has kept busy since it was last called. */
function coreMeter(contender: Contender): () => number {
  let last = { used: contender.cpuSeconds(), at: performance.now() };
  return () => {
    const before = last;
    last = { used: contender.cpuSeconds(), at: performance.now() };
    return (1000 * (last.used - before.used)) / (last.at - before.at);
  };
}

/** It starts with an untimed prompt, in which an engine that maps its file touches the experts. */
export async function measure(contender: Contender, round: number, workload: Workload): Promise<Measurement> {
  const { promptTokens, withStreams, vocabulary } = workload;
  await contender.generate(prompts(3 * round + 1, 1, WARM_UP_TOKENS, vocabulary), 4, 1);
  const long = prompts(3 * round + 2, 1, promptTokens, vocabulary);
  const busyCores = { prefill: 0, decode: 0, streams: 0 };
  const busySince = coreMeter(contender);
  const start = performance.now();
  const alone = await contender.generate(long, DECODED_TOKENS + 1, 1, () => {
    busyCores.prefill = busySince();
  });
  busyCores.decode = busySince();
  const firstArrival = alone[0]?.[0] as Arrival;
  const prefill = (1000 * promptTokens) / (firstArrival.time - start);
  const rates = { prefill, decode: decodingRate(alone), streams: 0 };
  if (withStreams) {
    const short = prompts(3 * round + 3, STREAMS, STREAM_PROMPT_TOKENS, vocabulary);
    rates.streams = decodingRate(await contender.generate(short, DECODED_TOKENS + 1, 1, busySince));
    busyCores.streams = busySince();
  }
  return { rates, busyCores };
}
