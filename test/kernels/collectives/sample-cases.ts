// Seeded steps for the sampler, and the code that runs them on one rank.
import type { LogprobsMode } from '../../../src/addon/ops.js';
import type { Device } from '../../../src/addon/types.js';
import { defaultOutput } from '../../../src/channel/step-writer.js';
import { filled, readInts, runOperations } from '../../support/kernels.js';
import { Random } from '../../support/random.js';
import type { RankContext } from '../../support/ranks.js';
import { encodeBans, encodeLogitBias, encodeMask, encodeStep, resultWordsOf } from '../../support/steps.js';
import type { Request } from './reference-sampler.js';

export interface SampleCase {
  readonly requests: readonly Request[];
  readonly firstToken: readonly number[];
  readonly mode: LogprobsMode;
  /** The step's row for each output; one each by default. */
  readonly rowOf?: readonly number[];
}

export interface SampleOutcome {
  readonly step: Int32Array;
  readonly results: Int32Array;
  readonly lastSampled: Int32Array;
}

export const NEVER_SAMPLED = -7;
const PAGE_SIZE = 16;

export function request(logits: Float32Array, settings: Partial<Request> = {}): Request {
  return {
    ...defaultOutput(),
    logitBias: undefined,
    bans: undefined,
    logprobTokens: undefined,
    logits,
    history: [0],
    ...settings,
  };
}

/** Every setting is on in some, and a third have logits that tie in large groups. */
export function randomRequests(seed: number, count: number, vocabulary: number): Request[] {
  const random = new Random(seed);
  const pick = <T>(...choices: T[]): T => choices[random.below(choices.length)] as T;
  const tokens = (length: number): number[] => Array.from({ length }, () => random.below(vocabulary));
  return Array.from({ length: count }, () => {
    const grain = pick(2 ** -10, 2 ** -10, 1);
    const logits = random.floats(vocabulary, pick(0.5, 2, 6)).map((logit) => Math.round(logit / grain) * grain + 0);
    const likely = Array.from(logits.keys()).sort((a, b) => (logits[b] as number) - (logits[a] as number));
    const history = [...tokens(random.below(40)), ...tokens(1 + random.below(30)).map((id) => likely[id % 12] ?? 0)];
    const penalizes = pick(false, true);
    return request(logits, {
      history: random.shuffled(history),
      promptLength: random.below(history.length + 1),
      target: pick(-1, -1, -1, -1, -1, random.below(vocabulary)),
      seedLow: random.bits(),
      seedHigh: random.bits(),
      temperature: pick(0, 0.01, 0.7, 1, 1, 2),
      topP: pick(1, 1, 0.95, 0.41, 1e-6),
      minP: pick(0, 0, 0, 0.05, 1),
      topK: pick(0, 0, 0, 1, 5, 50, vocabulary + 1),
      presencePenalty: penalizes ? pick(0, 1.5, -0.5) : 0,
      frequencyPenalty: penalizes ? pick(0, 0.25, -0.125) : 0,
      repetitionPenalty: penalizes ? pick(1, 2, 0.5) : 1,
      allowed: pick(undefined, undefined, undefined, new Set(tokens(3)), new Set(tokens(vocabulary))),
      logitBias: pick(
        undefined,
        undefined,
        new Map([...tokens(4), ...likely.slice(0, 2)].map((id) => [id, pick(-Infinity, 3)])),
      ),
      logprobTokens: pick(undefined, undefined, tokens(3)),
      topCount: Math.min(vocabulary, pick(0, 0, 0, 1, 5, 20)),
    });
  });
}

/** Uneven ranges of at least one token. */
export function unevenShares(vocabulary: number, ranks: number): number[] {
  const spare = vocabulary - ranks;
  return Array.from({ length: ranks + 1 }, (_, rank) => rank + Math.floor(spare * (rank / ranks) ** 1.3));
}

// Row i is sequence i. Pages are out of order, and every slot past a history holds token 1.
function layOutHistories(device: Device, histories: readonly (readonly number[])[]) {
  const pagesEach = Math.ceil(Math.max(...histories.map(({ length }) => length)) / PAGE_SIZE) + 1;
  const pages = new Random(1).shuffled(Array.from({ length: histories.length * pagesEach }, (_, page) => page));
  const cache = new Int32Array(pages.length * PAGE_SIZE).fill(1);
  const rows = histories.flatMap((history, sequence) => {
    let slot = 0;
    for (const [position, token] of history.entries()) {
      slot =
        (pages[sequence * pagesEach + Math.floor(position / PAGE_SIZE)] as number) * PAGE_SIZE + (position % PAGE_SIZE);
      cache[slot] = token;
    }
    return [cache[slot] as number, history.length - 1, sequence, slot];
  });
  const paging = {
    rows: filled(device, 'i32', 4, Int32Array.from(rows)),
    pageTable: filled(device, 'i32', pagesEach, Int32Array.from(pages)),
    pageSize: PAGE_SIZE,
  };
  return { paging, tokenCache: filled(device, 'i32', 1, cache) };
}

export function runSample(
  device: Device,
  rank: number,
  { requests, firstToken, mode, rowOf }: SampleCase,
): SampleOutcome {
  const [first = 0, end = 0] = firstToken.slice(rank);
  const vocabulary = firstToken.at(-1) as number;
  const step = encodeStep({
    rows: requests.map(({ history }, sequence) => ({ token: 0, position: history.length - 1, sequence })),
    outputs: requests.map((each, output) => ({
      ...each,
      row: rowOf?.[output] ?? output,
      mask: each.allowed && encodeMask(each.allowed, vocabulary),
      logitBias: each.logitBias && encodeLogitBias(each.logitBias),
      bans: encodeBans(each.bans ?? []),
      logprobTokens: each.logprobTokens && Int32Array.from(each.logprobTokens),
    })),
  });
  // A launch may cover more outputs than the step has.
  const outputs = requests.length + 1;
  const logits = new Float32Array(outputs * (end - first)).fill(Number.NaN);
  for (const [output, each] of requests.entries()) logits.set(each.logits.subarray(first, end), output * (end - first));
  // Each rank's results start out different, so a word that is left unwritten shows.
  const results = filled(device, 'i32', resultWordsOf(step), new Int32Array(resultWordsOf(step)).fill(rank + 1));
  const lastSampled = filled(device, 'i32', requests.length, new Int32Array(requests.length).fill(NEVER_SAMPLED));
  const histories = requests.map(({ history }) => history);
  const operands = {
    step: filled(device, 'i32', step.length, step),
    logits: filled(device, 'f32', end - first, logits),
  };
  runOperations(
    device,
    [{ kind: 'sample', ...operands, ...layOutHistories(device, histories), firstToken, mode, lastSampled, results }],
    { rows: requests.length, outputs },
  );
  // The last words are the checksums of pick_outputs.
  return {
    step,
    results: readInts(device, results).slice(0, -requests.length),
    lastSampled: readInts(device, lastSampled),
  };
}

export function sampleAll(device: Device, { rank }: RankContext, cases: readonly SampleCase[]): SampleOutcome[] {
  return cases.map((each) => runSample(device, rank, each));
}
