// One job of the kit, in a process of its own. Usage: job.js KIND [ARGUMENT...]
import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { availableParallelism, cpus, release, totalmem } from 'node:os';
import { loadAddon } from '../../src/addon/load.js';
import type { ModelSize } from '../../src/bench/rank/glm5.js';
import { isEmulated, measureRank } from '../../src/bench/rank/measure.js';
import { kernelSettings, type RankWorkload, stepSettings } from '../../src/bench/rank/settings.js';
import { packagePath } from '../../src/package-root.js';
import { checkLogprobs, readReference } from '../../test/conformance/check-logprobs.js';
import { modelPath } from '../../test/conformance/synth-model.js';
import { startServer } from '../../test/support/server.js';
import { emit } from './report.js';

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
  return gpus.length > 0;
}

async function serving(args: readonly string[], check: (url: string) => Promise<boolean>): Promise<boolean> {
  // Other jobs use the GPU too, so the cache must not take what is free.
  const small = ['--num-gpu-blocks-override', '512', '--max-num-batched-tokens', '2048'];
  const server = await startServer([...args, '--device', 'cuda', '--dtype', 'float16', ...small]);
  try {
    return await check(server.url);
  } finally {
    console.log(server.output());
    await server.stop();
  }
}

function conformance(model: string, gpus: string, tokens?: string): Promise<boolean> {
  return serving([modelPath(model), '--tp', String(gpus.split(',').length), '--devices', gpus], async (url) => {
    const results = await checkLogprobs(url, readReference(model), { tokens: tokens ? Number(tokens) : undefined });
    for (const { check, ...figures } of results) emit(check, figures);
    return results.every(({ ok }) => ok);
  });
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
    return answer === text;
  });
}

function time(workload: RankWorkload): boolean {
  measureRank({ ...workload, device: { kind: 'cuda', ordinal: 0, graphs: true } }, (report) => emit('rank', report));
  return true;
}

const KINDS: Readonly<Record<string, (...args: string[]) => boolean | Promise<boolean>>> = {
  host,
  demo,
  conformance,
  tests: async (file) => (await import('./vitest-stand-in.js')).runTestFile(file),
  kernels: (size) => time(kernelSettings(size as ModelSize)),
  steps: (size) => time(stepSettings(size as ModelSize)),
};

const [kind = '', ...args] = process.argv.slice(2);
loadAddon().dieWithParent();
process.exitCode = (await KINDS[kind]?.(...args)) ? 0 : 1;
