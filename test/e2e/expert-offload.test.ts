import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { GIB } from '../../src/units.js';
import { send } from '../api/harness.js';
import { openEdited } from '../model/edited-model.js';
import { checkLogprobs, readReference } from '../support/conformance/check-logprobs.js';
import { readSpec } from '../support/conformance/model-spec.js';
import { modelPath, writeModel } from '../support/conformance/synth-model.js';
import { FULL, NO_COUNTERS, NO_CUDA } from '../support/kernels.js';
import { metricOf, type RunningServer, runCli, startServer } from '../support/server.js';
import { temporaryFolder } from '../support/temporary.js';

const COMMON = '--device cuda --autotune-seconds 0 --max-restarts 0 --kv-offloading-size 0';

async function started(args: string[], env?: NodeJS.ProcessEnv): Promise<RunningServer> {
  const server = await startServer(args, env);
  onTestFinished(async () => void (await server.stop()));
  return server;
}

const serve = (model: string, flags: string): Promise<RunningServer> =>
  started([modelPath(model), ...`${COMMON} ${flags}`.trim().split(' ')]);

/** The prompts come in one request, so that every server makes the same steps of them. */
async function sample({ url }: RunningServer, model: string, length: number, tokens: number): Promise<unknown> {
  const prompt = readReference(model).sequences.map((sequence) => sequence.tokens.slice(0, length));
  const body = { prompt, max_tokens: tokens, seed: 1, logprobs: 3, prompt_logprobs: 1, ignore_eos: true };
  const { json } = await send(`${url}/v1/completions`, body);
  expect(json.usage.completion_tokens).toBe(prompt.length * tokens);
  return json.choices;
}

function expertGib(model: string): number {
  const { file, config } = openEdited(model);
  const inTrunk = (name: string): boolean => Number(name.split('.')[1]) < config.layers.length;
  const tensors = [...file.tensors.values()].filter(({ name }) => name.includes('_exps') && inTrunk(name));
  return tensors.reduce((sum, { bytes }) => sum + bytes, 0) / GIB;
}

const trafficOf = (server: RunningServer): Promise<number[]> =>
  Promise.all(['choices', 'misses', 'swaps'].map((name) => metricOf(server, `octavo_expert_${name}_total`)));

describe.skipIf(NO_CUDA)('with experts in host memory', () => {
  const runs = [
    { model: 'glm5-small', ranks: 1, length: 30, conforms: FULL },
    // Deep enough to stream, and its experts have five or six units on a rank.
    ...(FULL ? [{ model: 'deepseek2-lite', ranks: 2, length: 90, conforms: false }] : []),
    ...(FULL ? [{ model: 'glm5-next-small', ranks: 3, length: 40, conforms: false }] : []),
  ];
  test.each(runs)(
    '$model gives the same bits with all, half and none resident',
    async ({ model, ranks, length, conforms }) => {
      const half = `--cpu-offload-gb ${(expertGib(model) / 2 / ranks).toFixed(6)}`;
      const [answers, traffics]: [unknown[], number[][]] = [[], []];
      for (const flags of ['', half, '--cpu-moe']) {
        const server = await serve(model, `--tp ${ranks} --speculative-config.method none ${flags}`);
        answers.push(await sample(server, model, length, 20));
        traffics.push(await trafficOf(server));
        if (conforms)
          expect((await checkLogprobs(server.url, readReference(model), {})).filter(({ ok }) => !ok)).toEqual([]);
        await server.stop();
      }
      expect(answers.slice(1)).toEqual([answers[0], answers[0]]);
      const [none, [choices = 0, misses = 0, swaps = 0] = [], all = []] = traffics;
      expect(none).toEqual([0, 0, 0]);
      expect([swaps > 0, misses > 0, misses < choices]).toEqual([true, true, true]);
      expect(all).toEqual([choices, choices, 0]);
    },
  );

  test.skipIf(NO_COUNTERS)('a GPU that is too small serves the model with the flags that it suggests', async () => {
    const [spec, path] = [readSpec('glm5-small'), join(temporaryFolder(), 'model.gguf')];
    writeModel({ ...spec, metadata: { ...spec.metadata, expert_count: 256 } }, path);
    const args = [path, ...`${COMMON} --max-num-seqs 4 --max-model-len 64 --speculative-config.method none`.split(' ')];
    const small = { OCTAVO_EMULATOR_MEMORY_MIB: '320' };
    const { code, stderr } = await runCli(['serve', '--port', '0', ...args], small);
    const advice =
      /does not fit.*It fits with (.+?): .* of host memory, and a token's floor is/.exec(stderr)?.[1] ?? '';
    expect([code, advice], stderr).toEqual([1, expect.stringMatching(/^--cpu-offload-gb/)]);
    const [offloading, large] = [await started([...args, ...advice.split(' ')], small), await started(args)];
    expect(await sample(offloading, 'glm5-small', 6, 3)).toEqual(await sample(large, 'glm5-small', 6, 3));
  });
});
