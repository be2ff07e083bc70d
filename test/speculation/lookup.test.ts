import { describe, expect, test } from 'vitest';
import type { MatchLengths } from '../../src/addon/ops.js';
import type { Device } from '../../src/addon/types.js';
import { Carried, OutputResult, resultWordsOf } from '../../src/channel/layout.js';
import { ResultReader } from '../../src/channel/result-reader.js';
import { plainOutput, StepWriter } from '../../src/channel/step-writer.js';
import { countWork } from '../emulator/counters.js';
import { BACKENDS } from '../kernels/attention/devices.js';
import { filled, NO_COUNTERS, openCuda, readInts, runOperations, using } from '../support/kernels.js';
import { Random } from '../support/random.js';
import { lookUpPlainly } from './plain-lookup.js';

const [PAGE, WORDS, DRAFTS] = [16, 4096, 3];

interface Stream {
  /** Up to and with its first row. */
  readonly tokens: readonly number[];
  /** One for each of its rows. */
  readonly draws: readonly number[];
  /** In the rows after the first. The rest are padding. */
  readonly checked?: readonly number[];
  readonly wantsNone?: boolean;
}

/** Pages are dealt out of order, and every slot past a sequence's rows holds the token that it drew last. */
function lookUp(device: Device, streams: readonly Stream[], lengths: MatchLengths) {
  const pagesEach = Math.ceil(Math.max(...streams.map(({ tokens }) => tokens.length)) / PAGE) + 1;
  const pages = new Random(1).shuffled([...Array(streams.length * pagesEach).keys()]);
  const cache = new Int32Array(pages.length * PAGE);
  const writer = new StepWriter({ rows: 128, outputs: 128, stepWords: WORDS, resultWords: WORDS });
  const results = new Int32Array(WORDS);
  const rows: number[] = [];
  const slots = streams.map(({ tokens, draws, checked = [], wantsNone }, sequence) => {
    const slotOf = (at: number) => (pages[sequence * pagesEach + Math.floor(at / PAGE)] as number) * PAGE + (at % PAGE);
    const held = [...tokens, ...checked];
    for (let at = 0; at < pagesEach * PAGE; at++) cache[slotOf(at)] = held[at] ?? (draws.at(-1) as number);
    for (const [place, drawn] of draws.entries()) {
      const position = tokens.length - 1 + place;
      const token = held[position];
      rows.push(...(token === undefined ? [0, -1, sequence, 0] : [token, position, sequence, slotOf(position)]));
      const output = writer.addOutput(writer.addRow(token ?? 0, position, sequence), plainOutput());
      results[output * OutputResult.size + OutputResult.token] = drawn;
    }
    return wantsNone ? undefined : writer.addDraft(draws.length - 1, DRAFTS, false);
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

const ending = (tokens: readonly number[]): Stream => ({ tokens: tokens.slice(0, -1), draws: tokens.slice(-1) });

describe.each(BACKENDS.slice(-2))('look_up_drafts on $name', ({ open }) => {
  const run = (streams: readonly Stream[], leastMatch: number, mostMatch: number) =>
    using(open(), (device) => lookUp(device, streams, { leastMatch, mostMatch }));

  test('takes the longest match, then the latest, goes round a loop, and says how long a short match was', () => {
    const sequences = [
      [1, 2, 3, 7, 8, 9, 2, 3, 4, 1, 2, 3],
      [2, 3, 7, 2, 3, 4, 5, 2, 3],
      [5, 6, 5, 6],
      [1, 2, 3, 4, 3],
      [1, 2],
    ];
    expect(run(sequences.map(ending), 2, 3).map(({ drafts }) => drafts)).toEqual([
      [7, 8, 9],
      [4, 5, 2],
      [5, 6, 5],
      [-2, -2, -2],
      [-1, -1, -1],
    ]);
  });

  test('starts from the last accepted draw, and never accepts padding', () => {
    const tokens = [1, 2, 3, 4, 0, 6, 1];
    const streams = [
      { tokens, checked: [2, 3], draws: [2, 3, 4] },
      { tokens, checked: [2, 9, 4], draws: [2, 3, 4, 5] },
      { tokens, draws: [0, 0, 0] },
      { tokens, checked: [2], draws: [2, 3], wantsNone: true },
      { tokens, draws: [8] },
    ];
    expect(run(streams, 1, 3).map(({ position, carried }) => [position, carried])).toEqual([
      [9, [4, 0, 6, 1]],
      [8, [3, 4, 0, 6]],
      [7, [0, 6, 1, 0]],
      [8, [3]],
      [7, [8]],
    ]);
  });

  test.each([
    [1, 1],
    [5, 5],
    [3, 64],
  ])('agrees with the plain lookup for matches of %i to %i', (leastMatch, mostMatch) => {
    const random = new Random(mostMatch);
    const sequences = [2, 3, 16, 17, 18, 65, 300, 4097, 9000].flatMap((length) =>
      [2, 6].map((kinds) => Array.from({ length }, () => random.below(kinds))),
    );
    expect(run(sequences.map(ending), leastMatch, mostMatch).map(({ drafts }) => drafts)).toEqual(
      sequences.map((tokens) => lookUpPlainly(tokens, DRAFTS, { leastMatch, mostMatch })),
    );
  });
});

test.skipIf(NO_COUNTERS)('text that nearly matches everywhere costs a few times what other text does', async () => {
  const instructionsFor = async (tokens: number[]): Promise<number> => {
    const { kernels } = await countWork(() =>
      using(openCuda(), (device) => lookUp(device, [ending(tokens)], { leastMatch: 64, mostMatch: 64 })),
    );
    return kernels.find(({ kernel }) => kernel === 'look_up_drafts')?.threadInstructions as number;
  };
  const length = 131_072;
  const distinct = await instructionsFor([...Array(length).keys()]);
  const repeated = await instructionsFor(Array<number>(length).fill(1).with(-64, 2));
  expect(repeated / distinct).toBeLessThan(8);
});
