// Keys that converters leave out, and keys that change the formulas.
import { describe, expect, test } from 'vitest';
import { openModelFile } from '../../src/gguf/model-file.js';
import { type ModelConfig, readConfig } from '../../src/model/config.js';
import type { Value } from '../support/gguf-writer.js';
import { writeEdited } from './edited-model.js';

type Keys = Record<string, Value | undefined>;

/** `own` is under the architecture's name. */
function configOf(own: Keys, others: Keys = {}, model = 'deepseek3', architecture = 'deepseek2'): ModelConfig {
  const prefixed = Object.entries(own).map(([key, value]) => [`${architecture}.${key}`, value]);
  const metadata = { ...Object.fromEntries(prefixed), ...others };
  return readConfig(openModelFile(writeEdited(model, { metadata })));
}

const ropeIn = ({ ropeFrequencies, layers }: ModelConfig) => ({
  frequencies: ropeFrequencies,
  scale: layers[0]?.attention.scale,
});
const ropeOf = (own: Keys) => ropeIn(configOf(own));
const FACTOR = 'rope.scaling.factor';

describe('without its group keys', () => {
  const noGroups = { expert_group_count: undefined, expert_group_used_count: undefined };
  const v3 = { embedding_length: 7168, expert_count: 256, ...noGroups };

  test.each<[string, Keys, Keys, number[]]>([
    ['DeepSeek V3', v3, {}, [8, 4]],
    ['DeepSeek V3 with zeros for them', { ...v3, expert_group_count: 0, expert_group_used_count: 0 }, {}, [8, 4]],
    ['DeepSeek V2', { ...noGroups, embedding_length: 5120, expert_count: 160, expert_gating_func: 1 }, {}, [8, 3]],
    ['Kimi K2 pruned to 256 experts', v3, { 'tokenizer.ggml.pre': 'kimi-k2' }, [1, 1]],
    ['another model', noGroups, {}, [1, 1]],
  ])('%s', (_, own, others, groups) => {
    const { layers, notices } = configOf(own, others);
    expect(layers.at(-1)?.ffn).toMatchObject({ groups: groups[0], groupsUsed: groups[1] });
    expect(notices).toEqual(groups[0] === 1 ? [] : [expect.stringMatching(/lacks deepseek2.expert_group_count/)]);
  });

  test('but stated groups stand', () => {
    const { layers, notices } = configOf({ ...v3, expert_group_count: 1 });
    expect([layers.at(-1)?.ffn, notices]).toMatchObject([{ groups: 1 }, []]);
  });
});

test.each([
  ['Kimi K2 Instruct', 32, 1],
  ['Kimi K2 Instruct 0905', 64, 1],
  ['Kimi K2.5', 64, 32],
])('%s, with a factor of %d and no yarn_beta_fast, takes %d', (name, factor, beta) => {
  const kimi = (stated: Value | undefined) =>
    configOf({ [FACTOR]: { f32: factor }, 'rope.scaling.yarn_beta_fast': stated }, { 'general.name': name }, 'kimi-k2');
  expect(ropeIn(kimi(undefined))).toEqual(ropeIn(kimi({ f32: beta })));
  expect(ropeIn(kimi(undefined))).not.toEqual(ropeIn(kimi({ f32: 33 - beta })));
  expect(kimi(undefined).notices).toHaveLength(beta === 1 ? 1 : 0);
});

test.each<[Keys, string, number]>([
  [{ 'general.name': 'DeepSeek-V3.2' }, 'deepseek3', 2048],
  [{ 'general.name': 'Bf16', 'general.base_model.0.name': 'DeepSeek V3.2 Exp' }, 'deepseek3', 2048],
  [{ 'deepseek2.attention.indexer.top_k': 1024 }, 'deepseek3', 1024],
  [{ 'general.name': 'DeepSeek-V3.1' }, 'deepseek3', 163_840],
  [{ 'general.name': 'DeepSeek V3 256x20B' }, 'deepseek3', 163_840],
  [{ 'general.name': 'GLM-4.7-Flash DeepSeek-V3.2 Distill', 'deepseek2.context_length': 9000 }, 'glm47-flash', 9000],
])('with %j and no indexer, the context of %s is %d', (others, model, length) => {
  const { defaultLength, contextLength, notices } = configOf({}, others, model);
  expect([defaultLength, notices.length]).toEqual([length, Number(length < contextLength)]);
});

