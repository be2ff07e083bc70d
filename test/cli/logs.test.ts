import { execFileSync } from 'node:child_process';
import { closeSync, constants, openSync, readSync } from 'node:fs';
import { join } from 'node:path';
import { pino } from 'pino';
import { expect, onTestFinished, test, vi } from 'vitest';
import { LogSink } from '../../src/cli/log-sink.js';
import { StatsLog } from '../../src/cli/stats-log.js';
import { temporaryFolder } from '../support/temporary.js';

const LINE = `${'x'.repeat(1023)}\n`;

test('a full disk costs lines and nothing else', async () => {
  const fd = openSync('/dev/full', 'w');
  onTestFinished(() => closeSync(fd));
  const sink = new LogSink(fd);
  for (let count = 0; count < 2000; count++) sink.write(LINE);
  expect(await sink.close()).toBe(true);
});

test('a pipe that nobody reads holds 1 MiB back, and the lines past it are counted once it is read', async () => {
  const path = join(temporaryFolder(), 'pipe');
  execFileSync('mkfifo', [path]);
  const fd = openSync(path, constants.O_RDWR | constants.O_NONBLOCK);
  onTestFinished(() => closeSync(fd));
  const sink = new LogSink(fd);
  sink.recovered = vi.fn();
  for (let count = 0; count < 1500; count++) sink.write(LINE);
  let bytes = 0;
  await vi.waitFor(
    () => {
      bytes += readSync(fd, Buffer.alloc(1 << 16));
      expect(bytes).toBe(1 << 20);
    },
    { timeout: 60_000, interval: 5 },
  );
  expect(await sink.close()).toBe(true);
  expect(sink.recovered).toHaveBeenCalledExactlyOnceWith(1500 - 1024);
});

test('a line of statistics comes for every 10 s of work, and none while idle', () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const lines: object[] = [];
  const stats = new StatsLog(pino({}, { write: (line) => lines.push(JSON.parse(line)) }));
  const counts = {
    promptTokens: 0,
    generatedTokens: 0,
    preemptions: 0,
    nonFiniteOutputs: 0,
    prefixQueries: 0,
    prefixHits: 0,
  };
  const idle = {
    ...counts,
    running: 0,
    waiting: 0,
    cacheUsage: 0,
    steps: [],
    firstTokenSeconds: [],
    interTokenSeconds: [],
    finished: [],
  };
  stats.record(idle);
  vi.advanceTimersByTime(25_000);
  stats.record({ ...idle, running: 1, promptTokens: 400, prefixQueries: 400, prefixHits: 300, generatedTokens: 5 });
  stats.record({
    ...idle,
    running: 2,
    waiting: 3,
    cacheUsage: 0.125,
    generatedTokens: 50,
    drafts: [{ checked: 4, accepted: 1 }],
  });
  vi.advanceTimersByTime(15_000);
  stats.record({ ...idle, generatedTokens: 10 });
  vi.advanceTimersByTime(60_000);
  expect(lines).toMatchObject([
    {
      promptTokensPerSecond: 10,
      outputTokensPerSecond: 5.5,
      running: 2,
      waiting: 3,
      cacheUsagePercent: 12.5,
      prefixHitPercent: 75,
      draftAcceptancePercent: 25,
    },
    { outputTokensPerSecond: 1, running: 0, prefixHitPercent: 75 },
  ]);
});
