import { expect, test } from 'vitest';
import type { Diagnosis } from '../../src/doctor/findings.js';
import { ALL_MODELS } from '../conformance/runs.js';
import { modelPath } from '../support/conformance/synth-model.js';
import { FULL, NO_CUDA } from '../support/kernels.js';
import { diagnose, smallModel } from './small-models.js';

function expectHealthy({ fault, stages }: Diagnosis): void {
  expect(fault).toBeUndefined();
  // Random weights predict nothing.
  expect(stages.map(({ status }) => status)).toEqual(['ok', 'ok', 'ok', 'ok', 'warning']);
}

test('no fault at three ranks on the CPU, dense and sparse', async () => {
  const diagnosis = await diagnose(smallModel(), ['--device', 'cpu', '--tp', '3']);
  expectHealthy(diagnosis);
  const steps = diagnosis.stages[3]?.facts.map((fact) => fact.split(':')[0]);
  expect(steps?.slice(0, 4)).toEqual(['prefill', 'decode', 'sparse prefill', 'sparse decode']);
});

test('no fault in an older file, with ranks that have no head, in short steps and a short context', async () => {
  const flags = [
    '--device',
    'cpu',
    '--tp',
    '3',
    '--dtype',
    'float16',
    '--max-num-batched-tokens',
    '7',
    '--max-model-len',
    '20',
  ];
  expectHealthy(await diagnose(smallModel('deepseek2-lite'), flags));
});

test('no fault under grouped-query attention, with ranks that share a key head', async () => {
  expectHealthy(await diagnose(modelPath('glm45'), ['--device', 'cpu', '--tp', '3', '--max-model-len', '64']));
});

test('no fault with recurrent state and pooled keys, in a sharded cache', async () => {
  const diagnosis = await diagnose(smallModel('glm5-next-tp8'), ['--device', 'cpu', '--tp', '6', '-dcp', '2']);
  expectHealthy(diagnosis);
  expect(diagnosis.stages[3]?.facts).toContainEqual(expect.stringMatching(/^sparse rejected draft: 2 rows/));
});

test.skipIf(NO_CUDA)('no fault on CUDA', async () => {
  expectHealthy(await diagnose(smallModel(), ['--device', 'cuda', '--tp', '2']));
});

test.runIf(FULL && !NO_CUDA)('no fault with experts in host memory', async () => {
  expectHealthy(await diagnose(smallModel(), ['--device', 'cuda', '--tp', '2', '--cpu-moe']));
});

test.each(NO_CUDA || !FULL ? ['cpu'] : ['cpu', 'cuda'])('no fault with an FP8 cache on %s', async (device) => {
  expectHealthy(await diagnose(smallModel(), ['--device', device, '--kv-cache-dtype', 'fp8']));
});

test.each(NO_CUDA || !FULL ? ['cpu'] : ['cpu', 'cuda'])('no fault with a sharded cache on %s', async (device) => {
  expectHealthy(await diagnose(smallModel(), ['--device', device, '--tp', '4', '-dcp', '2', '--block-size', '16']));
});

for (const [index, model] of FULL ? ALL_MODELS.entries() : []) {
  // Passing a top-k of 2,048 is slow, so one model does it for all.
  const length = model === 'glm5-long' ? '4096' : '256';
  const flags = ['--tp', model === 'glm5-tp8' ? '8' : String(1 + (index % 3)), '--max-model-len', length];
  test(`no fault in ${model} on the CPU`, async () => {
    expectHealthy(
      await diagnose(modelPath(model), ['--device', 'cpu', '--dtype', index % 2 ? 'int8' : 'float16', ...flags]),
    );
  });
  test.skipIf(NO_CUDA)(`no fault in ${model} on CUDA`, async () => {
    expectHealthy(await diagnose(modelPath(model), ['--device', 'cuda', ...flags], { OCTAVO_EMULATOR_CHECKS: 'none' }));
  });
}
