// The sampler as its contract states it: in double precision, on the whole vocabulary, by sorting.

import type { LogprobsMode } from '../../../src/addon/ops.js';
import type { BanRule, OutputSettings } from '../../../src/channel/step-writer.js';
import { largest, logSoftmax } from '../../../src/checks/formulas.js';
import { type DecodedOutput, OutputStatus, SAMPLE } from '../../support/steps.js';

export interface Request extends Omit<OutputSettings, 'mask' | 'logitBias' | 'bans' | 'logprobTokens'> {
  readonly logits: Float32Array;
  /** The sequence's tokens, up to and with the row's own. */
  readonly history: readonly number[];
  readonly allowed?: ReadonlySet<number> | undefined;
  readonly logitBias?: ReadonlyMap<number, number> | undefined;
  readonly bans?: readonly BanRule[] | undefined;
  readonly logprobTokens?: readonly number[] | undefined;
}

function splitMix(stream: bigint, index: number): bigint {
  let x = BigInt.asUintN(64, stream + BigInt(index + 1) * 0x9e3779b97f4a7c15n);
  x = BigInt.asUintN(64, (x ^ (x >> 30n)) * 0xbf58476d1ce4e5b9n);
  x = BigInt.asUintN(64, (x ^ (x >> 27n)) * 0x94d049bb133111ebn);
  return x ^ (x >> 31n);
}

function gumbelNoise({ seedLow, seedHigh, history }: Request): (token: number) => number {
  const seed = (BigInt(seedHigh >>> 0) << 32n) | BigInt(seedLow >>> 0);
  const stream = splitMix(splitMix(seed, 0), history.length - 1);
  return (token) => -Math.log(-Math.log1p(-Number(splitMix(stream, token)) / 2 ** 64));
}

// Rounded as float32 is, so that ties are the same ties.
function penalized(request: Request): number[] {
  const round = Math.fround;
  const seen = new Set(request.history);
  const counts = new Map<number, number>();
  const output = request.history.slice(request.promptLength);
  for (const token of output) counts.set(token, (counts.get(token) ?? 0) + 1);
  const applies = ({ phrase, until = Infinity }: BanRule): boolean =>
    request.history.length < until && phrase.every((token, at) => token === output.at(at - phrase.length));
  const banned = new Set(request.bans?.filter(applies).map(({ token }) => token));
  return Array.from(request.logits, (logit, token) => {
    if (banned.has(token)) return -Infinity;
    if (request.allowed && !request.allowed.has(token)) return -Infinity;
    let value = round(logit + round(request.logitBias?.get(token) ?? 0));
    const repetition = round(request.repetitionPenalty);
    if (seen.has(token)) value = round(value > 0 ? value / repetition : value * repetition);
    const count = counts.get(token) ?? 0;
    return count > 0 ? round(round(value - request.frequencyPenalty * count) - request.presencePenalty) : value;
  });
}

/** The logits that a token is sampled from. */
export function processedLogits(request: Request): number[] {
  let values = penalized(request);
  if (request.temperature === 0 || largest(values) === -Infinity) return values;
  values = values.map((value) => value / Math.fround(request.temperature));
  const cutBelow = (floor: number): void => {
    values = values.map((value) => (value >= floor ? value : -Infinity));
  };
  const sorted = (): number[] => [...values].sort((a, b) => (a === b ? 0 : b - a));
  cutBelow(largest(values) + Math.log(request.minP));
  if (request.topK > 0) cutBelow(sorted()[request.topK - 1] ?? -Infinity);
  if (request.topP < 1) {
    const descending = sorted();
    let mass = 0;
    const last = logSoftmax(descending).findIndex((logprob) => {
      mass += Math.exp(logprob);
      return mass >= request.topP;
    });
    cutBelow(descending[last] ?? -Infinity);
  }
  return values;
}

export function referenceSample(request: Request, mode: LogprobsMode): DecodedOutput {
  const { topCount, logprobTokens = [] } = request;
  const raw = Array.from(request.logits);
  const samples = request.target === SAMPLE;
  const failure = (status: number): DecodedOutput => {
    const blank = (length: number) => Array.from({ length }, () => ({ token: 0, value: 0 }));
    return { token: 0, logprob: 0, rank: 0, status, top: blank(topCount), logprobTokens: blank(logprobTokens.length) };
  };
  if (!raw.every(Number.isFinite)) return failure(OutputStatus.notFinite);
  const processed = samples ? processedLogits(request) : raw;
  if (largest(processed) === -Infinity) return failure(OutputStatus.allMasked);

  const noise = samples && request.temperature > 0 ? gumbelNoise(request) : () => 0;
  const scores = processed.map((value, token) => (value === -Infinity ? value : value + noise(token)));
  const token = samples ? scores.indexOf(largest(scores)) : request.target;
  const logits = mode.startsWith('raw') ? raw : processed;
  const reported = mode.endsWith('logprobs') ? logSoftmax(logits) : logits;
  const entry = (id: number) => ({ token: id, value: reported[id] as number });
  const logprob = entry(token).value;
  const ranked = !samples || topCount + logprobTokens.length > 0;
  const best =
    topCount === 0 ? [] : raw.map((_, id) => entry(id)).sort((a, b) => b.value - a.value || a.token - b.token);
  return {
    token,
    logprob,
    rank: ranked ? 1 + reported.filter((value) => value > logprob).length : 0,
    status: OutputStatus.ok,
    top: best.slice(0, topCount),
    logprobTokens: logprobTokens.map(entry),
  };
}
