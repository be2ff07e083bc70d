import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, beforeEach, describe, expect, onTestFinished, test } from 'vitest';
import type { EngineArgs } from '../../src/engine/config/config.js';
import { QueueFullError } from '../../src/engine/errors.js';
import { MAX_UNREAD_VALUES } from '../../src/engine/requests/generation.js';
import type { Engine, GenerationRequest } from '../../src/engine/types.js';
import { UserError } from '../../src/errors.js';
import { collect, counting, GREEDY, requestFor } from '../support/engine/requests.js';
import { processStat, Recorder, type Script, startScripted, workersOf } from '../support/engine/scripted-engine.js';
import { temporaryFolder } from '../support/temporary.js';

const PATIENTLY = { timeout: 60_000, interval: 20 };

describe('an engine of two ranks', () => {
  const observer = new Recorder();
  const constraints = {
    url: new URL('scripted-constraints.mjs', import.meta.url).href,
    settings: { refusal: 'the schema is no good' },
  };
  let engine: Engine;
  const becomesIdle = (): Promise<void> =>
    expect.poll(() => observer.reports.at(-1), PATIENTLY).toMatchObject({ running: 0, waiting: 0, cacheUsage: 0 });

  beforeAll(async () => {
    engine = await startScripted({ lockstep: true }, { constraints, maxNumSeqs: 4, maxNumQueuedSeqs: 2 }, observer);
  });
  beforeEach(() => {
    observer.reports.length = 0;
  });
  afterAll(() => engine.close());

  test('says what it loaded', () => {
    expect(engine.info).toMatchObject({ device: 'cpu', ranks: 2, maxModelLen: 200_000, cachePages: 16_384 });
    expect([observer.progress[0], observer.progress.at(-1)]).toEqual([
      [0, 2000],
      [2000, 2000],
    ]);
    expect(engine.health()).toBe('ready');
  });

  test('generates, and reports each token and step once', async () => {
    const { samples } = await collect(engine.generate(requestFor([5, 6, 7], { n: 2, maxTokens: 9, stopTokens: [6] })));
    expect(samples).toEqual(Array(2).fill({ tokens: [2, 3, 4, 5, 6], logprobs: [], finish: 'stop' }));
    await becomesIdle();
    const { reports } = observer;
    expect([observer.total('promptTokens'), observer.total('generatedTokens')]).toEqual([3, 10]);
    expect(reports.flatMap((report) => report.firstTokenSeconds)).toHaveLength(1);
    expect(reports.flatMap((report) => report.interTokenSeconds)).toHaveLength(8);
    expect(reports.flatMap((report) => report.steps)[0]).toEqual({
      tokens: 3,
      rankSeconds: [expect.any(Number), expect.any(Number)],
    });
    expect(reports.flatMap((report) => report.finished)).toMatchObject([
      { promptTokens: 3, maxTokens: 9, samples: Array(2).fill({ reason: 'stop', tokens: 5 }) },
    ]);
  });

  test('ends one sample on `stop`, and the rest when the reader leaves', async () => {
    const generation = engine.generate(requestFor([1], { n: 2, maxTokens: 100_000 }));
    const after: number[] = [];
    let stopped = false;
    for await (const event of generation) {
      if (event.type !== 'tokens') continue;
      if (stopped && after.push(event.sample) === 20) break;
      generation.stop(0);
      stopped = true;
    }
    expect(after).toEqual(Array(20).fill(1));
    await becomesIdle();
    const [finished] = observer.reports.flatMap((report) => report.finished);
    expect(finished?.samples.map(({ reason }) => reason)).toEqual(['stop', 'abort']);
  });

  test('answers a request for no tokens', async () => {
    const scored = await collect(engine.generate(requestFor([4, 5, 6], { maxTokens: 0, promptLogprobs: 2 })));
    expect(scored.promptLogprobs).toMatchObject([5, 6].map((token) => ({ token, top: [{}, {}] })));
    const bare = await collect(engine.generate(requestFor([4], { maxTokens: 0, promptLogprobs: 2 })));
    expect(bare).toEqual({
      cachedTokens: 0,
      promptLogprobs: [],
      samples: [{ tokens: [], logprobs: [], finish: 'length' }],
    });
  });

  test('forgets its prefixes when asked', async () => {
    const cached = async (): Promise<unknown> =>
      (await collect(engine.generate(requestFor(Array(40).fill(9))))).cachedTokens;
    expect([await cached(), await cached(), await engine.resetPrefixCache(), await cached()]).toEqual([
      0,
      32,
      undefined,
      0,
    ]);
  });

  test('refuses more than its queue holds, until there is room', async () => {
    const long = requestFor([1], { n: 3, maxTokens: 100_000 });
    const generations = [engine.generate(long), engine.generate(long)];
    expect(() => engine.generate(requestFor([1]))).toThrow(QueueFullError);
    for (const generation of generations) generation.cancel();
    expect((await collect(engine.generate(requestFor([1], { n: 9 })))).samples).toHaveLength(9);
  });

  test.each<[Partial<GenerationRequest>, RegExp]>([
    [{ prompt: [] }, /empty/],
    [{ prompt: [1000] }, /token id 1000 is outside/],
    [{ maxTokens: 200_000 }, /exceed the model length/],
    [{ n: 0 }, /n must be/],
    [{ sampling: { ...GREEDY, logitBias: new Map([[-1, 1]]) } }, /token id -1/],
  ])('refuses %j', (fields, message) => {
    expect(() => engine.generate(requestFor([1], fields))).toThrow(message);
  });

  test('takes banned sequences up to their limit, and refuses more', async () => {
    const banning = (count: number) =>
      requestFor([1], { sampling: { ...GREEDY, bannedSequences: Array(count).fill([7]) } });
    expect((await collect(engine.generate(banning(32_768)))).samples).toHaveLength(1);
    expect(() => engine.generate(banning(32_769))).toThrow(/32769 tokens in all, and the limit is 32768/);
  });

  test('takes a batch larger than its queue when idle, and numbers its samples through', async () => {
    const batch = Array.from({ length: 20 }, (_, index) => requestFor(Array(index + 1).fill(1), { n: 2 }));
    const generation = engine.generate(...batch);
    const { samples } = await collect(generation);
    expect(samples.map(({ tokens }) => tokens)).toEqual(
      batch.flatMap(({ prompt }) => Array(2).fill(counting(prompt.length, 4))),
    );
    const { arrivedAt, startedAt, firstTokenAt, lastTokenAt } = generation.stats;
    const times = [arrivedAt, startedAt, firstTokenAt, lastTokenAt] as number[];
    expect(times).toEqual([...new Set(times)].sort((a, b) => a - b));
  });

  test('pauses a batch as a whole, which then keeps nobody out of the queue', async () => {
    const generation = engine.generate(...Array(50).fill(requestFor([1], { maxTokens: 200, logprobs: 127 })));
    await expect.poll(() => observer.total('generatedTokens'), PATIENTLY).toBeGreaterThan(MAX_UNREAD_VALUES / 128);
    await expect.poll(() => observer.reports.at(-1), PATIENTLY).toMatchObject({ running: 0, cacheUsage: 0 });
    expect(observer.reports.at(-1)?.waiting).toBeGreaterThan(6);
    expect((await collect(engine.generate(requestFor([1])))).samples).toHaveLength(1);
    generation.cancel();
    await becomesIdle();
  });

  test('fails a batch as a whole', async () => {
    const endless = requestFor([1], { maxTokens: 190_000 });
    await expect(collect(engine.generate(endless, requestFor([1], { constraint: { refuse: true } })))).rejects.toThrow(
      'no good',
    );
    await becomesIdle();
  });

  test('sets a request aside while its reader lags, and loses nothing', async () => {
    const generation = engine.generate(requestFor([1], { maxTokens: 190_000, logprobs: 127 }));
    await expect.poll(() => observer.total('generatedTokens'), PATIENTLY).toBeGreaterThan(MAX_UNREAD_VALUES / 128);
    await expect
      .poll(() => observer.reports.at(-1), PATIENTLY)
      .toMatchObject({ running: 0, waiting: 1, cacheUsage: 0 });
    const beforePause = observer.total('generatedTokens');
    const tokens: number[] = [];
    for await (const event of generation) {
      if (event.type === 'tokens') tokens.push(...event.tokens);
      if (tokens.length > beforePause + 100) break;
    }
    expect(tokens.length).toBeGreaterThan(beforePause + 100);
    expect(tokens).toEqual(counting(1, tokens.length));
  });

  test('serves others while a constraint is made or is slow, and fails a refused one alone', async () => {
    const unmade = engine.generate(requestFor([1], { constraint: { makeMs: 1e6 } }));
    const slow = engine.generate(requestFor([1], { constraint: { acceptMs: 1e6 } }));
    const refusal = await collect(engine.generate(requestFor([1], { constraint: { refuse: true } }))).catch((e) => e);
    expect(refusal).toEqual(new UserError('the schema is no good'));
    for (const acceptMs of [0, 10]) {
      const { samples } = await collect(engine.generate(requestFor([1], { n: 2, constraint: { acceptMs } })));
      expect(samples.map(({ tokens }) => tokens)).toEqual(Array(2).fill(counting(1, 4)));
    }
    expect(observer.reports.at(-1)).toMatchObject({ running: 1, waiting: 1 });
    unmade.cancel();
    slow.cancel();
    await becomesIdle();
    expect((await collect(engine.generate(requestFor([1], { constraint: { alone: true } })))).samples).toHaveLength(1);
  });

  test('uses no CPU while it is idle', async () => {
    const ticks = (): number =>
      [process.pid, ...workersOf()].reduce((sum, pid) => {
        const [user, system] = processStat(pid)?.slice(11, 13) ?? [];
        return sum + Number(user) + Number(system);
      }, 0);
    const ticksInHalfASecond = async (): Promise<number> => {
      const before = ticks();
      await sleep(500);
      return ticks() - before;
    };
    // A thread that spins would add about 50. The collector may still be tidying up at first.
    await expect.poll(ticksInHalfASecond, { timeout: 20_000 }).toBeLessThanOrEqual(3);
  });
});

