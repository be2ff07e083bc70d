// The engine on real CPU kernels.

import { readFileSync } from 'node:fs';
import { describe, expect, onTestFinished, test } from 'vitest';
import { type EngineArgs, engineConfig } from '../../src/engine/config/config.js';
import { startEngine } from '../../src/engine/start.js';
import type { Engine, GenerationRequest, TokenLogprobs } from '../../src/engine/types.js';
import { packagePath } from '../../src/package-root.js';
import { modelPath } from '../support/conformance/synth-model.js';
import { type Collected, collect, GREEDY, requestFor } from '../support/engine/requests.js';
import { Recorder } from '../support/engine/scripted-engine.js';
import { Random } from '../support/random.js';

interface Answer {
  readonly promptIds: number[];
  readonly outputIds: number[];
}

const answers = (JSON.parse(readFileSync(packagePath('demo/answers.json'), 'utf8')) as { completions: Answer[] })
  .completions;

async function start(path: string, options: Partial<EngineArgs>, observer = new Recorder()): Promise<Engine> {
  const defaults = { modelPath: path, device: 'cpu', dtype: 'float32', threads: 1 } as const;
  const engine = await startEngine(engineConfig({ ...defaults, ...options }), observer);
  onTestFinished(() => engine.close());
  return engine;
}

async function firstSample(engine: Engine, request: GenerationRequest): Promise<number[] | undefined> {
  return (await collect(engine.generate(request))).samples[0]?.tokens;
}

describe('the demo model', () => {
  test('gives its known answers side by side, in chunks, from a cache too small for them all', async () => {
    const observer = new Recorder();
    const engine = await start(
      packagePath('demo'),
      { tensorParallelSize: 2, numGpuBlocksOverride: 4, maxNumBatchedTokens: 12 },
      observer,
    );
    const outputs = answers.map(({ promptIds, outputIds }) =>
      collect(engine.generate(requestFor(promptIds, { n: 2, maxTokens: outputIds.length }))),
    );
    const tokens = (await Promise.all(outputs)).map(({ samples }) => samples.map((sample) => sample.tokens));
    expect(tokens).toEqual(answers.map(({ outputIds }) => [outputIds, outputIds]));
    expect(observer.total('preemptions')).toBeGreaterThan(0);
  });

  test('obeys masks, biases, bans and the least number of tokens', async () => {
    const engine = await start(packagePath('demo'), {});
    const { promptIds, outputIds } = answers[0] as Answer;
    const [paris, fullStop] = outputIds as [number, number];
    const ask = (sampling: object, fields: object = {}): Promise<number[] | undefined> =>
      firstSample(engine, requestFor(promptIds, { maxTokens: 2, sampling: { ...GREEDY, ...sampling }, ...fields }));
    expect(await ask({ allowedTokens: [77] })).toEqual([77, 77]);
    expect(await ask({ logitBias: new Map([[78, 100]]) })).toEqual([78, 78]);
    expect(await ask({ bannedSequences: [[paris, fullStop]] })).toEqual([paris, expect.not.toBeOneOf([fullStop])]);
    expect(await ask({}, { stopTokens: [paris] })).toEqual([paris]);
    expect((await ask({}, { stopTokens: [paris], minTokens: 1 }))?.[0]).not.toBe(paris);
    await expect(ask({ allowedTokens: [77], bannedSequences: [[77]] })).rejects.toThrow(/leave no token/);
    expect(await ask({})).toEqual(outputIds);
  });
});

test('preemption and the prefix cache change no token and no logprob, past the reach of dense attention', async () => {
  const random = new Random(1);
  const text = (length: number): number[] => Array.from({ length }, () => random.below(1000));
  const shared = text(50);
  const sampling = { ...GREEDY, temperature: 0.7, seed: 3n, repetitionPenalty: 1.3, frequencyPenalty: 0.5 };
  const requests = [
    requestFor([...shared, ...text(9)], { maxTokens: 40, logprobs: 3, sampling }),
    requestFor([...shared, ...text(13)], { maxTokens: 36, logprobs: 3, sampling, n: 2 }),
    requestFor([...shared.slice(0, 20), ...text(40)], { maxTokens: 24, logprobs: 3, promptLogprobs: 1 }),
  ];
  const path = modelPath('glm5-sparse');

  const plain = await start(path, { enablePrefixCaching: false, maxNumSeqs: 1, maxModelLen: 128 });
  const expected = await Promise.all(requests.map((request) => collect(plain.generate(request))));
  const observer = new Recorder();
  const crowded = await start(path, { numGpuBlocksOverride: 9, maxNumBatchedTokens: 40 }, observer);
  const actual = await Promise.all(requests.map((request) => collect(crowded.generate(request))));

  expect(observer.total('preemptions')).toBeGreaterThan(0);
  expect(actual.map(({ cachedTokens }) => cachedTokens)).toEqual([0, 48, 0]);
  const logprobsOf = (all: Collected[]): TokenLogprobs[] =>
    all.flatMap(({ promptLogprobs = [], samples }) => [
      ...promptLogprobs,
      ...samples.flatMap(({ logprobs }) => logprobs),
    ]);
  const [want, got] = [logprobsOf(expected), logprobsOf(actual)];
  expect(want).toHaveLength(40 + 2 * 36 + 59 + 24);
  expect(got.map(({ token }) => token)).toEqual(want.map(({ token }) => token));
  // A kernel may sum in another order for another batch, and the cache rounds the result to float16.
  const errors = got.map(({ logprob }, at) => Math.abs(logprob - (want[at] as TokenLogprobs).logprob));
  expect(Math.max(...errors)).toBeLessThan(0.002);
});
