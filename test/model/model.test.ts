import { describe, expect, test } from 'vitest';
import { tensorTypeNamed } from '../../src/gguf/tensor-types.js';
import type { TensorToWrite } from '../support/gguf-writer.js';
import { type Edits, openEdited } from './edited-model.js';

const changing = (name: string, change: Partial<TensorToWrite>): Edits => ({
  tensors: (all) => all.map((tensor) => (tensor.name === name ? { ...tensor, ...change } : tensor)),
});
const without = (part: string): Edits => ({ tensors: (all) => all.filter(({ name }) => !name.includes(part)) });
const setting = (key: string, value: NonNullable<Edits['metadata']>[string]): Edits => ({
  metadata: { [`glm-dsa.${key}`]: value },
});

describe('a model is refused, by name, for', () => {
  test.each<[string, Edits, RegExp]>([
    [
      'its architecture',
      { metadata: { 'general.architecture': 'mamba' } },
      /"mamba" is not supported.*glm-dsa, glm5-next, glm5next, deepseek2, deepseek32/,
    ],
    ['a missing key', setting('attention.kv_lora_rank', undefined), /lacks glm-dsa.attention.kv_lora_rank/],
    ['a key of the wrong type', setting('block_count', 'four'), /block_count should be an integer/],
    ['too many experts used', setting('expert_used_count', 17), /expert_used_count is 17, and should be from 1 to 16/],
    ['a width that kernels cannot take', setting('embedding_length', 500), /500, and only multiples of 32/],
    ['an unknown RoPE scaling', setting('rope.scaling.type', 'longrope'), /"longrope" is not supported/],
    [
      'a formula that we do not have',
      setting('attention.temperature_scale', { f32: 0.1 }),
      /temperature_scale, which is not/,
    ],
    ['a first layer with no selection', setting('attention.indexer.types', [false, true, true]), /start with true/],
    ['a missing tensor', without('blk.2.ffn_up_exps'), /lacks the tensor blk.2.ffn_up_exps.weight/],
    ['a stripped indexer', without('indexer'), /lacks the tensor blk.0.indexer/],
    ['a missing routing bias', without('exp_probs_b'), /lacks the tensor blk.1.exp_probs_b.bias/],
    [
      'a transposed tensor',
      changing('blk.1.attn_k_b.weight', { shape: [8, 192, 512] }),
      /blk.1.attn_k_b.weight has the shape \[8, 192, 512\], but .* \[8, 512, 192\]/,
    ],
    [
      'a tensor that nothing claims',
      changing('output.weight', { name: 'lm_head.weight' }),
      /lm_head.weight that its architecture/,
    ],
    [
      'a type without kernels',
      changing('blk.0.ffn_up.weight', { type: tensorTypeNamed('TQ2_0') }),
      /blk.0.ffn_up.weight is TQ2_0, which is not supported.*MXFP4.*Q4_K/,
    ],
    [
      'a type that nobody knows',
      changing('output.weight', { type: { id: 1039, name: '', blockSize: 32, blockBytes: 8 } }),
      /output.weight is type 1039, which is not supported.*Q4_K/,
    ],
    [
      "a type of ik_llama.cpp's",
      changing('output.weight', { type: { id: 139, name: '', blockSize: 256, blockBytes: 144 } }),
      /output.weight is ik_llama.cpp's own IQ4_K, which is not supported.*Q4_K/,
    ],
  ])('%s', (_what, edits, message) => {
    expect(() => openEdited('glm5-small', edits)).toThrow(message);
  });
});

test('the draft block may be stripped', () => {
  const { layers, mtpLayers } = openEdited('glm5-small', without('blk.3.')).config;
  expect([layers.length, mtpLayers.length]).toEqual([3, 1]);
});

test('without its key, the gate is a sigmoid only if there is a bias', () => {
  expect(openEdited('glm47-flash').config.layers.at(-1)?.ffn).toMatchObject({ gate: 'sigmoid', hasBias: true });
  expect(openEdited('glm47-flash', without('exp_probs_b')).config.layers.at(-1)?.ffn).toMatchObject({
    gate: 'softmax',
    hasBias: false,
  });
});

test("without their key, the layers that select follow from GLM-5.2's context", () => {
  const selecting = (edits: Edits) =>
    openEdited('plan-glm5-full', edits).config.layers.flatMap(({ indexer }, layer) =>
      indexer?.selection === 'own' ? [layer] : [],
    );
  expect(selecting({})).toHaveLength(78);
  const shared = selecting(setting('context_length', 1_048_576));
  expect(shared?.slice(0, 6)).toEqual([0, 1, 2, 6, 10, 14]);
  expect(shared).toHaveLength(21);
});
