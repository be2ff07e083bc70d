import { execFileSync, type SpawnSyncReturns, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import type { RankReport } from '../../src/bench/rank/measure.js';
import { packagePath } from '../../src/package-root.js';
import { EMULATOR_FOLDER } from '../../test/support/emulator/clients.js';
import { FULL, NO_CUDA } from '../../test/support/kernels.js';
import { type Report, resultOf, tally } from './report.js';

describe.skipIf(NO_CUDA || !FULL || process.arch !== 'x64')('the GPU kit', () => {
  let folder = '';
  const inFolder = (path: string): string => join(folder, path);

  const pack = (...args: string[]): SpawnSyncReturns<string> =>
    spawnSync(process.execPath, ['--import', 'tsx', packagePath('bench/gpu-kit/pack.ts'), '--quick', ...args], {
      encoding: 'utf8',
    });

  /** With an empty folder for a PATH, and the virtual GPU for a driver. */
  function runKit(args: string, settings: NodeJS.ProcessEnv = {}): SpawnSyncReturns<string> & { report: Report } {
    const env = { PATH: inFolder('nothing'), LD_LIBRARY_PATH: EMULATOR_FOLDER, OCTAVO_EMULATOR_SMS: '4', ...settings };
    const flags = ['--small', '--minutes', '60', ...args.split(' ').filter(Boolean)];
    const ended = spawnSync('octavo-gpu-kit/run', flags, { cwd: folder, env, encoding: 'utf8' });
    return { ...ended, report: JSON.parse(readFileSync(inFolder('gpu-report.json'), 'utf8')) };
  }

  const tallies = ({ parts }: Report): Record<string, string> =>
    Object.fromEntries(Object.entries(parts).map(([name, jobs]) => [name, tally(jobs)]));

  beforeAll(() => {
    folder = mkdtempSync(join(tmpdir(), 'octavo-test-'));
    const { status, stderr } = pack('--out', inFolder('kit.tar.xz'));
    expect(status, stderr).toBe(0);
    execFileSync('tar', ['-xf', 'kit.tar.xz'], { cwd: folder });
  });

  afterAll(() => rmSync(folder, { recursive: true }));

  test('runs every part with no Node on the PATH, and says that its figures are no timings', () => {
    const { status, stdout, stderr, report } = runKit('');
    expect(status, stdout + stderr).toBe(0);
    expect(tallies(report)).toEqual({
      host: '1 passed',
      twins: '3 passed',
      conformance: '3 passed',
      race: '1 passed',
      links: '2 passed',
      constants: '1 passed',
      routes: '5 passed',
      'full-twins': '1 skipped',
      kernels: '1 passed',
      pytorch: '1 skipped',
      'rank-share': '1 passed',
      sanitizer: '1 skipped',
    });
    expect(report).toMatchObject({ finished: true, warning: expect.stringContaining('not timings') });
    expect(new Set(Object.values(report.parts.twins?.[0]?.results ?? {}))).toEqual(new Set(['pass']));
    expect(resultOf(report, 'links', 'route')).toMatch(/^all-reduce through peer memory/);
    expect(resultOf(report, 'routes', 'times')).toMatchObject({ microseconds: { 2: expect.any(Number) } });
    expect(stdout).toMatch(/L2 latency, cycles.*one L2 prefetch brings.*dependent launch.*Round trip to GPU 7/s);
    expect(resultOf<RankReport>(report, 'rank-share', 'rank')).toMatchObject({ emulated: true, steps: [{}, {}] });
  });

  test('reports a failing test, and a lost GPU, and goes on', () => {
    const failing = "import { expect, test } from 'vitest'; test('sum', () => expect([1]).toEqual([2]));";
    writeFileSync(inFolder('octavo-gpu-kit/test/emulator/fragments.test.ts'), failing);
    const { status, report } = runKit('--only twins rank-share', { OCTAVO_EMULATOR_FAULTS: 'device-lost:1' });
    expect([status, tallies(report)]).toEqual([1, { host: '1 passed', twins: '3 failed', 'rank-share': '1 failed' }]);
    expect(resultOf(report, 'twins', '1. sum')).toMatch('to deeply equal [ 2 ]');
  });

  test('leaves a valid report when it is killed', async () => {
    const env = { PATH: inFolder('nothing'), LD_LIBRARY_PATH: EMULATOR_FOLDER };
    const kit = spawn('octavo-gpu-kit/run', ['--small', '--minutes', '60', '--out', 'cut.json'], { cwd: folder, env });
    await once(kit.stdout, 'data');
    kit.kill('SIGKILL');
    await once(kit, 'exit');
    const report = JSON.parse(readFileSync(inFolder('cut.json'), 'utf8')) as Report;
    expect(report.finished).toBe(false);
    expect(tallies(report)).toMatchObject({ host: '1 passed', 'rank-share': 'not reached' });
  });

  test('is refused when it is too large', () => {
    const { status, stderr } = pack('--out', inFolder('large.tar.xz'), '--most-mib', '1');
    expect([status, stderr]).toEqual([1, expect.stringContaining('must be under 1 MiB')]);
    expect(existsSync(inFolder('large.tar.xz'))).toBe(false);
  });
});
