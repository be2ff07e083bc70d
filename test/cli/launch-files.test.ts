import { readdirSync, readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { parseFlags } from '../../src/cli/flags/parse.js';
import { packagePath } from '../../src/package-root.js';
import { send } from '../api/harness.js';
import { modelPath } from '../support/conformance/synth-model.js';
import { FULL } from '../support/kernels.js';
import { startServer } from '../support/server.js';

/** Each launch file, with its ranks and a seeded model of the shape that it is for. */
const LAUNCH_FILES = [
  { file: 'deepseek-v3.2-8x-rtx-pro-6000.yaml', name: 'deepseek-v3.2', ranks: 8, model: 'deepseek32' },
  { file: 'glm-4.7-flash-1x.yaml', name: 'glm-4.7-flash', ranks: 1, model: 'glm47-flash' },
  { file: 'glm-5-8x-rtx-pro-6000.yaml', name: 'glm-5', ranks: 8, model: 'glm5-small' },
  { file: 'glm-5.2-8x-rtx-pro-6000.yaml', name: 'glm-5.2', ranks: 8, model: 'glm52-shared-index' },
  { file: 'glm-5.3-8x-rtx-pro-6000.yaml', name: 'glm-5.3', ranks: 8, model: 'glm52-implied-index' },
  { file: 'glm-5.3-flash-2x-rtx-pro-6000.yaml', name: 'glm-5.3-flash', ranks: 2, model: 'glm5-next-small' },
  { file: 'glm-5.3-flash-4x-rtx-pro-6000.yaml', name: 'glm-5.3-flash', ranks: 4, model: 'glm5-next-tp8' },
  { file: 'kimi-k2-8x-rtx-pro-6000.yaml', name: 'kimi-k2', ranks: 8, model: 'kimi-k2' },
];

test('every launch file is listed here, and all its keys have an effect', () => {
  const files = readdirSync(packagePath('configs')).filter((file) => /\.yaml$/.test(file) && !file.includes('alerts'));
  expect(files.sort()).toEqual(LAUNCH_FILES.map(({ file }) => file));
  for (const { file, ranks } of LAUNCH_FILES) {
    const parsed = parseFlags(['--config', packagePath(`configs/${file}`)]);
    expect(parsed).toMatchObject({
      notices: [],
      flags: { tensorParallelSize: ranks, dtype: 'float16', device: 'cuda' },
    });
  }
});

test.each(['compose.yaml', 'kubernetes.yaml', 'octavo.service'])('%s never falls back to the CPU', (file) => {
  expect(readFileSync(packagePath(`configs/deploy/${file}`), 'utf8')).toMatch(/--device[ =]cuda/);
});

test.each(LAUNCH_FILES.filter(({ ranks }) => FULL || ranks === 1))('$file serves', async ({ file, name, model }) => {
  const server = await startServer([modelPath(model), '--config', packagePath(`configs/${file}`), '--device', 'cpu']);
  try {
    const { json } = await send(`${server.url}/v1/completions`, {
      model: name,
      prompt: 'ab',
      max_tokens: 2,
      ignore_eos: true,
    });
    expect(json).toMatchObject({ model: name, usage: { completion_tokens: 2 } });
  } finally {
    await server.stop();
  }
});
