import { describe, expect, onTestFinished, test } from 'vitest';
import type { EngineArgs } from '../../src/engine/config/config.js';
import { EngineDeadError } from '../../src/engine/errors.js';
import { RestartPolicy, SOUND_SECONDS } from '../../src/engine/executor/restart-policy.js';
import type { Engine } from '../../src/engine/types.js';
import { UserError } from '../../src/errors.js';
import { collect, counting, requestFor } from '../support/engine/requests.js';
import { Recorder, type Script, startScripted, workersOf } from '../support/engine/scripted-engine.js';
import { temporaryFolder } from '../support/temporary.js';

const PATIENTLY = { timeout: 60_000, interval: 10 };

async function start(script: Script, options: Partial<EngineArgs> = {}): Promise<[Engine, Recorder]> {
  const observer = new Recorder();
  const counted = { ...script, counter: temporaryFolder() };
  const engine = await startScripted(counted, { tensorParallelSize: 1, maxRestarts: 5, ...options }, observer);
  onTestFinished(async () => {
    await engine.close();
    expect(workersOf()).toEqual([]);
  });
  return [engine, observer];
}

async function tokensOf(engine: Engine, prompt: readonly number[], maxTokens: number): Promise<number[] | undefined> {
  return (await collect(engine.generate(requestFor(prompt, { maxTokens })))).samples[0]?.tokens;
}

const signalWorker = (signal: NodeJS.Signals): boolean => process.kill(workersOf()[0] as number, signal);

describe('requests go on, and are counted once', () => {
  test.each([
    ['error', /^warn: rank 1 failed: the device was lost; restarting the workers \(1 of 5\)$/],
    ['hang', /^warn: no step has ended for 3(\.\d)? s; restarting/],
  ] as const)('after %s in a step', async (action, notice) => {
    const script = { fault: { rank: 1, at: 5, action, starts: [1] }, lockstep: action === 'error' };
    const [engine, observer] = await start(script, { tensorParallelSize: 2, maxNumSeqs: 2, stepTimeout: 3 });
    const replies = await Promise.all([3, 40, 7].map((length) => tokensOf(engine, Array(length).fill(1), 20)));
    expect(replies).toEqual([3, 40, 7].map((length) => counting(length, 20)));
    expect(observer.notices).toContainEqual(expect.stringMatching(notice));
    expect([observer.restarts, observer.total('promptTokens'), observer.total('generatedTokens')]).toEqual([1, 50, 60]);
    expect([engine.health(), observer.deaths]).toEqual(['ready', []]);
  });
});

test('a worker that is stopped while the engine is idle is replaced, and a request made meanwhile waits', async () => {
  const [engine] = await start({}, { stepTimeout: 2 });
  signalWorker('SIGSTOP');
  await expect.poll(() => engine.health(), PATIENTLY).toBe('stalled');
  await expect.poll(() => engine.health(), PATIENTLY).toBe('restarting');
  expect(await tokensOf(engine, [1], 4)).toEqual(counting(1, 4));
});

test('a request that kills the workers fails, and those beside it do not', async () => {
  const [engine, observer] = await start({ fatalToken: 666 });
  const [before, fatal, after] = await Promise.all([
    tokensOf(engine, [1], 300),
    tokensOf(engine, [1, 666], 300).catch((error: unknown) => error),
    tokensOf(engine, [1, 2, 3], 300),
  ]);
  expect(fatal).toBeInstanceOf(UserError);
  expect(String(fatal)).toMatch(/keeps making the workers fail.*exited with status 7/);
  expect([before, after, observer.restarts]).toEqual([counting(1, 300), counting(3, 300), 3]);
});

test('a restarted GPU may have a smaller cache, but not one too small for the context', async () => {
  const options = { device: 'cuda', numGpuBlocksOverride: undefined, blockSize: 16, maxModelLen: 64 } as const;
  const script = { room: [12, 3, 4], fault: { rank: 0, at: 30, action: 'exit', starts: [1] } } as const;
  const [engine, observer] = await start(script, options);
  const replies = await Promise.all([1, 2, 3].map((token) => tokensOf(engine, [token], 63)));
  expect(replies).toEqual(Array(3).fill(counting(1, 63)));
  expect(engine.info).toMatchObject({ cachePages: 4, maxModelLen: 64 });
  expect(observer.notices).toContain('warn: the cache does not fit; restarting the workers in 1 s (2 of 5)');
  expect(observer.total('preemptions')).toBeGreaterThan(0);
});

test('once the restarts are used up, the open requests fail with the cause', async () => {
  const [engine, observer] = await start(
    { fault: { rank: 0, at: 'load', action: 'error', starts: [2] } },
    { maxRestarts: 1 },
  );
  signalWorker('SIGKILL');
  const error = await tokensOf(engine, [1], 100_000).catch((thrown: unknown) => thrown);
  expect(error).toBeInstanceOf(EngineDeadError);
  expect(String(error)).toMatch(/the device was lost; the limit of restarts in a row \(--max-restarts 1\)/);
  expect([engine.health(), observer.deaths.length]).toEqual(['dead', 1]);
});

test('closing the engine ends a restart', async () => {
  const [engine, observer] = await start({ fault: { rank: 0, at: 'load', action: 'hang', starts: [2] } });
  signalWorker('SIGKILL');
  await expect.poll(() => observer.restarts, PATIENTLY).toBe(1);
  const failure = tokensOf(engine, [1], 4).catch(String);
  await engine.close();
  expect([await failure, observer.deaths]).toEqual([expect.stringMatching(/shutting down/), []]);
});

test('the wait doubles while no step ends, and the count starts again once workers have proved sound', () => {
  const policy = new RestartPolicy(9);
  const delays = Array.from({ length: 8 }, () => policy.afterFailure(0)?.delaySeconds);
  expect(delays).toEqual([0, 1, 2, 4, 8, 16, 30, 30]);
  policy.stepEnded();
  expect([policy.afterFailure(5), policy.afterFailure(5)]).toEqual([{ number: 9, delaySeconds: 0 }, undefined]);
  expect(policy.afterFailure(SOUND_SECONDS)).toEqual({ number: 1, delaySeconds: 0 });
  expect(new RestartPolicy(0).afterFailure(SOUND_SECONDS)).toBeUndefined();
});
