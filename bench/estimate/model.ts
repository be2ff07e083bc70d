// The estimated models, cut to a few layers, and the whole models that those layers stand for.
import { type ModelSpec, readSpec } from '../../test/support/conformance/model-spec.js';
import { writeModel } from '../../test/support/conformance/synth-model.js';
import type { Work } from './launches.js';

export const MODELS = ['GLM-5', 'GLM-5.3', 'GLM-5.3-Flash'] as const;
export type ModelName = (typeof MODELS)[number];

/** The first is dense, and the rest have experts. It stands for so many layers of each model. */
export interface Layer extends Readonly<Partial<Record<ModelName, number>>> {
  readonly hasIndexer: boolean;
}

/** Models that one run estimates together. */
export interface Family {
  readonly models: readonly ModelName[];
  readonly ranks: number;
  /** In decode a layer's time depends on what the one before has prefetched, so each kind comes twice. */
  readonly decodeLayers: readonly Layer[];
  readonly prefillLayers: readonly Layer[];
  /** `indexers` has an entry for each layer, and for the MTP block. */
  specFor(indexers: readonly boolean[]): ModelSpec;
}

function cut(name: string, indexers: readonly boolean[], metadata: ModelSpec['metadata']): ModelSpec {
  const spec = readSpec(name);
  return {
    ...spec,
    metadata: { ...spec.metadata, block_count: indexers.length, leading_dense_block_count: 1, ...metadata },
  };
}

const MIX_A = { 'ffn_(gate|up)_exps': 'Q4_K', ffn_down_exps: 'Q5_K', 'indexer\\.proj': 'F32', '.': 'Q8_0' };

const glm5 = (hasIndexer: boolean, first: number, later: number): Layer => ({
  hasIndexer,
  'GLM-5': first,
  'GLM-5.3': later,
});
/** A layer without an indexer is KDA. */
const flash = (hasIndexer: boolean, count: number): Layer => ({ hasIndexer, 'GLM-5.3-Flash': count });

const FAMILIES: readonly Family[] = [
  {
    models: ['GLM-5', 'GLM-5.3'],
    ranks: 8,
    decodeLayers: [glm5(true, 3, 3), glm5(true, 1, 1), glm5(true, 74, 17), glm5(false, 0, 19), glm5(false, 0, 38)],
    prefillLayers: [glm5(true, 3, 3), glm5(true, 75, 18), glm5(false, 0, 57)],
    specFor: (indexers) => ({
      ...cut('plan-glm5-full', indexers, { 'attention.indexer.types': indexers }),
      types: MIX_A,
    }),
  },
  {
    models: ['GLM-5.3-Flash'],
    ranks: 4,
    decodeLayers: [flash(false, 3), flash(true, 11), flash(false, 11), flash(false, 20)],
    prefillLayers: [flash(false, 3), flash(true, 11), flash(false, 31)],
    specFor: (indexers) => cut('plan-glm5-next-full', indexers, { 'attention.head_count_kv': indexers.map(Number) }),
  },
];

/** Each with only those of the models, and the layers that they have. */
export function familiesOf(wanted: readonly ModelName[]): Family[] {
  return FAMILIES.flatMap((family) => {
    const models = family.models.filter((model) => wanted.includes(model));
    const used = (layers: readonly Layer[]): Layer[] => layers.filter((each) => models.some((model) => each[model]));
    const layers = { decodeLayers: used(family.decodeLayers), prefillLayers: used(family.prefillLayers) };
    return models.length > 0 ? { ...family, models, ...layers } : [];
  });
}

/** Writes the headers of those layers and the MTP block. The weights are holes. */
export function writeHeaders(path: string, family: Family, layers: readonly Layer[]): void {
  writeModel(family.specFor([...layers.map(({ hasIndexer }) => hasIndexer), true]), path, true);
}

/**
 * What comes before the layers, each layer, and what follows them. A layer ends with the all-reduce of its output,
 * since a long step's two halves are then at the same point. Under mHC that is an operation of its own.
 */
export function partsOf(work: readonly Work[], layers: readonly Layer[]): Work[][] {
  const norms = [...layers.map((_, index) => `blk.${index}.attn_norm`), 'output_norm'];
  const endOf = (name: string): number =>
    1 + work.findLastIndex((item) => item.kind === 'launch' && item.operation === name);
  const ends = norms.map((name) => endOf(`${name}_input`) || endOf(name));
  if (ends.includes(0)) throw new Error(`the step lacks one of ${norms.join(', ')}`);
  return [0, ...ends].map((start, part) => work.slice(start, ends[part]));
}

/** How often each of those parts comes in a step of the whole model. */
export const repeatsOf = (model: ModelName, layers: readonly Layer[]): number[] => [
  1,
  ...layers.map((each) => each[model] ?? 0),
  1,
];
