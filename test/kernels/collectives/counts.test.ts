import { beforeAll, describe, expect, test } from 'vitest';
import { sumOf } from '../../../src/bench/sum.js';
import { bankConflictRatio, trafficOf, type Work } from '../../support/emulator/counters.js';
import { NO_CUDA } from '../../support/kernels.js';
import { Random } from '../../support/random.js';
import { runRanks } from '../../support/ranks.js';
import type { Counted } from './count-cases.js';
import { GPUS } from './devices.js';
import type { Request } from './reference-sampler.js';
import { request } from './sample-cases.js';

const RANKS = 4;
const WIDTH = 6144;
const logits = new Random(1).floats(400, 2);

// Ranks that share a GPU launch the sampler once, and once more after each exchange.
const inRounds = (settings: Partial<Request>): Counted => ({
  choice: { ...GPUS, gpus: 1 },
  request: request(logits, settings),
});

const CASES = {
  push: { choice: { ...GPUS, allReduce: 'push' }, rows: 4, width: WIDTH },
  twoShot: { choice: { ...GPUS, allReduce: 'two-shot' }, rows: 4, width: WIDTH },
  twoLevel: { choice: { ...GPUS, allReduce: 'two-level' }, rows: 4, width: WIDTH },
  pull: { choice: { ...GPUS, allReduce: 'two-shot', pull: true }, rows: 4, width: WIDTH },
  report: { choice: GPUS, request: request(logits, { temperature: 1, topP: 0.5, topK: 9, topCount: 5 }) },
  greedy: inRounds({}),
  temperature: inRounds({ temperature: 1, repetitionPenalty: 2 }),
  wideNucleus: inRounds({ temperature: 1, topP: 0.999 }),
  thirdDraw: inRounds({ temperature: 2, topP: 0.5, seedLow: 1 }),
  narrowNucleus: inRounds({ temperature: 20, topP: 0.001 }),
  topK: inRounds({ temperature: 20, topK: 2 }),
  searchesAtGlm5: {
    choice: GPUS,
    request: request(new Random(2).floats(RANKS * 19_360, 3), { temperature: 4, topK: 9000, topP: 0.001, topCount: 5 }),
  },
} satisfies Record<string, Counted>;

describe.skipIf(NO_CUDA || process.env.OCTAVO_TEST_GPU === 'real')('the collectives, counted', () => {
  let byRank: Work[][];
  beforeAll(async () => {
    byRank = await runRanks<Work[]>(
      RANKS,
      new URL('./count-cases.ts', import.meta.url),
      'countOnRank',
      Object.values(CASES),
    );
  });
  const works = (name: keyof typeof CASES) => byRank.map((all) => all[Object.keys(CASES).indexOf(name)] as Work);
  const launches = (name: keyof typeof CASES) => Math.max(...works(name).map((work) => work.launches));
  const peerTraffic = (name: keyof typeof CASES) =>
    works(name).map(({ kernels }) => trafficOf(kernels, ({ place }) => place === 'peer'));

  test.each(['push', 'twoShot', 'twoLevel', 'report'] as const)('%s is one launch, and reads no peer', (name) => {
    expect(launches(name)).toBe(1);
    expect(sumOf(peerTraffic(name), ({ bytesRead }) => bytesRead)).toBe(0);
  });

  test.each(Object.keys(CASES) as (keyof typeof CASES)[])('%s has no bank conflicts', (name) => {
    for (const { kernels } of works(name)) expect(bankConflictRatio(kernels)).toBeLessThanOrEqual(1.1);
  });

  test('a value takes two bytes on the wire', () => {
    const messagesSent = (name: 'push' | 'twoShot' | 'twoLevel') =>
      peerTraffic(name).map(({ bytesWritten }) => bytesWritten / (2 * WIDTH * CASES[name].rows));
    expect(messagesSent('push')).toEqual(Array(RANKS).fill(RANKS - 1));
    expect(messagesSent('twoShot')).toEqual(Array(RANKS).fill((2 * (RANKS - 1)) / RANKS));
    expect(messagesSent('twoLevel')).toEqual(messagesSent('twoShot'));
  });

  test('under pull no rank writes to a peer', () => {
    for (const { bytesRead, bytesWritten } of peerTraffic('pull')) {
      expect(bytesRead).toBeGreaterThan(0);
      expect(bytesWritten).toBe(0);
    }
  });

  test.each([
    ['greedy', 1],
    ['temperature', 1],
    ['wideNucleus', 2],
    ['thirdDraw', 6],
    ['narrowNucleus', 9],
    ['topK', 7],
  ] as const)('%s takes %i exchanges', (name, exchanges) => {
    expect(launches(name) - 1).toBe(exchanges);
  });
});
