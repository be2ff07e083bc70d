import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { GeneratedRank } from '../../src/bench/rank/generated-rank.js';
import { glm5 } from '../../src/bench/rank/glm5.js';
import type { RankReport } from '../../src/bench/rank/measure.js';
import { weightBytes } from '../../src/model/memory.js';
import { openModel } from '../../src/model/model.js';
import { readSpec } from '../support/conformance/model-spec.js';
import { writeModel } from '../support/conformance/synth-model.js';
import { filled, NO_CUDA, openCpu, openCuda, readFloats, using } from '../support/kernels.js';
import { runCli } from '../support/server.js';
import { temporaryFolder } from '../support/temporary.js';

async function bench(...args: string[]): Promise<RankReport> {
  const { code, stdout, stderr } = await runCli(['bench', '--rank-share', '--size', 'small', '--json', ...args]);
  expect(code, stderr).toBe(0);
  return JSON.parse(stdout);
}

test('the generated model is the size of a real file of GLM-5', () => {
  const path = join(temporaryFolder(), 'headers.gguf');
  writeModel(readSpec('plan-glm5-full'), path, true);
  const [file, generated] = [openModel(path), glm5('full')];
  expect(generated.config).toEqual({ ...file.config, mtpLayers: [] });
  expect(weightBytes(generated, 8)).toEqual(weightBytes({ ...file, weights: generated.weights }, 8));
});

test('a share that does not fit is refused before anything is allocated', () => {
  using(openCpu(), (device) => {
    const open = (): unknown =>
      new GeneratedRank(device, glm5('full'), 8, [{ rows: 1, sequences: 1, context: 64 }], 2 ** 30);
    expect(open).toThrow(/needs 5\d\.\d GiB, .* has 1\.0 GiB free: lower --layers/);
  });
});

test('steps of decode and prefill are timed', async () => {
  const { steps, weightBytes: held, emulated } = await bench('--device', 'cpu');
  const [decode, prefill] = steps.map(({ leastBytes }) => leastBytes) as [number, number];
  expect(steps.map(({ rows, seconds }) => [rows, seconds > 0])).toEqual([
    [2, true],
    [24, true],
  ]);
  // Two rows use at most half of the experts, and 24 use them all.
  expect(decode).toBeLessThan(prefill - 4 * 2 * 3 * 256 * 144);
  expect(prefill).toBeGreaterThan(0.95 * held);
  expect(emulated).toBe(false);
});

describe.each(['cpu', 'cuda'] as const)('on %s', (kind) => {
  const onDevice = test.skipIf(kind === 'cuda' && NO_CUDA);

  onDevice('each kind of operation is timed beside what it has to read', async () => {
    const { kernels, emulated } = await bench('--kernels', '--device', kind);
    const named = (name: string): unknown => kernels.find(({ operation }) => operation === name);
    expect(named('attn_output')).toMatchObject({ instances: 3, types: 'Q4_K', leastBytes: 256 * 144 });
    expect(named('attend')).toMatchObject({ leastBytes: 64 * 576 * 2 });
    expect(named('feed_forward.experts')).toMatchObject({
      leastBytes: 256 * (176 + 176 + 210 + 2 * 3 * 144),
    });
    expect(kernels.filter(({ seconds }) => !(seconds > 0))).toEqual([]);
    expect(emulated).toBe(kind === 'cuda' && process.env.OCTAVO_TEST_GPU !== 'real');
  });

  onDevice('a copy stays on the device, and needs equal sizes', () => {
    using(kind === 'cpu' ? openCpu() : openCuda(), (device) => {
      const [from, to] = [
        filled(device, 'f32', 2, Float32Array.of(1, 2)),
        filled(device, 'f32', 2, new Float32Array(2)),
      ];
      device.copy(to, from);
      expect([...readFloats(device, to)]).toEqual([1, 2]);
      expect(() => device.copy(device.createBuffer({ ...to, rows: 2 }), from)).toThrow('one size');
    });
  });
});
