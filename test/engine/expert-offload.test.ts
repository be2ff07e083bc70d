import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, describe, expect, test } from 'vitest';
import { formatSummary } from '../../src/doctor/inspect/format.js';
import { summarize } from '../../src/doctor/inspect/summary.js';
import { type EngineArgs, engineConfig } from '../../src/engine/config/config.js';
import { hostOfGpus } from '../../src/engine/planning/host.js';
import { planEngine } from '../../src/engine/planning/plan.js';
import { footprintOf } from '../../src/engine/planning/sharding.js';
import { chooseSpeculation } from '../../src/engine/speculation/choose.js';
import { DraftPolicy } from '../../src/engine/speculation/draft-policy.js';
import type { SpeculationSettings } from '../../src/engine/speculation/types.js';
import { planExpertOffload } from '../../src/model/expert-offload.js';
import { openModel } from '../../src/model/model.js';
import { planShard } from '../../src/model/shard-plan.js';
import { GIB } from '../../src/units.js';
import { openEdited } from '../model/edited-model.js';
import { readSpec } from '../support/conformance/model-spec.js';
import { writeModel } from '../support/conformance/synth-model.js';
import { GPU } from '../support/engine/scripted-engine.js';

const folder = mkdtempSync(join(tmpdir(), 'octavo-test-'));
afterAll(() => rmSync(folder, { recursive: true }));
writeModel(readSpec('plan-glm5-full'), join(folder, 'glm5.gguf'), true);
const GLM5 = openModel(join(folder, 'glm5.gguf'));

function plan(args: Partial<EngineArgs>, hostGib: number = 512, model = GLM5) {
  const config = engineConfig({ modelPath: '', tensorParallelSize: 4, ...args });
  const ranks = config.parallel.tensorParallelSize;
  const host = { ...hostOfGpus(Array(ranks).fill({ ...GPU, memory: 96 * GIB })), availableMemory: hostGib * GIB };
  const notices: string[] = [];
  const footprint = footprintOf(
    chooseSpeculation(model, config, () => {}),
    ranks,
  );
  return { ...planEngine(config, footprint, host, (_, message) => notices.push(message)), notices };
}

describe.each([4, 3])("GLM-5's experts on %i ranks", (ranks) => {
  const shard = planShard(GLM5, { rank: 1, ranks });
  const bytesOf = (pattern: RegExp): number =>
    [...shard.weights].reduce((sum, [name, { bytes }]) => sum + (pattern.test(name) ? bytes : 0), 0);

  test.each([
    [{ bytes: 20 * GIB, layers: 0 }, 20 * GIB],
    [{ bytes: GIB, layers: 10 }, bytesOf(/^blk\.\d\..*_exps$/)],
    [{ bytes: 1000 * GIB, layers: 0 }, bytesOf(/_exps$/)],
  ])('leave the GPU as far as %j says, and evenly', (request, bytes) => {
    const { hostBytes = 0, savedBytes = 0, layers = [], share = 0 } = planExpertOffload(GLM5, shard, request) ?? {};
    expect(bytes - hostBytes).toBeGreaterThanOrEqual(0);
    expect(bytes - hostBytes).toBeLessThan(1e7);
    expect(savedBytes / hostBytes).toBeGreaterThan(0.96);
    expect(layers.filter(({ inHost }) => Math.abs(inHost.length - 256 * share) > 3)).toEqual([]);
  });

  test('stay where less than one is asked for', () => {
    expect(planExpertOffload(GLM5, shard, { bytes: 1000, layers: 3 })).toBeUndefined();
  });
});

test.each([
  ['plan-glm5-full', 4],
  ['plan-glm5-next-full', 1],
])('%s on %i cards is refused with the flags that make it fit, as inspect gives them', (name, tensorParallelSize) => {
  const model = openEdited(name);
  const inspect = (cpuOffloadGb?: number) =>
    summarize(model, engineConfig({ modelPath: '', tensorParallelSize, cpuOffloadGb }), {
      memory: 96 * GIB,
      bandwidth: 1.5e12,
    });
  const refused = inspect();
  const sentence = /It fits with .* evenly/.exec(formatSummary(refused))?.[0];
  expect(() => plan({ tensorParallelSize }, 512, model)).toThrow(sentence ?? 'no advice');
  const cpuOffloadGb = Number(refused.advice?.flags.split(' ')[1]);
  expect(plan({ tensorParallelSize, cpuOffloadGb }, 512, model).limits.length).toBeGreaterThanOrEqual(131_072);
  const { fit, advice, offload } = inspect(cpuOffloadGb);
  expect([fit?.fits, advice, offload?.hostBytes]).toEqual([true, undefined, refused.advice?.hostBytes]);
});

test("the experts' host memory is checked, and comes out of the cache's tier", () => {
  expect(() => plan({ cpuOffloadGb: 40 }, 150)).toThrow(
    /experts need 160\S* GiB of host memory, and 149\S* GiB is free/,
  );
  expect(() => plan({ cpuOffloadGb: 40, kvOffloadingSize: 50 }, 200)).toThrow('--kv-offloading-size 50 is more than');
  const { hostBlocks = 0, blockBytes = 0 } = plan({ cpuOffloadGb: 40 }, 200).offload ?? {};
  expect((hostBlocks * blockBytes) / GIB).toBeCloseTo(10, 0);
  expect(() => plan({}, 64)).toThrow(/It fits with .* but only \S+ GiB of host memory is free/);
});

test('the CPU says that the flags do nothing', () => {
  const { expertOffload, notices } = plan({ cpuMoe: true, device: 'cpu', tensorParallelSize: 1 }, 1024);
  expect([expertOffload, notices]).toEqual([undefined, ['nothing is offloaded, since the model runs on the CPU']]);
});

test('drafts are given up while misses are many, and come back', () => {
  const policy = new DraftPolicy(plan({ cpuOffloadGb: 40 }).scheduling.speculation as SpeculationSettings);
  const depthAt = (misses: number): number => {
    for (let report = 0; report < 50; report++) policy.observeTraffic({ choices: 1000, misses, swaps: 0 });
    return policy.depth(1, 5);
  };
  expect([depthAt(400), depthAt(1) > 1]).toEqual([0, true]);
});
