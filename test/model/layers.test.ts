// Layers of different kinds in one model, which no architecture has yet.
import { expect, test } from 'vitest';
import { stepLimits } from '../../src/engine/planning/step-limits.js';
import { tensorTypeNamed } from '../../src/gguf/tensor-types.js';
import { forward } from '../../src/model/forward.js';
import type { LayerSpec } from '../../src/model/layers/decoder.js';
import { cacheBytesPerToken } from '../../src/model/memory.js';
import { buildModel, type Model } from '../../src/model/model.js';
import { planShard } from '../../src/model/shard-plan.js';
import { RankTensors } from '../../src/worker/rank-tensors.js';
import { openCpu, using } from '../support/kernels.js';
import { openEdited } from './edited-model.js';

/** GLM-5's first layer, with its 8 heads, and then a layer of GQA. */
function hybrid(heads: number): Model {
  const { file, config, options } = openEdited('glm5-small');
  const [first] = config.layers as [LayerSpec];
  const sizes = { heads, kvHeads: 2, headDim: 64, scale: 1 / 8 };
  const attention = { kind: 'gqa', ...sizes, ropeStyle: 'neox', qkNorm: false, qkvBias: false } as const;
  const layers = [first, { attention, ffn: first.ffn }];
  const tensors = new Map();
  const model = buildModel({ ...file, tensors }, { ...config, layers, mtpLayers: [] }, options);
  for (const { tensor, shape } of model.weights)
    tensors.set(tensor, { name: tensor, shape, type: tensorTypeNamed('F32'), path: '', offset: 0 });
  return model;
}

test('each layer brings its own cache, replicated or sharded', () => {
  const [tokens, replicated, kvHead] = [4, 2 * (576 + 128), 2 * 2 * 64];
  const perToken = [1, 2].map((ranks) => cacheBytesPerToken(hybrid(8), ranks));
  expect(perToken).toEqual([2, 1].map((kvHeads) => tokens + replicated + kvHeads * kvHead));
});

test('and its own activations and operations, which compile together', () => {
  const model = hybrid(8);
  const plan = planShard(model, { rank: 0, ranks: 1 });
  const limits = stepLimits({ rows: 4, sequences: 2, pageSize: 16, length: 16 }, model.config.vocabularySize);
  using(openCpu(), (device) => {
    const tensors = new RankTensors(device, model, plan, limits);
    tensors.allocateCache(16);
    const operations = forward(model, plan, tensors, { pageSize: 16, logprobsMode: 'raw_logprobs', sparse: false });
    device.compile(operations);
    const attending = operations.map(({ name }) => name).filter((name) => name.includes('attend'));
    expect(attending).toEqual(['blk.0.attend', 'blk.1.attend_grouped']);
  });
});

test('layers that name one axis must agree on its size', () => {
  expect(() => planShard(hybrid(4), { rank: 0, ranks: 2 })).toThrow('the axis heads has another size in blk.1.attn_q');
});
