// What the kit does, in order. The weights are the seconds that each part has when all the others use theirs.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import type { GpuInfo } from '../../src/addon/types.js';
import type { RankReport } from '../../src/bench/rank/measure.js';
import { packagePath } from '../../src/package-root.js';
import { type Report, resultOf } from './report.js';
import type { Job, Part } from './schedule.js';

const FRAGMENTS = 'test/emulator/fragments.test.js';
const SANITIZERS = ['memcheck', 'racecheck', 'synccheck', 'initcheck'];
const SHARDED_MODELS = ['glm5-small', 'glm5-tp8', 'glm5-overflow', 'glm5-sparse'];
const RANKS = 8;

const gpusOf = (report: Report): GpuInfo[] => resultOf(report, 'host', 'gpus') ?? [];
export const onEmulator = (report: Report): boolean => resultOf(report, 'host', 'emulated') === true;

function job(name: string, ...args: string[]): Job {
  const env = { OCTAVO_TEST_GPU: 'real', OCTAVO_TEST_FULL: '' };
  return { name, command: [process.execPath, packagePath('bench/gpu-kit/job.js'), ...args], env };
}

const testJob = (file: string): Job => job(file.replace(/^test\/|\.test\.js$/g, ''), 'tests', packagePath(file));

/** The files that run something on CUDA, and need no counts from the virtual GPU. */
function kernelTests(): string[] {
  const files = readdirSync(packagePath('test/kernels'), { recursive: true, encoding: 'utf8' });
  return files
    .map((file) => `test/kernels/${file}`)
    .filter((file) => {
      const source = file.endsWith('.test.js') ? readFileSync(packagePath(file), 'utf8') : '';
      return /NO_CUDA|BACKENDS/.test(source) && !source.includes('emulator/counters.js');
    })
    .sort((a, b) => Number(a.includes('collectives')) - Number(b.includes('collectives')) || a.localeCompare(b));
}

function twinJobs({ size }: Report): Job[] {
  const quick = kernelTests().map(testJob);
  if (size === 'small') return [testJob(FRAGMENTS), ...quick.filter(({ name }) => /begin-step|store-keys/.test(name))];
  const full = quick.map((each) => ({
    ...each,
    name: `${each.name}, full`,
    env: { ...each.env, OCTAVO_TEST_FULL: '1' },
  }));
  return [testJob(FRAGMENTS), ...quick, ...full];
}

function conformanceJob(model: string, gpus: readonly number[], ...tokens: string[]): Job {
  return job(`${model} --tp ${gpus.length} --devices ${gpus}`, 'conformance', model, String(gpus), ...tokens);
}

function conformanceJobs({ size }: Report): Job[] {
  const shared = Array.from({ length: RANKS }, () => 0);
  const demo = job('demo', 'demo');
  if (size === 'small') return [demo, ...[[0], shared].map((gpus) => conformanceJob('glm5-small', gpus, '16'))];
  const others = readdirSync(packagePath('test/conformance/expected'))
    .map((file) => file.replace('.json', ''))
    .filter((model) => !SHARDED_MODELS.includes(model));
  return [
    demo,
    ...SHARDED_MODELS.flatMap((model) => [conformanceJob(model, [0]), conformanceJob(model, shared)]),
    ...others.map((model) => conformanceJob(model, [0])),
  ];
}

function linkJobs(report: Report): Job[] | string {
  const gpus = [...gpusOf(report).keys()].slice(0, RANKS);
  if (gpus.length < 2) return 'it needs two GPUs';
  return report.size === 'small' ? 'it has no small size' : [conformanceJob('glm5-tp8', gpus)];
}

function torchJobs(report: Report): Job[] | string {
  const kernels = resultOf<RankReport>(report, 'kernels', 'rank')?.kernels ?? [];
  if (onEmulator(report)) return 'PyTorch cannot run on the virtual GPU';
  if (kernels.length === 0) return 'no kernel was timed, so there are no shapes';
  const shapes = new Set(kernels.flatMap(({ plainWork }) => plainWork.map((work) => JSON.stringify(work))));
  const command = ['python3', packagePath('bench/gpu-kit/torch_peer.py'), ...shapes] as const;
  return [{ name: 'float16', command, optional: true }];
}

function sanitizerJobs(report: Report): Job[] | string {
  if (onEmulator(report)) return 'compute-sanitizer cannot run on the virtual GPU';
  const folders = (process.env.PATH ?? '').split(':');
  if (!folders.some((folder) => existsSync(`${folder}/compute-sanitizer`))) return 'compute-sanitizer is not installed';
  // A kernel is looked for in each module in turn, and those misses are not faults.
  const flags = [
    '--error-exitcode',
    '99',
    '--target-processes',
    'all',
    '--report-api-errors',
    'no',
    '--print-limit',
    '5',
  ];
  return SANITIZERS.flatMap((tool) =>
    kernelTests()
      .map(testJob)
      .map(({ name, command, env }) => ({
        name: `${tool} ${name}`,
        command: ['compute-sanitizer', '--tool', tool, ...flags, ...command] as const,
        env,
      })),
  );
}

const slotsOf = (cores: number, most: number): number =>
  Math.max(1, Math.min(most, Math.floor(availableParallelism() / cores)));

/** The sanitizer is last, since it could use any amount of time. */
export const PARTS: readonly Part[] = [
  { name: 'host', weight: 25, jobs: () => [job('host', 'host')] },
  { name: 'twins', weight: 70, slots: slotsOf(2, 8), jobs: twinJobs },
  { name: 'conformance', weight: 90, slots: slotsOf(4, 4), jobs: conformanceJobs },
  { name: 'links', weight: 25, jobs: linkJobs },
  { name: 'kernels', weight: 50, jobs: ({ size }) => [job('operations', 'kernels', size)] },
  { name: 'pytorch', weight: 50, jobs: torchJobs },
  { name: 'rank-share', weight: 80, jobs: ({ size }) => [job('steps', 'steps', size)] },
  { name: 'sanitizer', weight: 70, slots: slotsOf(2, 8), jobs: sanitizerJobs },
];
