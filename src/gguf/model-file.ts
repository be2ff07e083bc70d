import { UserError } from '../errors.js';
import { type GgufPart, readPart, type TensorInfo } from './header.js';
import { locateParts } from './locate.js';
import type { Metadata } from './metadata.js';
import { ownerOf } from './tensor-scales.js';

/** A model's headers, whether it is one file or several. */
export interface ModelFile {
  readonly paths: readonly string[];
  readonly metadata: Metadata;
  readonly tensors: ReadonlyMap<string, TensorInfo>;
}

function requirePlace({ path, metadata }: GgufPart, index: number, count: number): void {
  // A merged file keeps the keys, with a count of 0.
  const claimedCount = Math.max(1, metadata.integer('split.count', 1));
  const claimedIndex = metadata.integer('split.no', 0);
  if (claimedCount === count && claimedIndex === index) return;
  const claim = claimedCount === 1 ? 'a whole model' : `part ${claimedIndex + 1} of ${claimedCount}`;
  throw new UserError(
    count === 1
      ? `${path} is ${claim}, but its name does not end as in NAME-00001-of-00002.gguf, so the others cannot be found`
      : `${path} is named as part ${index + 1} of ${count}, but its header says that it is ${claim}`,
  );
}

function mergeTensors(parts: readonly GgufPart[]): Map<string, TensorInfo> {
  const tensors = new Map<string, TensorInfo>();
  for (const tensor of parts.flatMap((part) => part.tensors)) {
    const earlier = tensors.get(tensor.name);
    if (earlier) throw new UserError(`${tensor.name} appears twice: in ${earlier.path} and in ${tensor.path}`);
    tensors.set(tensor.name, tensor);
  }
  for (const [name, scale] of tensors) {
    const weight = name.endsWith('.scale') && tensors.get(ownerOf(name));
    if (weight) tensors.set(weight.name, { ...weight, scale });
  }
  return tensors;
}

function requireOneSet(parts: readonly GgufPart[], expected: number, found: number): void {
  const foreign = parts.find(({ metadata }) => metadata.integer('split.tensors.count', expected) !== expected);
  if (foreign) throw new UserError(`${foreign.path} belongs to another model than the first part does`);
  if (found !== expected) {
    throw new UserError(`the parts hold ${found} tensors, but the first expects ${expected}: they are not one set`);
  }
}

/** Reads the headers of the model at `path`: a whole file, any part of a split one, or the folder that holds it. */
export function openModelFile(path: string): ModelFile {
  const paths = locateParts(path);
  const parts = paths.map(readPart);
  for (const [index, part] of parts.entries()) requirePlace(part, index, parts.length);
  const [{ metadata }] = parts as [GgufPart];
  const tensors = mergeTensors(parts);
  if (parts.length > 1) requireOneSet(parts, metadata.integer('split.tensors.count'), tensors.size);
  return { paths, metadata, tensors };
}
