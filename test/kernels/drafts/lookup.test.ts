import { describe, expect, test } from 'vitest';
import { using } from '../../support/kernels.js';
import { Random } from '../../support/random.js';
import { BACKENDS } from '../attention/devices.js';
import { DRAFTS, ending, lookUp, type Stream } from './lookup-problem.js';
import { referenceLookup } from './reference-lookup.js';

describe.each(BACKENDS.slice(-2))('look_up_drafts on $name', ({ open }) => {
  const run = (streams: readonly Stream[], minNgram: number, maxNgram: number) =>
    using(open(), (device) => lookUp(device, streams, { minNgram, maxNgram }));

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

  test('starts from the last accepted sample, and never accepts padding', () => {
    const tokens = [1, 2, 3, 4, 0, 6, 1];
    const streams = [
      { tokens, checked: [2, 3], samples: [2, 3, 4] },
      { tokens, checked: [2, 9, 4], samples: [2, 3, 4, 5] },
      { tokens, samples: [0, 0, 0] },
      { tokens, checked: [2], samples: [2, 3], wantsNone: true },
      { tokens, samples: [8] },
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
  ])('agrees with the reference lookup for matches of %i to %i', (minNgram, maxNgram) => {
    const random = new Random(maxNgram);
    const sequences = [2, 3, 16, 17, 18, 65, 300, 4097, 9000].flatMap((length) =>
      [2, 6].map((kinds) => Array.from({ length }, () => random.below(kinds))),
    );
    expect(run(sequences.map(ending), minNgram, maxNgram).map(({ drafts }) => drafts)).toEqual(
      sequences.map((tokens) => referenceLookup(tokens, DRAFTS, { minNgram, maxNgram })),
    );
  });
});
