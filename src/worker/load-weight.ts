import { closeSync, openSync, readSync } from 'node:fs';
import { loadAddon } from '../addon/load.js';
import type { Device, FileSource } from '../addon/types.js';
import { messageOf, UserError } from '../errors.js';
import { readScales } from '../gguf/tensor-scales.js';
import type { WeightShare } from '../model/shard-plan.js';
import type { RankTensors } from './rank-tensors.js';

/** Only for whole rows, which lie end to end. */
function readRows({ path, spans }: FileSource): Uint8Array {
  const bytes = new Uint8Array(spans.reduce((sum, { run, count }) => sum + run * count, 0));
  const fd = openSync(path, 'r');
  try {
    let filled = 0;
    for (const { offset, run, count } of spans) {
      if (readSync(fd, bytes, filled, run * count, offset) !== run * count) {
        throw new Error(`${path} was cut short after its header was read`);
      }
      filled += run * count;
    }
  } finally {
    closeSync(fd);
  }
  return bytes;
}

function decode({ tensor, source }: WeightShare): Float32Array {
  const values = loadAddon().dequantize(tensor.type.id, readRows(source));
  for (let i = 0; i < values.length; i++) {
    if (!Number.isFinite(values[i])) throw new Error(`it holds ${values[i]}, so ${source.path} is damaged`);
  }
  return values;
}

/** Transposes each group, so that it comes out `rows` x `cols`. */
function transpose(values: Float32Array, rows: number, cols: number): Float32Array {
  const transposed = new Float32Array(values.length);
  for (let start = 0; start < values.length; start += rows * cols) {
    for (let col = 0; col < cols; col++) {
      for (let row = 0; row < rows; row++)
        transposed[start + row * cols + col] = values[start + col * rows + row] as number;
    }
  }
  return transposed;
}

/** Reads a rank's share of one weight into the place that was allocated for it. */
export function loadWeight(device: Device, tensors: RankTensors, name: string, share: WeightShare): void {
  try {
    const { tensor, form, shape, source } = share;
    const scaleAt = readScales(tensor);
    // A group lies within one expert, so its first span tells its scale.
    const starts = source.spans.filter((_, index) => index % (source.spans.length / shape.groups) === 0);
    const scales = shape.scaled ? Float32Array.from(starts, ({ offset }) => scaleAt(offset)) : undefined;
    if (form === 'floats') {
      const values = decode(share);
      device.write(tensors.buffer(name), scales ? values.map((value) => value * (scales[0] as number)) : values);
      return;
    }
    const blocks = form === 'packed' ? source : loadAddon().toHalves(transpose(decode(share), shape.rows, shape.cols));
    device.load(tensors.matrix(name), blocks, scales);
  } catch (error) {
    throw new UserError(`cannot load the tensor ${share.tensor.name}: ${messageOf(error)}`);
  }
}
