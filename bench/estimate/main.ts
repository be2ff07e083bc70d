// Estimates steps on RTX PRO 6000 cards with the emulator's timing model: GLM-5's on eight, and GLM-5.3-Flash's on four.
// Nothing here is a measurement.
// Usage: npm run bench:estimate -- [--cases PATTERN] [--streams 1,2,9] [--model GLM-5] [--fabric two-switch] [--dcp 4]
// [--route two-level] [--tp 4] [--misses 0,1,5] [--json]
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { fixed, type Line } from '../../src/bench/table.js';
import { EMULATOR_FOLDER } from '../../test/support/emulator/clients.js';
import { printTable } from '../../test/support/print-table.js';
import { runRanks } from '../../test/support/ranks.js';
import { CASES, type Case, isPrefill, streams } from './cases.js';
import { FABRICS, type Fabric } from './fabric.js';
import { type Work, workOf } from './launches.js';
import {
  type Family,
  familiesOf,
  type Layer,
  MODELS,
  type ModelName,
  partsOf,
  repeatsOf,
  writeHeaders,
} from './model.js';
import type { Candidate, Job, StepRecords } from './rank.js';
import { durationOf } from './timeline.js';

const { values: flags } = parseArgs({
  options: {
    cases: { type: 'string', default: '' },
    streams: { type: 'string' },
    model: { type: 'string' },
    fabric: { type: 'string', default: 'two-switch' },
    route: { type: 'string' },
    dcp: { type: 'string', default: '1' },
    tp: { type: 'string' },
    misses: { type: 'string' },
    json: { type: 'boolean' },
  },
});

const ROUTES: Readonly<Record<string, Candidate>> = {
  push: { allReduce: 'push' },
  'two-shot': { allReduce: 'two-shot' },
  'two-level': { allReduce: 'two-level' },
  ring: { allReduce: 'two-level', prefillRoute: 'ring' },
  'ring-pull': { allReduce: 'two-level', prefillRoute: 'ring', pull: true },
  'two-shot-pull': { allReduce: 'two-shot', pull: true },
  'two-level-pull': { allReduce: 'two-level', pull: true },
};

function chosen<T extends string>(flag: string, wanted: string | undefined, all: readonly T[]): T[] {
  const found = all.filter((name) => name === (wanted ?? name));
  if (found.length === 0) throw new Error(`--${flag} takes one of ${all.join(', ')}`);
  return found;
}

const [fabric] = chosen('fabric', flags.fabric, FABRICS) as [Fabric];
const families = familiesOf(chosen('model', flags.model ?? (flags.json ? 'GLM-5' : undefined), MODELS)).map(
  (family) => ({
    ...family,
    ranks: Number(chosen('tp', flags.tp ?? String(family.ranks), ['1', '2', '4', '8'])[0]),
  }),
);
const routes = chosen('route', flags.route, Object.keys(ROUTES));
const dcp = Number(chosen('dcp', flags.dcp, ['1', '2', '4', '8'])[0]);
const layersOf = (family: Family, step: Case): readonly Layer[] =>
  isPrefill(step) ? family.prefillLayers : family.decodeLayers;
const counts = flags.streams?.split(',').map(Number);
if (counts?.some((count) => !Number.isInteger(count) || count < 1 || count > 256))
  throw new Error('--streams takes counts from 1 to 256, with commas between them');
const cases = counts?.map((count) => streams(count)) ?? CASES.filter(({ name }) => new RegExp(flags.cases).test(name));
if (cases.length === 0) throw new Error(`no case matches ${flags.cases}: there are ${CASES.map(({ name }) => name)}`);
const missRates = flags.misses?.split(',').map(Number);
if (missRates?.some((rate) => !(rate >= 0 && rate <= 100)) || (missRates && cases.some(isPrefill)))
  throw new Error('--misses takes percentages with commas between them, and --cases that decode');

const BASELINE = JSON.parse(readFileSync(new URL('baseline.json', import.meta.url), 'utf8')) as Readonly<
  Record<string, Partial<Record<Fabric, number>>>
>;

interface Run {
  readonly family: Family;
  readonly step: Case;
  readonly candidate: Candidate;
  readonly byRank: readonly StepRecords[];
}

/** One-shot is tried only on small steps. A prefill takes minutes to emulate, so it gets the one ring that suits `--fabric`. */
function suits({ allReduce, prefillRoute, pull = false }: Candidate, step: Case): boolean {
  if (routes.length === 1) return true;
  if (isPrefill(step)) return prefillRoute !== undefined && pull === (fabric === 'slow-stores');
  if (prefillRoute) return false;
  return allReduce !== 'push' || step.sequences <= 4;
}

async function runAll(family: Family, path: string, offloads: boolean = false): Promise<Run[]> {
  const LD_LIBRARY_PATH = [EMULATOR_FOLDER, process.env.LD_LIBRARY_PATH].filter(Boolean).join(':');
  const options = {
    env: { LD_LIBRARY_PATH, OCTAVO_EMULATOR_CHECKS: 'none', OCTAVO_EMULATOR_DEADLOCK_SECONDS: '7200' },
  };
  const runs: Run[] = [];
  for (const prefill of [false, true]) {
    writeHeaders(path, family, prefill ? family.prefillLayers : family.decodeLayers);
    for (const candidate of routes.map((route) => ROUTES[route] as Candidate)) {
      const job: Job = {
        path,
        candidate,
        dcp,
        offloads,
        cases: cases.filter((step) => isPrefill(step) === prefill && suits(candidate, step)),
      };
      if (job.cases.length === 0) continue;
      const module = new URL('rank.ts', import.meta.url);
      const ranks = await runRanks<StepRecords[]>(family.ranks, module, 'runCases', job, {
        ...options,
        timeoutMs: 7_200_000,
      });
      for (const [index, step] of job.cases.entries())
        runs.push({ family, step, candidate, byRank: ranks.map((steps) => steps[index] as StepRecords) });
    }
  }
  return runs;
}

