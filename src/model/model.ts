import { loadAddon } from '../addon/load.js';
import { type CacheFormat, FP8_BLOCK } from '../addon/types.js';
import { UserError } from '../errors.js';
import type { TensorInfo } from '../gguf/header.js';
import { type ModelFile, openModelFile } from '../gguf/model-file.js';
import { TENSOR_TYPES } from '../gguf/tensor-types.js';
import { type ModelConfig, readConfig } from './config.js';
import { type TensorTable, tensorTable, type WeightEntry } from './tensor-table.js';

/** A model whose headers have passed every check. No weight has been read. */
export interface Model {
  readonly file: ModelFile;
  readonly config: ModelConfig;
  readonly weights: readonly WeightEntry[];
}

export function tensorOf(file: ModelFile, name: string): TensorInfo {
  const tensor = file.tensors.get(name);
  if (!tensor) throw new UserError(`the model lacks the tensor ${name}`);
  return tensor;
}

function requireShape(tensor: TensorInfo, shape: readonly number[]): void {
  // Writers differ on whether they keep outer dimensions of 1.
  const bare = (sizes: readonly number[]): string => sizes.join().replace(/^(1,)+/, '');
  if (bare(tensor.shape) === bare(shape)) return;
  throw new UserError(
    `the tensor ${tensor.name} has the shape [${tensor.shape.join(', ')}], but the metadata calls for [${shape.join(', ')}]`,
  );
}

function requireServedType({ name, type }: TensorInfo): void {
  const { tensorTypes } = loadAddon();
  if (tensorTypes.includes(type.id)) return;
  const served = TENSOR_TYPES.filter(({ id }) => tensorTypes.includes(id)).map((each) => each.name);
  throw new UserError(
    `the tensor ${name} is ${type.name}, which is not supported; these are: ${served.sort().join(', ')}`,
  );
}

function requireTensors(file: ModelFile, { weights, idle }: TensorTable): void {
  for (const weight of weights) {
    const tensor = tensorOf(file, weight.tensor);
    requireServedType(tensor);
    requireShape(tensor, weight.shape);
  }
  const served = new Set(weights.map(({ tensor }) => tensor));
  for (const tensor of file.tensors.values()) {
    if (served.has(tensor.name)) continue;
    if (!idle.has(tensor.name)) {
      throw new UserError(
        `the model has a tensor ${tensor.name} that its architecture has no use for: leaving it out would serve a different model`,
      );
    }
    requireShape(tensor, idle.get(tensor.name) ?? tensor.shape);
  }
}

function requireFp8Keys({ attention: { latent, rotary, grouped } }: ModelConfig): void {
  if (grouped)
    throw new UserError('--kv-cache-dtype fp8 is not supported with grouped-query attention: leave the flag out');
  if (latent % FP8_BLOCK === 0 && rotary < FP8_BLOCK) return;
  throw new UserError(
    `--kv-cache-dtype fp8 needs a latent that is a multiple of ${FP8_BLOCK} wide and a rotary part narrower than that, ` +
      `but this model's are ${latent} and ${rotary}: leave the flag out`,
  );
}

/** Reads and checks the model at `path`: a whole file, any part of a split one, or the folder that holds it. */
export function openModel(path: string, cacheFormat: CacheFormat = 'f16'): Model {
  const file = openModelFile(path);
  const config = { ...readConfig(file), cacheFormat };
  if (cacheFormat === 'fp8') requireFp8Keys(config);
  return checkedModel(file, config);
}

export function checkedModel(file: ModelFile, config: ModelConfig): Model {
  const table = tensorTable(config, (name) => file.tensors.has(name));
  requireTensors(file, table);
  return { file, config, weights: table.weights };
}
