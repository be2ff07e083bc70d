// What a file's metadata says of its model. The architectures' differences all end here, as values.
import type { ModelFile } from '../gguf/model-file.js';
import { architectureNamed } from './architectures/index.js';
import type { LayerSpec } from './layers/decoder.js';
import { size, width } from './sizes.js';
import { checkKeys } from './unserved-keys.js';

export interface ModelConfig {
  readonly architecture: string;
  readonly vocabularySize: number;
  readonly contextLength: number;
  /** The context unless the user asks for more: less than `contextLength` where only that much can be served exactly. */
  readonly defaultLength: number;
  readonly hiddenSize: number;
  readonly epsilon: number;
  readonly ropeFrequencies: Float32Array;
  /** The trunk. */
  readonly layers: readonly LayerSpec[];
  /** They follow it in the file, unless they have been stripped. */
  readonly mtpLayers: readonly LayerSpec[];
  /** What the user should be told of how the file was read. */
  readonly notices: readonly string[];
}

const MAX_LAYERS = 1024;

export function readConfig(file: ModelFile): ModelConfig {
  const architecture = file.metadata.string('general.architecture');
  const read = architectureNamed(architecture);
  const unknown = checkKeys(file.metadata, architecture, read.ownKeys).join(', ');
  const notices = unknown ? [`these keys of the model are unknown, and are ignored: ${unknown}`] : [];
  const keys = file.metadata.under(architecture);
  const contextLength = size(keys, 'context_length');
  const hiddenSize = width(keys, 'embedding_length');
  const blocks = size(keys, 'block_count', { max: MAX_LAYERS });
  const trunk = blocks - size(keys, 'nextn_predict_layers', { min: 0, max: blocks - 1, fallback: 0 });
  const { layers, ropeFrequencies, defaultLength = contextLength } = read({ file, keys, blocks, trunk, notices });
  return {
    architecture,
    vocabularySize: size(keys, 'vocab_size', { fallback: file.tensors.get('token_embd.weight')?.shape[0] }),
    contextLength,
    defaultLength,
    hiddenSize,
    epsilon: keys.number('attention.layer_norm_rms_epsilon'),
    ropeFrequencies,
    layers: layers.slice(0, trunk),
    mtpLayers: layers.slice(trunk),
    notices,
  };
}
