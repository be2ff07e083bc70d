// What the kit does, in order. The weights are the seconds that each part has when all the others use theirs.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import type { GpuInfo } from '../../src/addon/types.js';
import type { RankReport } from '../../src/bench/rank/measure.js';
import { packagePath } from '../../src/package-root.js';
import { plainWorkIn } from './plain-work.js';
import { type Report, resultOf } from './report.js';
import type { Job, Part } from './schedule.js';

const FRAGMENTS = 'test/emulator/fragments.test.ts';
const RACE = 'test/kernels/collectives/one-context.test.ts';
/** The addon zeroes all that it allocates, so initcheck could find nothing. */
const SANITIZERS = ['racecheck', 'memcheck', 'synccheck'];
const SHARDED_MODELS = ['glm5-small', 'glm5-tp8', 'glm5-overflow', 'glm5-sparse'];
const RANKS = 8;
const ROUTE_ROWS = [1, 2, 4, 8, 16, 32, 64, 256, 1024, 4096];
/** A one-shot all-reduce of more takes several launches, and is never chosen. */
const MAX_ONE_SHOT_ROWS = 64;

/** Steps of an odd size, each run in two halves. */
const OVERLAP = ['--dbo-prefill-token-threshold', '16', '--max-num-batched-tokens', '75'];
const DRAFTS = ['--speculative-config.num_speculative_tokens', '3'];

const gpusOf = (report: Report): GpuInfo[] => resultOf(report, 'host', 'gpus') ?? [];
export const onEmulator = (report: Report): boolean => resultOf(report, 'host', 'emulated') === true;

function job(name: string, ...args: string[]): Job {
  const env = { OCTAVO_TEST_GPU: 'real', OCTAVO_TEST_FULL: '', NO_COLOR: '1' };
  return { name, command: [process.execPath, '--import', 'tsx', 'bench/gpu-kit/job.ts', ...args], env };
}

const testJob = (file: string): Job => job(file.replace(/^test\/|\.test\.ts$/g, ''), 'tests', file);

const withEnv = (each: Job, env: NodeJS.ProcessEnv): Job => ({ ...each, env: { ...each.env, ...env } });

const inFull = (each: Job): Job => withEnv({ ...each, name: `${each.name}, full` }, { OCTAVO_TEST_FULL: '1' });

/** The files that run something on CUDA, and need no counts from the virtual GPU. */
function kernelTests(): string[] {
  const files = readdirSync(packagePath('test/kernels'), { recursive: true, encoding: 'utf8' });
  return files
    .map((file) => `test/kernels/${file}`)
    .filter((file) => {
      const source = file.endsWith('.test.ts') && file !== RACE ? readFileSync(packagePath(file), 'utf8') : '';
      return /NO_CUDA|BACKENDS/.test(source) && !source.includes('emulator/counters.js');
    })
    .sort((a, b) => Number(a.includes('collectives')) - Number(b.includes('collectives')) || a.localeCompare(b));
}

function kernelTestJobs({ size }: Report): Job[] {
  const quick = kernelTests().map(testJob);
  if (size === 'small')
    return [testJob(FRAGMENTS), ...quick.filter(({ name }) => /begin-step|mla-store-kv/.test(name))];
  return [testJob(FRAGMENTS), ...quick];
}

const atFullSize =
  (jobs: Part['jobs']): Part['jobs'] =>
  (report) =>
    report.size === 'small' ? 'it has no small size' : jobs(report);

/** Its name is the flags that set it apart. */
function conformanceJob({ size }: Report, model: string, gpus: readonly number[], ...flags: string[]): Job {
  const args = ['--tp', String(gpus.length), '--devices', String(gpus), ...flags];
  return job([model, ...args].join(' '), 'conformance', model, size === 'small' ? '16' : '', ...args);
}

function conformanceJobs(report: Report): Job[] {
  const shared = Array.from({ length: RANKS }, () => 0);
  const demo = job('demo', 'demo');
  if (report.size === 'small')
    return [demo, ...[[0], shared].map((gpus) => conformanceJob(report, 'glm5-small', gpus))];
  const others = readdirSync(packagePath('test/conformance/expected'))
    .map((file) => file.replace('.json', ''))
    .filter((model) => !SHARDED_MODELS.includes(model));
  return [
    demo,
    ...SHARDED_MODELS.flatMap((model) => [[0], shared].map((gpus) => conformanceJob(report, model, gpus))),
    conformanceJob(report, 'glm5-sparse', [0], '--kv-cache-dtype', 'fp8', ...DRAFTS),
    ...others.map((model) => conformanceJob(report, model, [0])),
  ];
}