describe('RoPE scaling', () => {
  const unscaled = {
    'rope.scaling.type': undefined,
    [FACTOR]: undefined,
    'rope.scaling.yarn_log_multiplier': undefined,
  };

  test.each<Keys>([
    { [FACTOR]: { f32: 4 } },
    { [FACTOR]: { f32: 4 }, 'rope.scaling.type': 'linear' },
    { 'rope.scale_linear': { f32: 4 } },
  ])('is linear under %j', (keys) => {
    const frequencies = ropeOf(unscaled).frequencies.map((frequency) => frequency / 4);
    expect(ropeOf({ ...unscaled, ...keys })).toEqual({ frequencies, scale: 1 / Math.sqrt(128 + 64) });
  });

  test('is none where the type says so', () => {
    expect(ropeOf({ 'rope.scaling.type': 'none' })).toEqual(ropeOf(unscaled));
  });

  test('follows yarn_truncate, as transformers does', () => {
    const pairsOf = (truncate: boolean) => {
      const { frequencies } = ropeOf({ 'rope.scaling.yarn_truncate': truncate });
      return [11, 16, 22].map((pair) => frequencies[pair]);
    };
    const closeTo = (values: number[]) => values.map((value) => expect.closeTo(value, 7));
    expect(pairsOf(true)).toEqual(closeTo([0.03900693, 0.0055, 0.0001778279]));
    expect(pairsOf(false)).toEqual(closeTo([0.04036758, 0.005524063, 0.0001183876]));
  });
});

test.each<[string, changes: Value, changesNothing: Value]>([
  ['attention.causal', false, true],
  ['attention.sliding_window', 16, 163_840],
  ['attention.clamp_kqv', { f32: 8 }, { f32: 0 }],
  ['attention.max_alibi_bias', { f32: 8 }, { f32: 0 }],
  ['attention.indexer.kpool', 4, 0],
  ['attn_logit_softcapping', { f32: 50 }, { f32: 0 }],
  ['final_logit_softcapping', { f32: 30 }, { f32: 0 }],
  ['embedding_scale', { f32: 12 }, { f32: 1 }],
  ['residual_scale', { f32: 0.2 }, { f32: 1 }],
  ['logit_scale', { f32: 8 }, { f32: 1 }],
  ['hidden_activation', 'gelu', 'silu'],
  ['hyper_connection.count', 4, 0],
  ['pooling_type', 3, 0],
  ['rope.dimension_sections', [8, 12, 12, 0], [0, 0, 0, 0]],
  ['rope.scaling.alpha', { f32: 1000 }, { f32: 0 }],
  ['rope.scaling.attn_factor', { f32: 2 }, { f32: 1 }],
  ['rope.scaling.yarn_attn_factor', { f32: 2 }, { f32: 1 }],
  ['rope.scaling.yarn_ext_factor', { f32: 0 }, { f32: 1 }],
  ['swiglu_clamp_shexp', [{ f32: 0 }, { f32: 7 }], [{ f32: 0 }, { f32: 0 }]],
])('%s is refused by name, unless it changes nothing', (key, changes, changesNothing) => {
  expect(() => configOf({ [key]: changes })).toThrow(`sets deepseek2.${key}, which is not supported`);
  expect(configOf({ [key]: changesNothing })).toEqual(configOf({}));
});

test("so are rotated weights, and another epsilon in the indexer's norm", () => {
  expect(() => configOf({}, { 'prism.hadamard.version': 1 })).toThrow('sets prism.hadamard.version');
  const withEpsilon = (f32: number) => () =>
    configOf({ 'attention.layer_norm_epsilon': { f32 } }, {}, 'glm5-small', 'glm-dsa');
  expect(withEpsilon(1e-5)).toThrow('sets glm-dsa.attention.layer_norm_epsilon');
  expect(withEpsilon(1e-6)).not.toThrow();
});

test("other keys are harmless, and the architecture's unknown ones are named", () => {
  const others = { 'general.description': 'A model', 'quantize.imatrix.file': 'a.dat', 'llama.logit_scale': 8 };
  expect(configOf({ 'rope.scaling.finetuned': true, novelty: 1 }, others)).toEqual({
    ...configOf({}),
    notices: [expect.stringMatching(/unknown, and are ignored: deepseek2.novelty$/)],
  });
});
