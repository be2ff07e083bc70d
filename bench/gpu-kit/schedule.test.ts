import { expect, test } from 'vitest';
import type { RankReport } from '../../src/bench/rank/measure.js';
import { isRunning } from '../../test/support/server.js';
import { withMeasurements } from './format.js';
import type { JobRecord, Report } from './report.js';
import { type Job, type Part, runParts } from './schedule.js';

const emptyReport = (): Report => ({
  build: '1',
  startedAt: '2030-01-02T03',
  size: 'full',
  finished: false,
  parts: {},
});
const shell = (name: string, script: string): Job => ({ name, command: ['/bin/sh', '-c', script] });
const part = (name: string, weight: number, jobs: Part['jobs']): Part => ({ name, weight, jobs });

async function run(parts: readonly Part[], seconds: number): Promise<{ jobs: JobRecord[]; saved: Report[] }> {
  const report = emptyReport();
  const saved: Report[] = [];
  await runParts(parts, report, seconds, {
    changed: () => saved.push(structuredClone(report)),
    ended: () => undefined,
  });
  return { jobs: Object.values(report.parts).flat(), saved };
}

test('a job that crashes, is missing or cannot be planned costs the others nothing', async () => {
  const missing = { command: ['/no/such/program'] } as const;
  const { jobs, saved } = await run(
    [
      part('first', 1, () => [
        shell('crash', `echo '@result ["half", 1]'; echo '@result ["cut'; kill -KILL $$`),
        { name: 'optional', ...missing, optional: true },
        { name: 'needed', ...missing },
        shell('declines', `echo '@result ["skipped", "why"]'`),
      ]),
      part('unplanned', 1, () => JSON.parse('')),
      part('last', 1, () => [shell('fine', 'echo noise')]),
    ],
    600,
  );
  expect(jobs.map(({ status }) => status)).toEqual(['failed', 'skipped', 'failed', 'skipped', 'failed', 'passed']);
  expect(jobs[0]).toMatchObject({ results: { half: 1 }, output: expect.stringContaining('ended with SIGKILL') });
  expect(saved[0]).toMatchObject({ finished: false, parts: { last: [] } });
  expect(saved[0]?.parts.first?.map(({ status }) => status).slice(0, 2)).toEqual(['running', 'not reached']);
});

test('a job that hangs is stopped with its children, and keeps what it had found', async () => {
  const hang = shell('hang', 'trap "" TERM; sleep 600 & echo "@result [\\"child\\", $!]"; wait');
  const fine = shell('fine', ':');
  const { jobs } = await run([part('stuck', 1, () => [hang, fine]), part('next', 149, () => [fine])], 600);
  expect(jobs.map(({ status }) => status)).toEqual(['timed out', 'passed', 'passed']);
  expect(jobs[0]?.results.child).toBeGreaterThan(1);
  await expect.poll(() => isRunning(jobs[0]?.results.child as number), { timeout: 60_000 }).toBe(false);
});

test("a job that meets its part's end, or is slow under the sanitizer, is no fault", async () => {
  const slow = shell('slow', 'sleep 600');
  const openEnded = { ...part('open', 1, () => [slow, slow]), isOpenEnded: true };
  const { jobs } = await run([part('last job', 1, () => [slow]), openEnded, part('next', 298, () => [])], 600);
  expect(jobs.map(({ status }) => status)).toEqual(['cut short', 'cut short', 'cut short']);
});

function measured(changes: Partial<RankReport> = {}): Report {
  const step = { rows: 1, sequences: 1, context: 8, leastBytes: 2e9 };
  const work = { kind: 'matmul', groups: 1, m: 1, n: 2, k: 3 } as const;
  const rank: RankReport = {
    ...{ device: 'A card', emulated: false, size: 'full', ranks: 8, layers: 78, copyBandwidth: 1e12, weightBytes: 1e9 },
    steps: [{ ...step, seconds: 0.005 }],
    kernels: [{ ...step, operation: 'output', types: 'Q6_K', instances: 1, seconds: 0.004, plainWork: [work, work] }],
    ...changes,
  };
  const job = (results: JobRecord['results']): JobRecord[] => [{ name: '', status: 'passed', results }];
  return { ...emptyReport(), parts: { kernels: job({ rank }), pytorch: job({ [JSON.stringify(work)]: 0.003 }) } };
}

test("a report replaces the page's measured part and nothing else", () => {
  const page = withMeasurements('above\n<!-- gpu-kit: begin -->stale<!-- gpu-kit: end -->\nbelow', measured());
  const cells = page.replace(/ +/g, ' ');
  expect(cells).toMatch(/^above\n<!-- gpu-kit: begin -->\n.*cut short.*<!-- gpu-kit: end -->\nbelow$/s);
  expect(cells).toContain('| Decode, 1 row, context 8 | 5.00 | 200 | 2000.0 | 2.00 | 2.50x |');
  expect(cells).toContain('| output | Q6_K | 1 | 4000.0 | 2000.0 | 50% | 6000.0 | 150% |');
  expect(withMeasurements(page, measured())).toBe(page);
  expect(page).not.toContain('stale');
});

test('only real timings reach the page', () => {
  expect(() => withMeasurements('', measured({ emulated: true }))).toThrow('not timings');
  expect(() => withMeasurements('', { ...measured(), size: 'small' })).toThrow('--small');
  expect(() => withMeasurements('', emptyReport())).toThrow('no timing');
});
