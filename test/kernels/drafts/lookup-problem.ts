import type { MatchLengths } from '../../../src/addon/ops.js';
import type { Device } from '../../../src/addon/types.js';
import { Carried, OutputResult, resultWordsOf } from '../../../src/channel/layout.js';
import { ResultReader } from '../../../src/channel/result-reader.js';
import { defaultOutput, StepWriter } from '../../../src/channel/step-writer.js';
import { filled, readInts, runOperations } from '../../support/kernels.js';
import { Random } from '../../support/random.js';

const [PAGE, WORDS] = [16, 4096];
export const DRAFTS = 3;

export interface Stream {
  /** Up to and with its first row. */
  readonly tokens: readonly number[];
  /** One for each of its rows. */
  readonly samples: readonly number[];
  /** In the rows after the first. The rest are padding. */
  readonly checked?: readonly number[];
  readonly wantsNone?: boolean;
}

/** Pages are out of order, and every slot past a sequence's rows holds the token that it sampled last. */
export function lookUp(device: Device, streams: readonly Stream[], lengths: MatchLengths) {
  const pagesEach = Math.ceil(Math.max(...streams.map(({ tokens }) => tokens.length)) / PAGE) + 1;
  const pages = new Random(1).shuffled([...Array(streams.length * pagesEach).keys()]);
  const cache = new Int32Array(pages.length * PAGE);
  const writer = new StepWriter({ rows: 128, outputs: 128, stepWords: WORDS, resultWords: WORDS });
  const results = new Int32Array(WORDS);
  const rows: number[] = [];
  const slots = streams.map(({ tokens, samples, checked = [], wantsNone }, sequence) => {
    const slotOf = (at: number) => (pages[sequence * pagesEach + Math.floor(at / PAGE)] as number) * PAGE + (at % PAGE);
    const held = [...tokens, ...checked];
    for (let at = 0; at < pagesEach * PAGE; at++) cache[slotOf(at)] = held[at] ?? (samples.at(-1) as number);
    for (const [place, sampled] of samples.entries()) {
      const position = tokens.length - 1 + place;
      const token = held[position];
      rows.push(...(token === undefined ? [0, -1, sequence, 0] : [token, position, sequence, slotOf(position)]));
      const output = writer.addOutput(writer.addRow(token ?? 0, position, sequence), defaultOutput());
      results[output * OutputResult.size + OutputResult.token] = sampled;
    }
    return wantsNone ? undefined : writer.addDraft(samples.length - 1, DRAFTS, false);
  });
  const step = new Int32Array(WORDS);
  writer.finish(step);
  const buffers = {
    step: filled(device, 'i32', WORDS, step),
    tokenCache: filled(device, 'i32', 1, cache),
    results: filled(device, 'i32', resultWordsOf(step), results.subarray(0, resultWordsOf(step))),
    carried: filled(device, 'i32', Carried.size, new Int32Array(streams.length * Carried.size)),
  };
  // A launch may cover more outputs than the step has.
  const launched = rows.length / 4 + 1;
  const paging = {
    rows: filled(device, 'i32', 4, Int32Array.from([...rows, 0, -1, 0, 0])),
    pageTable: filled(device, 'i32', pagesEach, Int32Array.from(pages)),
    pageSize: PAGE,
  };
  runOperations(device, [{ kind: 'look_up_drafts', ...buffers, paging, ...lengths }], {
    rows: launched,
    outputs: launched,
  });
  const reader = new ResultReader(step, readInts(device, buffers.results));
  const carried = readInts(device, buffers.carried);
  return slots.map((slot, sequence) => {
    const [position, count = 0, ...tokens] = carried.subarray(sequence * Carried.size, (sequence + 1) * Carried.size);
    const drafts = slot === undefined ? [] : Array.from({ length: DRAFTS }, (_, pass) => reader.drafted(slot, pass));
    return { drafts, position, carried: tokens.slice(0, count) };
  });
}

export const ending = (tokens: readonly number[]): Stream => ({
  tokens: tokens.slice(0, -1),
  samples: tokens.slice(-1),
});