interface Estimate {
  readonly candidate: Candidate;
  readonly parts: readonly Work[][];
  readonly microseconds: number;
  readonly tokensPerSecond: number;
}

/** With the fastest candidate, which a server would find by timing them at its start. */
function estimate(runs: readonly Run[], step: Case, model: ModelName, on: Fabric): Estimate {
  const layers = layersOf((runs[0] as Run).family, step);
  const repeats = repeatsOf(model, layers);
  const all = runs
    .filter((run) => run.step === step)
    .map(({ candidate, byRank }) => {
      const records = byRank.map((rank) => rank.records);
      const parts = partsOf(workOf(records, byRank[0]?.operations ?? [], on), layers);
      const microseconds = durationOf(
        parts.flatMap((part, at) =>
          Array<Work[]>(repeats[at] as number)
            .fill(part)
            .flat(),
        ),
      );
      return { candidate, parts, microseconds, tokensPerSecond: (1e6 * step.tokens) / microseconds };
    });
  return all.reduce((best, other) => (other.microseconds < best.microseconds ? other : best));
}

function printLaunches(family: Family, step: Case, { candidate, parts }: Estimate): void {
  const lines = parts.flatMap((part, at) =>
    part
      .filter((item) => item.kind === 'launch')
      .map(
        (launch): Line => ({
          Operation: launch.operation,
          Kernel: launch.kernel,
          Blocks: launch.blocks,
          us: fixed(launch.time, 1),
          'Bound by': launch.bound,
          'DRAM MB': fixed(launch.dramBytes / 1e6, 1),
          Prefetched: fixed(launch.prefetchedBytes / 1e6, 1),
          ...Object.fromEntries(
            family.models.map((model) => [`x ${model}`, repeatsOf(model, layersOf(family, step))[at] as number]),
          ),
        }),
      ),
  );
  printTable(
    `${step.name} on ${fabric}, all-reduce ${candidate.prefillRoute ?? candidate.allReduce}${candidate.pull ? ' by pull' : ''}: estimated launches, with their gaps`,
    lines,
  );
}

function printSteps(runs: readonly Run[], model: ModelName): void {
  const lines = cases.map((step): Line => {
    const { microseconds, tokensPerSecond } = estimate(runs, step, model, fabric);
    const baseline = model === 'GLM-5' && !flags.tp ? BASELINE[step.name]?.[fabric] : undefined;
    return {
      Case: step.name,
      [`ms on ${fabric}`]: fixed(microseconds / 1000),
      ...Object.fromEntries(
        FABRICS.map((on) => [`tok/s, ${on}`, fixed(estimate(runs, step, model, on).tokensPerSecond, 1)]),
      ),
      ...(baseline && { 'Over the baseline': fixed(tokensPerSecond / baseline) }),
    };
  });
  printTable(`${model}: estimated steps`, lines);
}

/** The link bounds a miss, so each adds the same time, from a step with none to one in which every choice misses. */
function printMisses(hits: readonly Run[], misses: readonly Run[], model: ModelName): void {
  const lines = cases.map((step): Line => {
    const [least, most] = [hits, misses].map((runs) => estimate(runs, step, model, fabric).microseconds) as [
      number,
      number,
    ];
    const speedAt = (rate: number): string => fixed((1e6 * step.tokens) / (least + ((most - least) * rate) / 100), 1);
    return {
      Case: step.name,
      ...Object.fromEntries((missRates ?? []).map((rate) => [`${rate}% miss`, speedAt(rate)])),
    };
  });
  printTable(`${model} with offloaded experts: estimated tok/s on ${fabric}`, lines);
}

const folder = mkdtempSync(join(tmpdir(), 'octavo-estimate-'));
try {
  for (const family of families) {
    const [runs, first] = [await runAll(family, join(folder, 'headers.gguf')), family.models[0] as ModelName];
    if (flags.json) {
      const figures = cases.map((step) => ({
        name: step.name,
        tokensPerSecond: Number(estimate(runs, step, first, fabric).tokensPerSecond.toFixed(1)),
        baseline: first === 'GLM-5' ? BASELINE[step.name]?.[fabric] : undefined,
      }));
      console.log(JSON.stringify({ cases: figures }));
      continue;
    }
    if (missRates) {
      const offloaded = await runAll(family, join(folder, 'headers.gguf'), true);
      for (const step of cases) printLaunches(family, step, estimate(offloaded, step, first, fabric));
      for (const model of family.models) printMisses(runs, offloaded, model);
      continue;
    }
    for (const step of cases) printLaunches(family, step, estimate(runs, step, first, fabric));
    for (const model of family.models) printSteps(runs, model);
  }
} finally {
  rmSync(folder, { recursive: true });
}
