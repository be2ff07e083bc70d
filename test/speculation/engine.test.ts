// Drafts through the whole engine, on both back ends.

import { describe, expect, test } from 'vitest';
import { indices } from '../../src/checks/formulas.js';
import type { EngineArgs } from '../../src/engine/config/config.js';
import type { GenerationRequest, TokenLogprobs } from '../../src/engine/types.js';
import { modelPath } from '../support/conformance/synth-model.js';
import { countWork } from '../support/emulator/counters.js';
import { collect, GREEDY, requestFor } from '../support/engine/requests.js';
import { FULL, NO_COUNTERS, NO_CUDA } from '../support/kernels.js';
import { acceptanceAt, answers, demoWithTopK, END_TOKENS, type Observed, observedEngine } from './demo.js';

const OFF = { method: 'none' } as const;
const mtp = (drafts: number) => ({ method: 'mtp', numSpeculativeTokens: drafts }) as const;

async function samplesOf({ engine }: Observed, requests: readonly GenerationRequest[]) {
  const outputs = await Promise.all(requests.map((request) => collect(engine.generate(request))));
  return outputs.flatMap(({ samples }) => samples);
}

/** Returns the engine that speculated. */
async function expectSameOutput(
  requests: readonly GenerationRequest[],
  options: Partial<EngineArgs>,
  tolerance: number = 1e-3,
): Promise<Observed> {
  const plain = await observedEngine({ ...options, speculativeConfig: OFF });
  const expected = await samplesOf(plain, requests);
  const drafting = await observedEngine(options);
  const actual = await samplesOf(drafting, requests);
  expect(plain.drafts).toEqual([]);
  expect(actual.map(({ tokens }) => tokens)).toEqual(expected.map(({ tokens }) => tokens));
  const logprobs = (samples: { logprobs: TokenLogprobs[] }[]): number[] =>
    samples.flatMap(({ logprobs }) =>
      logprobs.flatMap(({ logprob, top }) => [logprob, ...top.map((its) => its.logprob)]),
    );
  const due = logprobs(expected);
  const gaps = logprobs(actual).map((value, at) => Math.abs(value - (due[at] as number)));
  expect(gaps).toHaveLength(due.length);
  expect(Math.max(0, ...gaps)).toBeLessThan(tolerance);
  return drafting;
}

const everyAnswer = [
  ...answers.completions.map(({ promptIds, outputIds }) => requestFor(promptIds, { maxTokens: outputIds.length })),
  ...answers.chats.map(({ promptIds }) => requestFor(promptIds, { maxTokens: 40, stopTokens: END_TOKENS })),
];
const counting = answers.completions[2]?.promptIds as number[];

describe.each(['cpu', 'cuda'] as const)('on %s', (device) => {
  const onDevice = test.skipIf(device === 'cuda' && NO_CUDA);
  // The virtual GPU is slow, so the quick cut gives it little.
  const brief = device === 'cuda' && !FULL;

  onDevice('greedy output is unchanged, and at least 95% of first drafts are accepted', async () => {
    const requests = brief
      ? [requestFor(counting, { maxTokens: 9 }), everyAnswer[1] as GenerationRequest]
      : everyAnswer;
    const drafting = await expectSameOutput(requests, { device, speculativeConfig: mtp(1), maxNumBatchedTokens: 128 });
    expect(drafting.drafts.length).toBeGreaterThan(brief ? 6 : 150);
    expect(acceptanceAt(0, drafting)).toBeGreaterThanOrEqual(0.95);
  });

  onDevice('logprobs agree where accepted drafts meet sparse attention, across ranks', async () => {
    const prompts = brief ? [counting] : [counting, ...answers.chats.slice(5, 8).map(({ promptIds }) => promptIds)];
    const requests = prompts.map((prompt) => requestFor(prompt, { maxTokens: brief ? 14 : 24, logprobs: 2 }));
    const options = {
      device,
      modelPath: demoWithTopK(16),
      tensorParallelSize: brief ? 2 : 3,
      speculativeConfig: mtp(3),
    };
    // On a GPU, the step's other rows decide how sums are split, whose rounding flips a near-tie in the third prompt.
    const drafting = await expectSameOutput(requests, { ...options, maxNumSeqs: device === 'cuda' ? 1 : undefined });
    expect(drafting.drafts.filter(({ accepted }) => accepted > 1).length).toBeGreaterThan(brief ? 1 : 10);
  });

  onDevice('prompt lookup drafts what has come before, between sequences whose lookups fail', async () => {
    const { promptIds, outputIds } = answers.completions[4] as { promptIds: number[]; outputIds: number[] };
    const sampling = { ...GREEDY, repetitionPenalty: 1.1, bannedSequences: [[20, 11]] };
    const requests = [
      requestFor(counting, { maxTokens: brief ? 5 : 16, logprobs: 1, sampling }),
      requestFor([...promptIds, ...outputIds, ...promptIds], { maxTokens: 16, logprobs: 1 }),
      requestFor(answers.completions[1]?.promptIds as number[], { maxTokens: brief ? 5 : 16 }),
    ];
    const speculativeConfig = { method: 'ngram', numSpeculativeTokens: 4, promptLookupMin: 2 } as const;
    const drafting = await expectSameOutput(requests, { device, tensorParallelSize: brief ? 1 : 2, speculativeConfig });
    expect(drafting.drafts.filter(({ accepted }) => accepted === 4).length).toBeGreaterThan(1);
  });
});

