// One job of the kit, in a process of its own. Usage: job.ts KIND [ARGUMENT...]
import { spawnSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { availableParallelism, cpus, release, totalmem } from 'node:os';
import { loadAddon } from '../../src/addon/load.js';
import type { AllReduceChoice } from '../../src/addon/types.js';
import type { ModelSize } from '../../src/bench/rank/glm5.js';
import { isEmulated, measureRank } from '../../src/bench/rank/measure.js';
import { kernelSettings, type RankWorkload, stepSettings } from '../../src/bench/rank/settings.js';
import { packagePath } from '../../src/package-root.js';
import { checkLogprobs, readReference } from '../../test/support/conformance/check-logprobs.js';
import { runForced } from '../../test/support/conformance/forced-run.js';
import { modelPath } from '../../test/support/conformance/synth-model.js';
import { runRanks } from '../../test/support/ranks.js';
import { type RunningServer, startServer } from '../../test/support/server.js';
import { withPlainWork } from './plain-work.js';
import { emit, REHEARSING, SKIPPED } from './report.js';
import type { RouteJob, RouteTimes } from './routes.js';

/** The system's, or else the one that came with PyTorch. */
function findNccl(): string | undefined {
  const setting = process.env.OCTAVO_NCCL;
  if (setting) return setting === 'off' ? undefined : setting;
  const outputOf = (program: string, ...args: string[]): string =>
    spawnSync(program, args, { encoding: 'utf8', timeout: 3000 }).stdout?.trim() ?? '';
  const [listed] = /\/\S*libnccl\.so\.2$/m.exec(outputOf('/sbin/ldconfig', '-p')) ?? [];
  const bundled = (): string =>
    `${outputOf('python3', '-c', 'import nvidia.nccl as n; print(list(n.__path__)[0])')}/lib/libnccl.so.2`;
  return [listed ?? bundled()].find(existsSync);
}

function host(): boolean {
  emit('machine', { cpu: cpus()[0]?.model, cores: availableParallelism(), memory: totalmem(), linux: release() });
  const gpus = loadAddon().listGpus();
  emit('gpus', gpus);
  emit(
    'emulated',
    gpus.some(({ name }) => isEmulated(name)),
  );
  const query = '--query-gpu=name,driver_version,memory.used,power.limit,clocks.max.sm,clocks.max.memory';
  emit('nvidia-smi', spawnSync('nvidia-smi', [query, '--format=csv'], { encoding: 'utf8', timeout: 5000 }).stdout);
  emit('nccl', findNccl() ?? null);
  if (gpus.length > 1)
    emit('topology', spawnSync('nvidia-smi', ['topo', '-m'], { encoding: 'utf8', timeout: 5000 }).stdout);
  return gpus.length > 0;
}

/** Other jobs use the GPU too, so the cache must not take what is free. */
const SERVING = '--device cuda --dtype float16 --num-gpu-blocks-override 512 --max-num-batched-tokens 2048'.split(' ');

function keepLog(server: RunningServer): void {
  console.log(server.output());
  const [route] = /all-reduce through [^"\n]*/.exec(server.output()) ?? [];
  if (route) emit('route', route);
}

async function serving(args: readonly string[], check: (url: string) => Promise<boolean>): Promise<boolean> {
  const server = await startServer([...SERVING, ...args]);
  try {
    return await check(server.url);
  } finally {
    keepLog(server);
    await server.stop();
  }
}

async function conformance(model: string, tokens: string, ...flags: string[]): Promise<boolean> {
  const options = { tokens: Number(tokens) || undefined, coarse: flags.includes('fp8') };
  // Choices cannot be forced where no kernel runs.
  if (REHEARSING)
    return serving([modelPath(model), ...flags], (url) =>
      checkLogprobs(url, readReference(model), options).then(Boolean),
    );
  const verdicts = await runForced(model, [...SERVING, ...flags], { ...options, inspect: keepLog });
  emit(
    'checks',
    verdicts.map(({ text }) => text),
  );
  return verdicts.every(({ ok }) => ok);
}

function demo(): Promise<boolean> {
  const { completions } = JSON.parse(readFileSync(packagePath('demo/answers.json'), 'utf8')) as {
    completions: [{ prompt: string; max_tokens: number; text: string }];
  };
  const [{ prompt, max_tokens, text }] = completions;
  return serving([], async (url) => {
    const body = JSON.stringify({ prompt, max_tokens, temperature: 0 });
    const headers = { 'content-type': 'application/json' };
    const reply = await (await fetch(`${url}/v1/completions`, { method: 'POST', headers, body })).json();
    const answer = (reply as { choices?: { text: string }[] }).choices?.[0]?.text;
    emit(prompt, answer ?? reply);
    return REHEARSING ? answer !== undefined : answer === text;
  });
}

async function route(allReduce: string, ranks: string, rows: string): Promise<boolean> {
  const job: RouteJob = {
    allReduce: allReduce as AllReduceChoice,
    ncclLibrary: findNccl(),
    rows: rows.split(',').map(Number),
  };
  const [times] = await runRanks<RouteTimes>(Number(ranks), new URL('./routes.ts', import.meta.url), 'timeRoute', job);
  emit('times', times);
  return true;
}

/** With no time limits of its own: the kit stops a job whose time is up. */
async function tests(file: string): Promise<boolean> {
  const { startVitest } = await import('vitest/node');
  const vitest = await startVitest('test', [], {
    config: false,
    watch: false,
    cache: false,
    include: [file],
    setupFiles: ['bench/gpu-kit/test-setup.ts'],
    server: { deps: { external: [/\/dist\//] } },
    testTimeout: 0,
    hookTimeout: 0,
  });
  const cases = vitest.state.getTestModules().flatMap(({ children }) => [...children.allTests()]);
  if (cases.every((each) => each.result().state === 'skipped')) emit(SKIPPED, 'none of its tests applies here');
  return !process.exitCode;
}

function time(workload: RankWorkload): boolean {
  const device = { kind: 'cuda', ordinal: 0, graphs: true } as const;
  measureRank({ ...workload, device, annotate: withPlainWork }, (report) => emit('rank', report));
  return true;
}

const KINDS: Readonly<Record<string, (...args: string[]) => boolean | Promise<boolean>>> = {
  host,
  demo,
  conformance,
  route,
  tests,
  kernels: (size) => time(kernelSettings(size as ModelSize)),
  steps: (size) => time(stepSettings(size as ModelSize)),
};

const [kind = '', ...args] = process.argv.slice(2);
loadAddon().dieWithParent();
process.exitCode = (await KINDS[kind]?.(...args)) ? 0 : 1;
