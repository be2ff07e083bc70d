// NAME.scale multiplies all of NAME.weight, as NVFP4 checkpoints need: one float32, or one for each expert.
// NAME.input_scale is for engines that round a matmul's input to 4 bits. It is divided out again there, so it is no
// part of the model, and is not read.
import { UserError } from '../errors.js';
import { readFloats, type TensorInfo } from './header.js';

/** The name of the tensor that a `.scale` or an `.input_scale` belongs to. Any other name comes back as it is. */
export const ownerOf = (name: string): string => name.replace(/\.(input_)?scale$/, '.weight');

export function requireScaleOf({ name, type, shape, bytes }: TensorInfo, weight: TensorInfo): void {
  const counts = [...new Set([1, weight.shape.length === 3 ? weight.shape[0] : 1])];
  if (type.name === 'F32' && counts.includes(bytes / 4)) return;
  throw new UserError(
    `the tensor ${name} is ${type.name} [${shape.join(', ')}], but a scale of ${weight.name} must be F32 [${counts.join('] or [')}]`,
  );
}

/** Reads a tensor's scales, and gives the one that applies at an offset in the tensor's file: 1 if it has none. */
export function readScales({ scale, offset, bytes }: TensorInfo): (at: number) => number {
  if (!scale) return () => 1;
  const values = readFloats(scale);
  const bad = values.find((value) => !Number.isFinite(value));
  if (bad !== undefined) throw new UserError(`${scale.name} holds ${bad}, so ${scale.path} is damaged`);
  return (at) => values[Math.floor(((at - offset) * values.length) / bytes)] as number;
}
