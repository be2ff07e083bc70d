// Every tensor that a model's file should hold, gathered from its layers. Checking, sharding, memory planning and
// loading all derive from this one list.
import { UserError } from '../errors.js';
import type { TensorInfo } from '../gguf/header.js';
import type { ModelFile } from '../gguf/model-file.js';
import { ownerOf, requireScaleOf } from '../gguf/tensor-scales.js';
import { isServed, SERVED_TYPES } from '../gguf/tensor-types.js';
import type { UnusedTensor, WeightSpec } from './specs.js';

export interface TensorTable {
  readonly file: ModelFile;
  /** In the order of loading. */
  readonly weights: readonly WeightSpec[];
  readonly unused: readonly UnusedTensor[];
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
  if (isServed(type)) return;
  const served = SERVED_TYPES.map((each) => each.name);
  throw new UserError(
    `the tensor ${name} is ${type.name}, which is not supported; these are: ${served.sort().join(', ')}`,
  );
}

/** Refuses a tensor that is missing, misshapen or unclaimed. Any matrix may have a scale. */
export function checkTensors<Table extends TensorTable>(table: Table): Table {
  const { file, weights, unused } = table;
  for (const weight of weights) {
    const tensor = tensorOf(file, weight.tensor);
    requireServedType(tensor);
    requireShape(tensor, weight.shape);
  }
  const claimed = new Map([...unused, ...weights].map(({ tensor, shape }) => [tensor, shape]));
  for (const tensor of file.tensors.values()) {
    const owner = file.tensors.get(ownerOf(tensor.name)) ?? tensor;
    if (owner !== tensor && claimed.has(owner.name) && (claimed.get(owner.name) ?? owner.shape).length > 1) {
      requireScaleOf(tensor, owner);
    } else if (!claimed.has(tensor.name)) {
      throw new UserError(
        `the model has a tensor ${tensor.name} that its architecture has no use for: leaving it out would serve a different model`,
      );
    }
    requireShape(tensor, claimed.get(tensor.name) ?? tensor.shape);
  }
  return table;
}
