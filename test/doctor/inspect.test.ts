import { join } from 'node:path';
import { expect, test } from 'vitest';
import { formatSummary } from '../../src/doctor/inspect/format.js';
import { type Summary, summarize } from '../../src/doctor/inspect/summary.js';
import { describeTensor } from '../../src/doctor/inspect/tensor.js';
import { type EngineConfig, engineConfig } from '../../src/engine/config/config.js';
import { hostOfGpus } from '../../src/engine/planning/host.js';
import { planEngine } from '../../src/engine/planning/plan.js';
import { footprintOf, withDcp } from '../../src/engine/planning/sharding.js';
import { chooseSpeculation } from '../../src/engine/speculation/choose.js';
import { openModel } from '../../src/model/model.js';
import { GIB } from '../../src/units.js';
import { openEdited } from '../model/edited-model.js';
import { readSpec } from '../support/conformance/model-spec.js';
import { writeModel } from '../support/conformance/synth-model.js';
import { runCli } from '../support/server.js';
import { temporaryFolder } from '../support/temporary.js';
import { damage, HALF_NAN, smallModel } from './small-models.js';

const options = (tensorParallelSize: number, maxModelLen?: number, gpuMemoryUtilization?: number): EngineConfig =>
  engineConfig({ modelPath: '', device: 'cuda', tensorParallelSize, maxModelLen, gpuMemoryUtilization });

test('GLM-5 on eight cards of 96 GiB', async () => {
  const path = join(temporaryFolder(), 'model.gguf');
  writeModel(readSpec('plan-glm5-full'), path, true);
  const { code, stdout } = await runCli(['inspect', '--json', path, '--tp', '8', '--gpu-memory', '96G']);
  expect(code).toBe(0);
  const { ranks, groups, fit, floor } = JSON.parse(stdout) as Summary;
  // The trunk's 51 GiB, and the draft block.
  expect(ranks.map(({ heads, weights }) => [heads, Math.round(weights / GIB)])).toEqual(Array(8).fill([8, 52]));
  expect(groups[0]).toMatchObject({ name: 'blk.*.ffn_down_exps.weight', types: { Q4_K: 62, Q5_K: 14 } });
  expect(fit).toMatchObject({ gpuMemory: 96 * GIB, missingBytes: 0 });
  // Added up by hand, a rank reads 4,637 MB for a token with Q4_K in every large matrix.
  expect(floor.secondsPerToken * 1.5e12).toBeCloseTo(4.637e9, -8);

  const flags = ['--tp', '8', '--gpu-memory', '96G', '--kv-cache-dtype', 'fp8'];
  const inFp8 = JSON.parse((await runCli(['inspect', '--json', path, ...flags])).stdout) as Summary;
  expect((inFp8.fit?.cacheTokens ?? 0) / (fit?.cacheTokens ?? 0)).toBeCloseTo(1408 / 788, 2);
});

test('each sharding of the cache has a row, and a long context takes the least that holds it', () => {
  const model = openEdited('plan-glm5-full');
  const summary = summarize(model, options(8, 200_000, 0.7), { memory: 96 * GIB, bandwidth: 1.5e12 });
  const { shardings } = summary;
  const [whole = 0] = shardings.map(({ cacheTokens }) => cacheTokens);
  expect(shardings.map(({ dcp, cacheTokens = 0 }) => [dcp, cacheTokens / whole / dcp > 0.8])).toEqual(
    [1, 2, 4, 8].map((dcp) => [dcp, true]),
  );
  for (const { cacheTokens = 0, conversations } of shardings)
    expect(conversations).toBe(Math.floor(cacheTokens / 200_000));
  expect(whole).toBeLessThan(200_000);
  expect(summary.dcp).toBe(shardings.find(({ conversations }) => conversations)?.dcp);
  for (const { cacheTokens } of shardings) expect(formatSummary(summary)).toContain(cacheTokens?.toLocaleString('en'));
});

