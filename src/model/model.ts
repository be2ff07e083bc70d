// A model: its file, its config, and the layers that are built from those.
import type { CacheFormat } from '../addon/types.js';
import { type ModelFile, openModelFile } from '../gguf/model-file.js';
import { type ModelConfig, readConfig } from './config.js';
import { type IndexPattern, withIndexPattern } from './index-pattern.js';
import { type DecoderLayer, decoderLayer } from './layers/decoder.js';
import { embedding, lmHead } from './layers/embedding.js';
import { hyperNorm } from './layers/hyper-connection.js';
import { type BlockContext, combine, notServed } from './layers/layer.js';
import { type ModelEnds, type Mtp, mtp } from './layers/mtp.js';
import { hiddenStates, type ResidualNorm, residualNorm } from './layers/residual.js';
import { stepInputs, stepRuns } from './layers/step.js';
import { type ActivationSpec, type CacheSpec, tensorName } from './specs.js';
import { checkTensors, type TensorTable } from './tensor-table.js';

/** What the user chooses. */
export interface ModelOptions {
  readonly cacheFormat: CacheFormat;
  /** Whether the first MTP layer is served. */
  readonly mtp: boolean;
}

export interface Network extends ModelEnds {
  readonly runs: typeof stepRuns | undefined;
  readonly layers: readonly DecoderLayer[];
  readonly outputNorm: ResidualNorm;
  readonly mtp: Mtp | undefined;
}

/** No weight has been read. */
export interface Model extends TensorTable {
  readonly config: ModelConfig;
  readonly options: ModelOptions;
  readonly network: Network;
  readonly activations: readonly ActivationSpec[];
  readonly cache: readonly CacheSpec[];
  /** Where attention is sparse, a step with a longer sequence than this needs the sparse program. */
  readonly topK: number | undefined;
}

const distinct = <Spec extends { name: string }>(specs: readonly Spec[]): Spec[] => [
  ...new Map(specs.map((spec) => [spec.name, spec])).values(),
];

/** The file's tensors are not checked. */
export function buildModel(file: ModelFile, config: ModelConfig, options: ModelOptions): Model {
  const { hiddenSize, vocabularySize, epsilon, ropeFrequencies } = config;
  const has = (name: string): boolean => file.tensors.has(tensorName(name));
  const states = hiddenStates(hiddenSize, 2 * ropeFrequencies.length);
  const context = { hiddenSize, vocabularySize, epsilon, cacheFormat: options.cacheFormat, has, ...states };
  const block = (index: number): BlockContext => ({ ...context, index, at: `blk.${index}.` });

  const ends = {
    inputs: stepInputs(context, ropeFrequencies),
    embedding: embedding('token_embd', context),
    lmHead: lmHead(has('output') ? 'output' : 'token_embd', context),
  };
  const layers = config.layers.map((spec, index) => decoderLayer(spec, block(index)));
  const streams = config.layers[0]?.residual;
  const outputNorm = streams
    ? hyperNorm('output_norm', undefined, streams, context)
    : residualNorm('output_norm', context);
  const runs = combine(...layers).cache.some(({ per }) => per === 'snapshot') ? stepRuns : undefined;
  const mtpLayers = config.mtpLayers.map((spec, index) => {
    const own = block(layers.length + index);
    return mtp(decoderLayer(spec, own), ends, own);
  });
  const network = { ...ends, runs, layers, outputNorm, mtp: options.mtp ? mtpLayers[0] : undefined };
  const trunk = [ends.inputs, runs, ends.embedding, ...layers, outputNorm, ends.lmHead];
  const { weights, activations, cache, unused } = combine(...trunk, network.mtp, ...mtpLayers.map(notServed));
  const tables = { weights: distinct(weights), activations: distinct(activations), cache, unused };
  const topK = layers.find(({ attention }) => attention.topK)?.attention.topK;
  return { file, config, options, network, ...tables, topK };
}

const NO_FP8 =
  '--kv-cache-dtype fp8 has no effect: the cache of grouped-query attention is float16, and twice as large';

/** Reads and checks the model at `path`: a whole file, any part of a split one, or the folder that holds it. */
export function openModel(path: string, cacheFormat: CacheFormat = 'f16', indexPattern?: IndexPattern): Model {
  const file = openModelFile(path);
  const config = withIndexPattern(readConfig(file), indexPattern);
  const lacksFp8 = cacheFormat === 'fp8' && config.layers.some(({ attention }) => attention.kind === 'gqa');
  const notices = [...config.notices, ...(lacksFp8 ? [NO_FP8] : [])];
  const options = { cacheFormat: lacksFp8 ? 'f16' : cacheFormat, mtp: false };
  return checkTensors(buildModel(file, { ...config, notices }, options));
}
