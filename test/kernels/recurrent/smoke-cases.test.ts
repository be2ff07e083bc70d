// Every back end's kernels of GLM-5.3-Flash, in shapes that its published file does not have too.
import { describe, expect, test } from 'vitest';
import type { DeviceOptions } from '../../../src/addon/types.js';
import { findBrokenKernel } from '../../../src/checks/self-check.js';
import { stepLimits } from '../../../src/engine/planning/step-limits.js';
import { forward } from '../../../src/model/forward.js';
import { openModel } from '../../../src/model/model.js';
import { planShard } from '../../../src/model/shard-plan.js';
import { RankTensors } from '../../../src/worker/rank-tensors.js';
import { readSpec } from '../../support/conformance/model-spec.js';
import { writeModel } from '../../support/conformance/synth-model.js';
import { using } from '../../support/kernels.js';
import { openReference } from '../../support/reference-device.js';
import { temporaryFolder } from '../../support/temporary.js';
import { BACKENDS } from '../attention/devices.js';

const OTHER_SIZES = {
  'hyper_connection.count': 3,
  'attention.indexer.kpool': 8,
  'kda.head_dim': 64,
  'ssm.conv_kernel': 2,
};

describe.each(BACKENDS)('on $name', ({ name, open }) => {
  test.each([
    ['the published sizes', {}, 'fp8'],
    ['other sizes', OTHER_SIZES, 'f16'],
  ] as const)('%s give what the portable kernels do', (_, sizes, format) => {
    const [spec, path] = [readSpec('glm5-next-tp8'), `${temporaryFolder()}/model.gguf`];
    writeModel({ ...spec, metadata: { ...spec.metadata, ...sizes } }, path, true);
    const model = openModel(path, format);
    const plan = planShard(model, { rank: 0, ranks: 8 });
    const limits = stepLimits({ rows: 4, sequences: 2, pageSize: 128, length: 4096 }, model.config.vocabularySize);
    const tensors = new RankTensors({ ...openReference(), hasInt16Keys: () => false }, model, plan, limits);
    tensors.allocateCache(128);
    const operations = forward(model, plan, tensors, { pageSize: 128, logprobsMode: 'raw_logprobs', sparse: true });
    const own = operations.filter(({ kind }) => /kda|hyper|runs|mla|indexer|fused_moe/.test(kind));
    const options = (name === 'cuda' ? { kind: 'cuda' } : { kind: 'cpu', operands: 'float32' }) as DeviceOptions;
    const settings = { tpGroup: { rank: 0, size: 1 }, device: options };
    expect(using(open(), (device) => findBrokenKernel(device, settings, own))).toBeUndefined();
  });
});
