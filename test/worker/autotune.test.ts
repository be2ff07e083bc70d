import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import type { Tuning } from '../../src/addon/types.js';
import { engineConfig } from '../../src/engine/config/config.js';
import { DEFAULT_TUNING, tuningRequest } from '../../src/engine/planning/tuning.js';
import { DraftPolicy } from '../../src/engine/speculation/draft-policy.js';
import { chooseTuning, type Timer } from '../../src/worker/autotune/choose.js';
import { checkLogprobs, readReference } from '../support/conformance/check-logprobs.js';
import { modelPath } from '../support/conformance/synth-model.js';
import { FULL, NO_COUNTERS, NO_CUDA } from '../support/kernels.js';
import { startServer } from '../support/server.js';
import { temporaryFolder } from '../support/temporary.js';

const requestFor = (args: object) =>
  tuningRequest(engineConfig({ modelPath: '', tensorParallelSize: 8, ...args }).parallel);

function choose(timer: Partial<Timer>, args: object = {}, rows = 8192): Tuning {
  const { defaults, open } = requestFor(args);
  return chooseTuning(defaults, open, rows, { decode: () => 1, prefill: () => 1, ...timer });
}

test('a candidate must win by 3%', () => {
  const timerOf = (seconds: number): Partial<Timer> => ({
    decode: ({ dependentLaunch }) => (dependentLaunch ? 1 : seconds),
    prefill: ({ prefillRoute }) => (prefillRoute === 'ring' ? seconds : 1),
  });
  expect(choose(timerOf(0.98))).toEqual(DEFAULT_TUNING);
  expect(choose(timerOf(0.96))).toEqual({ ...DEFAULT_TUNING, dependentLaunch: false, prefillRoute: 'ring' });
});

test('the best of several winners is taken, and later settings are timed with it', () => {
  const decode = ({ prefetchStride, prefetchBytes = 0 }: Tuning): number =>
    prefetchStride === 32 ? 0.8 - prefetchBytes / 2 ** 27 : prefetchStride === 64 ? 0.9 : 1;
  expect(choose({ decode })).toMatchObject({ prefetchStride: 32, prefetchBytes: 16 << 20 });
});

test.each([
  [0, 512],
  [1024, 1024],
  [2048, 1025],
  [Number.POSITIVE_INFINITY, 4097],
])('where overlap pays from %d rows, the threshold is %d', (pays, threshold) => {
  const prefill = ({ overlapRows = 0 }: Tuning, rows: number): number =>
    rows < overlapRows ? 1 : rows >= pays ? 0.9 : 1.1;
  expect(choose({ prefill }).overlapRows).toBe(threshold);
});

test('flags override the timings, and nothing changes once the time has run out', () => {
  const flags = {
    allReduce: 'two-shot',
    weightPrefetchMib: 4,
    weightPrefetchStride: 64,
    dependentLaunch: 'off',
    enableDbo: false,
  };
  let seconds = 1;
  const everFaster = (): number => (seconds /= 2);
  expect(choose({ decode: everFaster, prefill: everFaster }, flags)).toEqual({
    prefetchBytes: 4 << 20,
    prefetchStride: 64,
    dependentLaunch: false,
  });
  expect(choose({ decode: () => Infinity, prefill: () => Infinity })).toEqual(DEFAULT_TUNING);
});

test('the draft policy goes by measured times', () => {
  const depthWith = (rowSeconds: number): number => {
    const pass = { layers: 1, fixed: 1, experts: 0 };
    const stepTimes = [1, 2, 4].map((rows) => ({ rows, trunk: 1 + rowSeconds * (rows - 1), draft: 0.01 }));
    const bytes = { trunk: pass, draft: pass, expertShare: 0 };
    const settings = { maxDrafts: 5, adaptive: true, maxSequences: 9, minNgram: 1, maxNgram: 1, bytes, stepTimes };
    return new DraftPolicy({ ...settings, method: 'mtp', device: 'cuda' }).depth(1, 5);
  };
  expect([0.01, 0.4, 1].map(depthWith)).toEqual([5, 2, 0]);
});

describe.skipIf(NO_CUDA)('a server', () => {
  const flags = '--device cuda --tp 2 --max-num-seqs 2 --max-model-len 64'.split(' ');

  async function logOf(env: NodeJS.ProcessEnv, ...more: string[]): Promise<string> {
    const server = await startServer([modelPath('glm5-small'), ...flags, ...more], env);
    await server.stop();
    return server.output();
  }

  test.skipIf(NO_COUNTERS)('tunes once for each setup, and again if the file is damaged', async () => {
    const XDG_CACHE_HOME = temporaryFolder();
    const env = { XDG_CACHE_HOME, NODE_OPTIONS: `--import ${new URL('../emulator/launch-only.mjs', import.meta.url)}` };
    const patient = ['--autotune-seconds', '3000'];
    const [, choice] = /tuned in [\d.]+ s(: [^"]*)/.exec(await logOf(env, ...patient)) ?? [];
    expect(await logOf(env, ...patient)).toContain(`.json${choice}`);
    const folder = join(XDG_CACHE_HOME, 'octavo/tuning');
    writeFileSync(join(folder, readdirSync(folder)[0] as string), '{"tuned":{"tuning":{}}}');
    expect(await logOf(env, ...patient)).toContain('tuned in');
    expect(await logOf(env, ...patient, '--dependent-launch', 'off')).toMatch(/tuned in .*dependent launch off/);
    expect(readdirSync(folder)).toHaveLength(2);
  });

  test.runIf(FULL)('is right after it has tuned', async () => {
    const env = { XDG_CACHE_HOME: temporaryFolder() };
    const args = [modelPath('glm5-small'), ...flags, '--dependent-launch', 'on', '--weight-prefetch-mib', '0'];
    const server = await startServer([...args, '--autotune-seconds', '86400'], env);
    try {
      expect(server.output()).toContain('tuned in');
      const results = await checkLogprobs(server.url, readReference('glm5-small'), { tokens: 30 });
      expect(results.filter(({ ok }) => !ok)).toEqual([]);
    } finally {
      await server.stop();
    }
  });
});