/** Jobs with a GPU for each rank, and NCCL if the host has it. */
function onSeveralGpus(jobs: (report: Report, gpus: number[], hasNccl: boolean) => Job[]): Part['jobs'] {
  return (report) => {
    const gpus = [...gpusOf(report).keys()].slice(0, report.size === 'small' ? 2 : RANKS);
    if (gpus.length < 2) return 'it needs two GPUs';
    const nccl = resultOf<string | null>(report, 'host', 'nccl');
    return jobs(report, gpus, Boolean(nccl)).map((each) => withEnv(each, { OCTAVO_NCCL: nccl ?? 'off' }));
  };
}

const linkJobs = onSeveralGpus((report, gpus, hasNccl) => [
  conformanceJob(report, 'glm5-tp8', gpus),
  conformanceJob(report, 'glm5-sparse', gpus, ...OVERLAP, ...DRAFTS),
  ...(hasNccl ? [conformanceJob(report, 'glm5-sparse', gpus, ...OVERLAP, '--all-reduce', 'nccl')] : []),
]);

const routeJobs = onSeveralGpus(({ size }, gpus, hasNccl) =>
  ['auto', 'push', 'two-shot', 'two-level', 'host', ...(hasNccl ? ['nccl'] : [])].map((route) => {
    const most = size === 'small' ? 2 : route === 'push' ? MAX_ONE_SHOT_ROWS : Number.POSITIVE_INFINITY;
    return job(route, 'route', route, String(gpus.length), String(ROUTE_ROWS.filter((rows) => rows <= most)));
  }),
);

function constantJobs({ size }: Report): Job[] {
  const [program, image] = ['measure-constants', 'constants.fatbin'].map((file) =>
    packagePath(`.build/emulator/${file}`),
  );
  return [{ name: 'constants', command: [program as string, image as string, size] }];
}

function torchJobs(report: Report): Job[] | string {
  const kernels = resultOf<RankReport>(report, 'kernels', 'rank')?.kernels ?? [];
  if (onEmulator(report)) return 'PyTorch cannot run on the virtual GPU';
  if (kernels.length === 0) return 'no kernel was timed, so there are no shapes';
  const shapes = new Set(kernels.flatMap(plainWorkIn).map((work) => JSON.stringify(work)));
  const command = ['python3', packagePath('bench/gpu-kit/torch_peer.py'), ...shapes] as const;
  return [{ name: 'float16', command, optional: true }];
}

function sanitizerJobs(report: Report): Job[] | string {
  if (onEmulator(report)) return 'compute-sanitizer cannot run on the virtual GPU';
  const folders = (process.env.PATH ?? '').split(':');
  if (!folders.some((folder) => existsSync(`${folder}/compute-sanitizer`))) return 'compute-sanitizer is not installed';
  const flags = [
    ...['--error-exitcode', '99', '--target-processes', 'all', '--print-limit', '5'],
    // A kernel is looked for in each module in turn, and those misses are not faults.
    ...['--report-api-errors', 'no'],
    // A file whose tests are all skipped here never loads the driver.
    ...['--require-cuda-init', 'no'],
  ];
  // File by file, so that every tool has its turn however little time there is.
  return kernelTests()
    .map(testJob)
    .flatMap(({ name, command, env }) =>
      SANITIZERS.map((tool) => ({
        name: `${tool} ${name}`,
        command: ['compute-sanitizer', '--tool', tool, ...flags, ...command] as const,
        env,
      })),
    );
}

/** Correctness comes first, then one rank's step, and last what could use any amount of time. */
export function partsFor(cores: number): Part[] {
  const slotsOf = (each: number, most: number): number => Math.max(1, Math.min(most, Math.floor(cores / each)));
  return [
    { name: 'host', weight: 10, jobs: () => [job('host', 'host')] },
    { name: 'twins', weight: 55, slots: slotsOf(2, 8), jobs: kernelTestJobs },
    { name: 'conformance', weight: 85, slots: slotsOf(4, 4), jobs: conformanceJobs },
    { name: 'race', weight: 30, jobs: ({ size }) => [size === 'small' ? testJob(RACE) : inFull(testJob(RACE))] },
    { name: 'links', weight: 45, slots: slotsOf(8, 3), jobs: linkJobs },
    { name: 'rank-share', weight: 60, jobs: ({ size }) => [job('steps', 'steps', size)] },
    { name: 'constants', weight: 10, jobs: constantJobs },
    { name: 'routes', weight: 45, jobs: routeJobs },
    { name: 'kernels', weight: 35, jobs: ({ size }) => [job('operations', 'kernels', size)] },
    { name: 'pytorch', weight: 30, jobs: torchJobs },
    { name: 'sanitizer', weight: 40, slots: slotsOf(2, 8), isOpenEnded: true, jobs: sanitizerJobs },
    {
      name: 'full-twins',
      weight: 25,
      slots: slotsOf(2, 8),
      isOpenEnded: true,
      jobs: atFullSize(() => kernelTests().map(testJob).map(inFull)),
    },
  ];
}
