// GLM-5 in mix A, cut to one layer of each kind, and the whole models that those layers stand for.
import { readSpec } from '../../test/support/conformance/model-spec.js';
import { writeModel } from '../../test/support/conformance/synth-model.js';
import type { Work } from './launches.js';

export const RANKS = 8;

/** How many layers are dense, have experts and an indexer, and have experts and reuse a selection. */
export const MODELS = { 'GLM-5': [3, 75], 'GLM-5.3': [3, 18, 57] } as const;
export type ModelName = keyof typeof MODELS;

const MIX_A = { 'ffn_(gate|up)_exps': 'Q4_K', ffn_down_exps: 'Q5_K', 'indexer\\.proj': 'F32', '.': 'Q8_0' };

/** Writes the headers of the first `kinds` kinds of layer and the MTP block. The weights are holes. */
export function writeHeaders(path: string, kinds: number): void {
  const spec = readSpec('plan-glm5-full');
  const selects = [true, true, false].slice(0, kinds);
  const cut = { block_count: kinds + 1, leading_dense_block_count: 1, 'attention.indexer.types': [...selects, true] };
  writeModel({ ...spec, metadata: { ...spec.metadata, ...cut }, types: MIX_A }, path, true);
}

/**
 * What comes before the layers, each layer, and what follows them. A layer ends with the all-reduce of its output,
 * since a long step's two halves are then at the same point.
 */
export function partsOf(work: readonly Work[], kinds: number): Work[][] {
  const norms = [...Array.from({ length: kinds }, (_, layer) => `blk.${layer}.attn_norm`), 'output_norm'];
  const ends = norms.map((name) => 1 + work.findLastIndex((item) => item.kind === 'launch' && item.operation === name));
  if (ends.includes(0)) throw new Error(`the step lacks one of ${norms.join(', ')}`);
  return [0, ...ends].map((start, part) => work.slice(start, ends[part]));
}

/** How often each of those parts comes in a step of the whole model. */
export function repeatsOf(model: ModelName, kinds: number): number[] {
  return [1, ...Array.from({ length: kinds }, (_, kind) => MODELS[model].at(kind) ?? 0), 1];
}
