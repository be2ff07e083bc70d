// The self-check trusts the portable CPU kernels, so here its own cases hold those against the operations' references.
import { expect, test } from 'vitest';
import type { Device } from '../../src/addon/types.js';
import { runCase, smokeCasesOf, stepsFor } from '../../src/checks/self-check.js';
import { SmokeData } from '../../src/checks/smoke-data.js';
import { stepLimits } from '../../src/engine/planning/step-limits.js';
import { forward } from '../../src/model/forward.js';
import { planShard } from '../../src/model/shard-plan.js';
import { RankTensors } from '../../src/worker/rank-tensors.js';
import { openEdited } from '../model/edited-model.js';
import { openCpu, using, worstError } from '../support/kernels.js';
import { openReference } from '../support/reference-device.js';

// Half an ulp of float16 is 2^-11 of a value, and a value is at most about 8 times its row's root mean square.
const STORED_ERROR = 2 ** -8;
const FLOAT32_ERROR = 5e-5;

test.each(['glm5-sparse', 'glm45', 'glm5-next-small'])('the smoke cases of %s', (name) => {
  const model = openEdited(name);
  const plan = planShard(model, { rank: 0, ranks: 2 });
  const limits = stepLimits({ rows: 4, sequences: 2, pageSize: 64, length: 4096 }, model.config.vocabularySize);
  const tensors = new RankTensors({ ...openReference(), hasInt16Keys: () => false }, model, plan, limits);
  tensors.allocateCache(64);
  const operations = forward(model, plan, tensors, { pageSize: 64, logprobsMode: 'raw_logprobs', sparse: true });
  // These two have references only for steps like the doctor's. Their own tests have the rest.
  const cases = smokeCasesOf(operations.filter(({ kind }) => kind !== 'begin_step' && kind !== 'sample'));

  expect(cases.size).toBeGreaterThan(8);
  for (const [kind, smokeCase] of cases) {
    for (const [step, shape] of stepsFor(smokeCase, false)) {
      const run = (device: Device) =>
        runCase(kind, smokeCase, new SmokeData(device, shape, 1, undefined, smokeCase.poolSize));
      const [actual, expected] = [using(openCpu({ isa: 'portable' }), run), run(openReference())];
      const errors = expected.map(({ values }, row) => worstError(actual[row]?.values ?? [], values));
      expect(errors.length).toBeGreaterThan(0);
      expect(Math.max(...errors), `${step} ${kind}`).toBeLessThan(
        kind.includes('_store_kv') ? STORED_ERROR : FLOAT32_ERROR,
      );
    }
  }
});