test.skipIf(NO_COUNTERS).each([
  { speculativeConfig: mtp(2), drafter: 'next_draft' },
  {
    speculativeConfig: { method: 'ngram', numSpeculativeTokens: 2, promptLookupMin: 1 } as const,
    drafter: 'look_up_drafts',
  },
])(
  'a decoding step is one graph and one wait, and one more graph for each pass of the draft block ($drafter)',
  async ({ speculativeConfig, drafter }) => {
    // With one token allowed, the lookup is as sure of its drafts as the block is.
    const sampling =
      speculativeConfig.method === 'ngram' ? { ...GREEDY, allowedTokens: [counting[4] as number] } : GREEDY;
    const workFor = (maxTokens: number) =>
      countWork(async () => {
        const drafting = await observedEngine({ device: 'cuda', speculativeConfig });
        await samplesOf(drafting, [requestFor(counting.slice(0, 5), { maxTokens, sampling })]);
        // A step may be queued behind the one that ended the request. This one comes after it.
        await samplesOf(drafting, [requestFor([1], { maxTokens: 1 })]);
        await drafting.engine.close();
      });
    const [short, long] = [await workFor(4), await workFor(10)];
    const passes = ({ kernels }: typeof short): number => kernels.filter(({ kernel }) => kernel === drafter).length;
    const draftGraphs = speculativeConfig.method === 'mtp' ? passes(long) - passes(short) : 0;
    const steps = long.graphLaunches - short.graphLaunches - draftGraphs;
    expect(steps).toBeGreaterThan(0);
    expect(steps).toBeLessThan(6);
    expect(passes(long)).toBeGreaterThan(passes(short));
    expect(long.graphsMade).toBe(short.graphsMade);
    expect([long.launches, long.synchronizations]).toEqual([short.launches, short.synchronizations + steps]);
  },
);

const story = answers.chats.at(-1)?.promptIds as number[];

test('seeded samples are unchanged under penalties, cuts, bans and preemption, and their drafts share their noise', async () => {
  const sampling = { ...GREEDY, temperature: 1.2, seed: 7n };
  const penalized = { ...sampling, frequencyPenalty: 1.5, repetitionPenalty: 1.3, topK: 20, topP: 0.95 };
  const [space, five, comma] = [220, 20, 11];
  const requests = [
    requestFor(story, { maxTokens: 40, n: 4, sampling, logprobs: 1 }),
    requestFor(story, { maxTokens: 40, n: 2, sampling: penalized, minTokens: 30, stopTokens: [13] }),
    requestFor(counting, { maxTokens: 16, sampling: { ...GREEDY, bannedSequences: [[five, comma, space]] } }),
  ];
  const drafting = await expectSameOutput(requests, {
    speculativeConfig: mtp(3),
    numGpuBlocksOverride: 12,
    maxNumBatchedTokens: 64,
  });
  expect(drafting.drafts.some(({ checked, accepted }) => accepted < checked)).toBe(true);
  expect(acceptanceAt(0, drafting)).toBeGreaterThan(0.75);
});

test('drafts stay right after a prompt in chunks, from the prefix cache, and up to the last position', async () => {
  const { promptIds } = answers.chats[6] as { promptIds: number[] };
  const options = { speculativeConfig: mtp(2), maxNumBatchedTokens: 7, maxNumSeqs: 1, maxModelLen: 48 };
  const request = requestFor(promptIds, { maxTokens: 48 - promptIds.length });
  expect(acceptanceAt(0, await expectSameOutput([request, request], options))).toBe(1);
});

test('a block with grouped-query attention drafts on request', async () => {
  const request = requestFor([5, 6, 7, 8, 9], { maxTokens: 8, logprobs: 1 });
  const { drafts } = await expectSameOutput([request], {
    modelPath: modelPath('glm45'),
    tensorParallelSize: 2,
    speculativeConfig: mtp(2),
  });
  expect(drafts.length).toBeGreaterThan(3);
});

test.each(NO_CUDA || !FULL ? (['cpu'] as const) : (['cpu', 'cuda'] as const))(
  "GLM-5.3-Flash's logprobs are the same with drafts, of which some are accepted and some are not, on %s",
  async (device) => {
    // A random block's draft is accepted where the noise that it shares with the trunk decides.
    const sampling = { ...GREEDY, temperature: 3, seed: 1n };
    const lengths = device === 'cpu' ? [3, 50, 61] : [55];
    const requests = lengths.map((length) => requestFor(indices(length), { maxTokens: 40, logprobs: 1, sampling }));
    const options = { modelPath: modelPath('glm5-next-small'), device, maxNumSeqs: 4, speculativeConfig: mtp(3) };
    const acceptance = acceptanceAt(0, await expectSameOutput(requests, options, device === 'cpu' ? 1e-6 : 0.02));
    expect(acceptance).toBeGreaterThan(0.1);
    expect(acceptance).toBeLessThan(0.9);
  },
);

describe('by default', () => {
  test('a trained block drafts', async () => {
    const drafting = await expectSameOutput([requestFor(counting, { maxTokens: 24 })], {});
    expect(drafting.drafts.reduce((sum, { accepted }) => sum + accepted, 0)).toBeGreaterThan(10);
  });

  test("a random block is soon given up, in a model that shares its layers' selections", async () => {
    const request = requestFor(
      Array.from({ length: 60 }, (_, at) => at),
      { maxTokens: 60 },
    );
    const { drafts } = await expectSameOutput([request], { modelPath: modelPath('glm52-shared-index') });
    expect(drafts.length).toBeLessThan(8);
  });
});