test.each([
  [1, 72],
  [2, 68],
])("with -dcp %d, the cache that fits is the most that the server's planner accepts", (dcp, gib) => {
  const model = openEdited('plan-glm5-full');
  const memory = gib * GIB;
  const configFor = (length: number): EngineConfig => withDcp(options(8, length), dcp);
  const heldFor = (length: number) =>
    summarize(model, configFor(length), { memory, bandwidth: 1 }).fit?.cacheTokens ?? 0;
  // A sharded cache's workspace grows with the context.
  const tokens = heldFor(heldFor(120_000));
  const gpus = Array(8).fill({
    name: 'GPU',
    memory,
    architecture: 120,
    multiprocessors: 188,
    pciAddress: '0000:01:00.0',
  });
  const served = chooseSpeculation(model, options(8), () => {});
  const plan = (length: number) => () =>
    planEngine(configFor(length), footprintOf(served, 8, dcp), hostOfGpus(gpus), () => {});
  expect(plan(tokens - 640)).not.toThrow();
  expect(plan(tokens + 640)).toThrow(/does not fit/);
});

test('a sharded cache that cannot hold the whole context gets a workspace for what it can hold', () => {
  const model = openEdited('plan-glm5-full', { metadata: { 'glm-dsa.context_length': 2 ** 20 } });
  // The workspace for a million tokens would leave these cards no cache at all.
  const memory = 62 * GIB;
  const config = withDcp(options(8), 2);
  const gpu = { name: 'GPU', memory, architecture: 120, multiprocessors: 188, pciAddress: '0000:01:00.0' };
  const footprint = footprintOf(
    chooseSpeculation(model, config, () => {}),
    8,
    2,
  );
  const { length } = planEngine(config, footprint, hostOfGpus(Array(8).fill(gpu)), () => {}).limits;
  const held = summarize(model, config, { memory, bandwidth: 1 }).fit?.cacheTokens ?? 0;
  expect(length).toBeGreaterThan(10_000);
  expect(Math.abs(held - length)).toBeLessThanOrEqual(256);
});

test('a model that does not fit would with just the bytes that are said to be missing', () => {
  const model = openEdited('plan-glm5-full');
  const on = (memory: number): Summary => summarize(model, options(4, undefined, 1), { memory, bandwidth: 1 });
  const summary = on(96 * GIB);
  expect(formatSummary(summary)).toMatch(/do not fit, by \d+\.\d GiB a GPU/);
  expect(on(96 * GIB + (summary.fit?.missingBytes ?? 0)).fit).toMatchObject({ missingBytes: 0, cacheTokens: 64 });
});

test.each([
  ['--gpu-memory 96G --kv-cache-memory-bytes 1G', 0, /With 100% .* the model fits/],
  ['--gpu-memory 1M', 2, /do not fit, by/],
  ['--gpu-memory 96G --kv-cache-memory-bytes 200G', 2, /tokens of cache do not fit, by 104\.\d GiB/],
  ['--gpu-memory 1G --num-gpu-blocks-override 100000 --json', 2, /"fits": false/],
  ['--gpu-memory 96G --num-gpu-blocks-override 1 --max-model-len 128', 2, /128 tokens does not fit in the 64/],
  ['--gpu-memory 96G --kv-cache-memory-bytes 60G --devices 0,1', 0, /the model fits/],
  ['--gpu-memory 96G --kv-cache-memory-bytes 60G --devices 0,0', 2, /do not fit/],
])('inspect %s exits with %d', async (flags, status, words) => {
  const { code, stdout } = await runCli(['inspect', ...flags.split(' ')]);
  expect([code, stdout]).toEqual([status, expect.stringMatching(words)]);
});

test("a tensor's statistics and its split", () => {
  const path = smallModel();
  damage(path, 'blk.1.attn_output.weight', 0, HALF_NAN);
  const { statistics, split, shape } = describeTensor(openModel(path), 'blk.1.attn_output', 2);
  expect(shape).toEqual([256, 1024]);
  expect(statistics).toMatchObject({ rowsRead: 256, nonFinite: 256, rms: expect.closeTo(1.5 / 32, 2) });
  expect(split).toMatchObject([0, 512].map((firstCol, rank) => ({ rank, windows: 1, rows: 256, cols: 512, firstCol })));
});

test.each([
  [['--tensor', 'blk.1.attn_outptu.weight'], 'did you mean blk.1.attn_output.weight?'],
  [['--gpu-memory', 'lots'], '--gpu-memory must be a size'],
  [['--tensor'], '--tensor needs a value'],
])('inspect %j is refused in one line', async (flags, words) => {
  const { code, stderr } = await runCli(['inspect', ...flags]);
  expect([code, stderr.trimEnd().split('\n').length]).toEqual([1, 1]);
  expect(stderr).toContain(words);
});
