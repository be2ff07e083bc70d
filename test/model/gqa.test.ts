import { describe, expect, test } from 'vitest';
import { cacheBytesPerToken } from '../../src/model/memory.js';
import { openModel } from '../../src/model/model.js';
import { planShard, rangeOf } from '../../src/model/shard-plan.js';
import { type Edits, openEdited, writeEdited } from './edited-model.js';

const setting = (key: string, value: NonNullable<Edits['metadata']>[string]): Edits => ({ metadata: { [key]: value } });
const without = (part: string): Edits => ({ tensors: (all) => all.filter(({ name }) => !name.includes(part)) });

describe('a model with grouped-query attention', () => {
  test.each<[string, string, Edits, RegExp]>([
    ['unequal groups', 'qwen3', setting('qwen3.attention.head_count_kv', 3), /8 heads do not make 3 equal groups/],
    ['values of another width', 'qwen3', setting('qwen3.attention.value_length', 64), /value_length is 64/],
    ['a missing norm', 'qwen3', without('attn_q_norm'), /lacks the tensor blk.0.attn_q_norm/],
    ['a missing bias', 'glm45', without('blk.1.attn_k.bias'), /lacks the tensor blk.1.attn_k.bias/],
    ['biases in only some layers', 'glm45', without('blk.0.attn_q.bias'), /attn_k.bias that its architecture/],
    ['divisors of zero', 'llama3', {}, /rope_freqs.weight should hold 32 positive/],
    ['experts under a dense name', 'llama3', setting('llama.expert_count', 8), /llama.expert_count, which is not/],
    ['YaRN on half a head', 'glm45', setting('glm4moe.rope.scaling.type', 'yarn'), /YaRN on a part/],
  ])('is refused for %s', (_, model, edits, message) => expect(() => openEdited(model, edits)).toThrow(message));

  test('keeps a float16 cache where FP8 is asked for, and says so', () => {
    expect(openModel(writeEdited('qwen3'), 'fp8')).toMatchObject({
      options: { cacheFormat: 'f16' },
      config: { notices: [expect.stringContaining('fp8 has no effect')] },
    });
  });

  test('needs no norms under glm4moe, as in GLM-4.5-Air', () => {
    const edits: Edits = { tensors: (all) => all.filter(({ name }) => !/attn_[qk]_norm/.test(name)) };
    expect(openEdited('glm45', edits).config.layers[0]?.attention).toMatchObject({ qkNorm: false, qkvBias: true });
  });

  test('gives each rank just the KV heads that its heads read', () => {
    const model = openEdited('glm45');
    for (let ranks = 1; ranks <= 16; ranks++) {
      const plans = Array.from({ length: ranks }, (_, rank) => planShard(model, { rank, ranks })).map((plan) => ({
        ...plan,
        heads: rangeOf(plan, { name: 'heads' }),
        kvHeads: rangeOf(plan, { name: 'kvHeads' }),
      }));
      expect(plans.reduce((sum, { heads }) => sum + heads.count, 0)).toBe(12);
      for (const { heads, kvHeads, weights } of plans) {
        const read = new Set(Array.from({ length: heads.count }, (_, head) => Math.floor((heads.first + head) / 6)));
        expect(Array.from({ length: kvHeads.count }, (_, head) => kvHeads.first + head)).toEqual([...read]);
        expect(weights.get('blk.0.attn_v')?.shape.rows ?? 0).toBe(128 * read.size);
      }
    }
  });

  test("counts the cache of the rank with the most KV heads, and not the MTP block's", () => {
    const model = openEdited('glm45');
    const [one, two] = [1, 2].map((kvHeads) => 3 * kvHeads * 2 * 128 * 2 + 4);
    expect([1, 2, 3, 6, 16].map((ranks) => cacheBytesPerToken(model, ranks))).toEqual([two, one, two, one, one]);
  });
});
