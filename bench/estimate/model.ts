// GLM-5 in mix A, cut to a few layers, and the whole models that those layers stand for.
import { readSpec } from '../../test/support/conformance/model-spec.js';
import { writeModel } from '../../test/support/conformance/synth-model.js';
import type { Work } from './launches.js';

export const RANKS = 8;

export const MODELS = ['GLM-5', 'GLM-5.3'] as const;
export type ModelName = (typeof MODELS)[number];

/** The first is dense, and the rest have experts. It stands for so many layers of each model. */
export interface Layer extends Readonly<Record<ModelName, number>> {
  readonly hasIndexer: boolean;
}

const layer = (hasIndexer: boolean, glm5: number, glm53: number): Layer => ({
  hasIndexer,
  'GLM-5': glm5,
  'GLM-5.3': glm53,
});

/** In decode a layer's time depends on what the one before has prefetched, so each kind comes twice. */
export function layersFor(models: readonly ModelName[], prefill: boolean): Layer[] {
  const layers = prefill
    ? [layer(true, 3, 3), layer(true, 75, 18), layer(false, 0, 57)]
    : [layer(true, 3, 3), layer(true, 1, 1), layer(true, 74, 17), layer(false, 0, 19), layer(false, 0, 38)];
  return layers.filter((each) => models.some((model) => each[model] > 0));
}

const MIX_A = { 'ffn_(gate|up)_exps': 'Q4_K', ffn_down_exps: 'Q5_K', 'indexer\\.proj': 'F32', '.': 'Q8_0' };

/** Writes the headers of those layers and the MTP block. The weights are holes. */
export function writeHeaders(path: string, layers: readonly Layer[]): void {
  const spec = readSpec('plan-glm5-full');
  const selects = [...layers.map(({ hasIndexer }) => hasIndexer), true];
  const cut = { block_count: selects.length, leading_dense_block_count: 1, 'attention.indexer.types': selects };
  writeModel({ ...spec, metadata: { ...spec.metadata, ...cut }, types: MIX_A }, path, true);
}

/**
 * What comes before the layers, each layer, and what follows them. A layer ends with the all-reduce of its output,
 * since a long step's two halves are then at the same point.
 */
export function partsOf(work: readonly Work[], layers: readonly Layer[]): Work[][] {
  const norms = [...layers.map((_, index) => `blk.${index}.attn_norm`), 'output_norm'];
  const ends = norms.map((name) => 1 + work.findLastIndex((item) => item.kind === 'launch' && item.operation === name));
  if (ends.includes(0)) throw new Error(`the step lacks one of ${norms.join(', ')}`);
  return [0, ...ends].map((start, part) => work.slice(start, ends[part]));
}

/** How often each of those parts comes in a step of the whole model. */
export const repeatsOf = (model: ModelName, layers: readonly Layer[]): number[] => [
  1,
  ...layers.map((each) => each[model]),
  1,
];
