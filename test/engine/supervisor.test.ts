import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { setImmediate } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { afterEach, describe, expect, test } from 'vitest';
import { EngineDeadError } from '../../src/engine/errors.js';
import { launchEngine } from '../../src/engine/running-engine.js';
import { UserError } from '../../src/errors.js';
import { collect, requestFor } from '../support/engine/requests.js';
import { planScripted, processStat, Recorder, startScripted, workersOf } from '../support/engine/scripted-engine.js';

const PATIENTLY = { timeout: 60_000, interval: 50 };

afterEach(() => {
  expect(workersOf()).toEqual([]);
});

describe('start-up fails with one cause, and leaves no process', () => {
  test.each([
    ['user error', /^the cache does not fit$/, true],
    ['error', /^rank 1 failed: the device was lost$/, false],
    ['exit', /rank 1 exited with status 7/, false],
    ['SIGKILL', /rank 1 was killed by SIGKILL/, false],
    ['SIGBUS', /a model file was cut or changed/, true],
  ] as const)('on %s in a worker', async (action, message, byUser) => {
    const observer = new Recorder();
    const error = await startScripted({ fault: { rank: 1, at: 'load', action } }, {}, observer).catch((e) => e);
    expect(error.message).toMatch(message);
    expect(error instanceof UserError).toBe(byUser);
    expect(observer.deaths).toEqual([]);
  });

  test('when a worker is killed before it has run a line', async () => {
    const starting = startScripted({}, {}, new Recorder());
    while (workersOf().length === 0) await setImmediate();
    process.kill(workersOf()[0] as number, 'SIGTERM');
    await expect(starting).rejects.toThrow(/killed by SIGTERM/);
  });

  test('when it is aborted', async () => {
    const controller = new AbortController();
    const observer = new Recorder();
    observer.loading = (bytes) => bytes > 0 && controller.abort(new Error('interrupted'));
    const starting = startScripted({ fault: { rank: 0, at: 'load', action: 'hang' } }, {}, observer, controller.signal);
    await expect(starting).rejects.toThrow(/^interrupted$/);
  });

  test('when the module for constraints does not load', async () => {
    const constraints = { url: 'data:text/javascript,throw new Error("no grammars")', settings: undefined };
    await expect(startScripted({}, { tensorParallelSize: 1, constraints }, new Recorder())).rejects.toThrow(
      /no grammars/,
    );
  });
});

describe('with restarts off, the open requests fail with the cause', () => {
  test.each([
    ['error', /rank 1 failed: the device was lost/],
    ['SIGKILL', /rank 1 was killed by SIGKILL/],
    ['disagree', /ranks 0 and 1 disagree on the results of step 3/],
  ] as const)('on %s in a step', async (action, message) => {
    const observer = new Recorder();
    const engine = await startScripted(
      { fault: { rank: 1, at: 3, action }, lockstep: true },
      { maxNumSeqs: 1 },
      observer,
    );
    const generations = [1, 2].map(() => engine.generate(requestFor([1], { maxTokens: 10 })));
    for (const generation of generations) {
      const error = await collect(generation).catch((e) => e);
      expect(error).toBeInstanceOf(EngineDeadError);
      expect(error.message).toMatch(message);
    }
    expect(engine.health()).toBe('dead');
    expect(observer.deaths).toHaveLength(1);
    expect(observer.total('generatedTokens')).toBeLessThanOrEqual(2);
    expect(observer.reports.at(-1)).toMatchObject({ running: 0, waiting: 0, finished: [{}, {}] });
    expect(() => engine.generate(requestFor([1]))).toThrow(EngineDeadError);
    await engine.close();
  });

  test('when a worker stops: first the engine is stalled, then dead', async () => {
    const script = { fault: { rank: 1, at: 1, action: 'SIGSTOP' } } as const;
    const engine = await startScripted(script, { stepTimeout: 4 }, new Recorder());
    const failure = collect(engine.generate(requestFor([1]))).catch((e) => e);
    await expect.poll(() => engine.health(), PATIENTLY).toBe('stalled');
    expect((await failure).message).toMatch(/the worker of rank 1 has been stopped for [\d.]+ s/);
    await engine.close();
  });

  test('when the engine is closed, even in a step that never ends', async () => {
    const descriptors = readdirSync('/proc/self/fd').length;
    const observer = new Recorder();
    const engine = await startScripted({ fault: { rank: 0, at: 2, action: 'hang' } }, {}, observer);
    const events = engine.generate(requestFor([1]))[Symbol.asyncIterator]();
    await events.next();
    await events.next();
    await Promise.all([engine.close(), engine.close()]);
    await expect(events.next()).rejects.toThrow(/shutting down/);
    expect(observer.deaths).toEqual([]);
    expect(readdirSync('/proc/self/fd').length).toBeLessThanOrEqual(descriptors);
  });
});

test('a worker that dies while the engine is idle is noticed, and an interrupt is no death', async () => {
  const observer = new Recorder();
  const engine = await startScripted({}, {}, observer);
  for (const pid of workersOf()) process.kill(pid, 'SIGINT');
  expect((await collect(engine.generate(requestFor([1])))).samples[0]?.finish).toBe('length');
  process.kill(workersOf()[0] as number, 'SIGKILL');
  await expect.poll(() => observer.deaths, PATIENTLY).toHaveLength(1);
  await engine.close();
});

test.each(['loading', 'ready'])('workers die with a server that is killed while %s', async (moment) => {
  const script = fileURLToPath(new URL('orphan-server.ts', import.meta.url));
  const server = spawn(process.execPath, ['--import', 'tsx', script, moment], { stdio: ['ignore', 'pipe', 'inherit'] });
  await once(server.stdout, 'data');
  const workers = workersOf(server.pid);
  server.kill('SIGKILL');
  expect(workers).toHaveLength(2);
  const isAlive = (pid: number): boolean => (processStat(pid)?.[0] ?? 'Z') !== 'Z';
  await expect.poll(() => workers.filter(isAlive), PATIENTLY).toEqual([]);
});

test("a rank may load for longer than a step's deadline", async () => {
  const engine = await startScripted({ loadMs: 1500 }, { stepTimeout: 0.5 }, new Recorder());
  expect(engine.info.ranks).toBe(2);
  await engine.close();
});

test("every thread of a worker is bound to its GPU's processors", async () => {
  const allowed = (path: string) => /^Cpus_allowed_list:\s*(.*)$/m.exec(readFileSync(`${path}/status`, 'utf8'))?.[1];
  const cpu = Number(/\d+$/.exec(allowed('/proc/self') as string));
  const engine = await launchEngine({ ...planScripted({}, {}), cpus: [[cpu], undefined] }, new Recorder());
  const bindings = workersOf().map((pid) => [
    ...new Set(readdirSync(`/proc/${pid}/task`).map((id) => allowed(`/proc/${pid}/task/${id}`))),
  ]);
  await engine.close();
  expect(bindings.sort()).toEqual([[String(cpu)], [allowed('/proc/self')]].sort());
});