async function startForTest(script: Script, options: Partial<EngineArgs>, observer = new Recorder()): Promise<Engine> {
  const engine = await startScripted(script, options, observer);
  onTestFinished(() => engine.close());
  return engine;
}

test.each(['cpu', 'cuda'] as const)('eight %s ranks serve requests that come and go', async (device) => {
  const engine = await startForTest({ lockstep: true }, { tensorParallelSize: 8, device });
  const ask = async (index: number): Promise<void> => {
    await sleep(3 * index);
    const { samples } = await collect(
      engine.generate(requestFor(Array(1 + 50 * index).fill(index), { maxTokens: 30 })),
    );
    expect(samples[0]?.tokens).toEqual(counting(1 + 50 * index, 30));
  };
  await Promise.all(Array.from({ length: 20 }, (_, index) => ask(index)));
});

test('a reader slower than the steps does not keep the event loop from its other work', async () => {
  const engine = await startForTest({ stepMs: 1 }, { tensorParallelSize: 1 });
  let events = 0;
  let timerHasRun = false;
  for await (const _ of engine.generate(requestFor([1], { maxTokens: 100_000 }))) {
    if (events++ === 2)
      setTimeout(() => {
        timerHasRun = true;
      });
    if (timerHasRun) break;
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20);
  }
  expect(events).toBeLessThan(10);
});

test('a GPU always holds the next step before this one is collected', async () => {
  const journal = join(temporaryFolder(), 'journal');
  const engine = await startForTest({ journal }, { tensorParallelSize: 1, device: 'cuda' });
  await collect(engine.generate(requestFor([1], { maxTokens: 50 })));
  expect(readFileSync(journal, 'latin1')).toBe(`${'2'.repeat(49)}1`);
});

test('the context shrinks, with a notice, to the cache that the GPUs turn out to have room for', async () => {
  const observer = new Recorder();
  const engine = await startForTest(
    {},
    { tensorParallelSize: 1, device: 'cuda', numGpuBlocksOverride: undefined },
    observer,
  );
  expect(engine.info.maxModelLen).toBe(6400);
  expect(observer.notices).toContainEqual(expect.stringMatching(/^warn: the context is limited to 6400 of .* 200000/));
});
