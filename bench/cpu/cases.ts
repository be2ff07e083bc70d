// The models that the engines are timed on, and what a token of each costs.
import { openModelFile } from '../../src/gguf/model-file.js';
import { bytesOf } from '../../src/gguf/tensor-types.js';
import { modelPath } from '../../test/support/conformance/synth-model.js';
import { makeModels, pathOf } from '../../test/support/real-model.js';
import type { Workload } from './workload.js';

export interface Case {
  readonly about: string;
  /** Makes the file on first use. */
  path(): string;
  readonly workload: Omit<Workload, 'vocabulary'>;
  /** llama.cpp is no faster without it in any phase, and its rounds are long. */
  readonly needsFlashAttention?: boolean;
}

const SHORT = { promptTokens: 256, withStreams: true };

/** The widths of MLA's small matrices are not whole blocks of 256, so they stay in Q8_0, as in published files. */
const sliceIn = (types: Readonly<Record<string, string>>): string =>
  modelPath('bench-glm5-slice', {
    types: { 'attn_k_b|attn_v_b|attn_kv_a_mqa': 'Q8_0', '^output': 'Q5_K', ...types },
  });

export const CASES: Readonly<Record<string, Case>> = {
  slice: { about: "three layers at GLM-5's width", path: () => modelPath('bench-glm5-slice'), workload: SHORT },
  iq2: {
    about: 'the slice in IQ2_XXS, IQ2_XS and IQ2_S',
    path: () => sliceIn({ ffn_down: 'IQ2_S', attn_: 'IQ2_XS', '.': 'IQ2_XXS' }),
    workload: SHORT,
    needsFlashAttention: true,
  },
  iq3: {
    about: 'the slice in IQ3_XXS and IQ3_S',
    path: () => sliceIn({ 'ffn_down|attn_': 'IQ3_S', '.': 'IQ3_XXS' }),
    workload: SHORT,
    needsFlashAttention: true,
  },
  flash: { about: "layers at GLM-5.3-Flash's width", path: () => modelPath('bench-glm5-next-slice'), workload: SHORT },
  long: {
    about: 'glm5-long, with a prompt of 16,384 tokens',
    path: () => modelPath('glm5-long'),
    workload: { promptTokens: 16_384, withStreams: false },
    needsFlashAttention: true,
  },
  dense: {
    about: 'SmolLM2-135M in Q4_K_M',
    path() {
      makeModels();
      return pathOf('Q4_K_M.gguf');
    },
    workload: SHORT,
  },
};

export interface Costs {
  readonly vocabulary: number;
  /** What decoding a token reads of the weights: only the experts that it uses. */
  readonly bytesPerToken: number;
  /** A prompt token's multiply-adds with weights. Neither engine gives it the last feed-forward or the LM head. */
  readonly macsPerPromptToken: number;
}

export function costsOf(path: string): Costs {
  const { metadata, tensors } = openModelFile(path);
  const size = (key: string, fallback?: number): number =>
    metadata.integer(`${metadata.string('general.architecture')}.${key}`, fallback);
  const layers = size('block_count') - size('nextn_predict_layers', 0);
  const usedShare = size('expert_used_count', 1) / size('expert_count', 1);
  const head = tensors.has('output.weight') ? 'output.weight' : 'token_embd.weight';
  const costs = { vocabulary: tensors.get(head)?.shape[0] as number, bytesPerToken: 0, macsPerPromptToken: 0 };
  for (const { name, shape, type } of tensors.values()) {
    const layer = Number(/^blk\.(\d+)/.exec(name)?.[1] ?? layers);
    if (layer >= layers && name !== head) continue;
    const [share, count] = [name.includes('_exps') ? usedShare : 1, shape.reduce((a, b) => a * b)];
    costs.bytesPerToken += share * bytesOf(type, count);
    if (layer < layers - Number(name.includes('ffn_'))) costs.macsPerPromptToken += share * count;
  }
  return costs;
}
