// The file's tensors as plain float32, times their scales, a few rows at a time.
import { closeSync, openSync, readSync } from 'node:fs';
import { loadAddon } from '../../addon/load.js';
import { splitRows } from '../../checks/formulas.js';
import { UserError } from '../../errors.js';
import type { TensorInfo } from '../../gguf/header.js';
import { readScales } from '../../gguf/tensor-scales.js';
import { bytesOf } from '../../gguf/tensor-types.js';

export const colsOf = ({ shape }: TensorInfo): number => shape.at(-1) ?? 1;
export const rowBytesOf = (tensor: TensorInfo): number => bytesOf(tensor.type, colsOf(tensor));
export const rowsOf = (tensor: TensorInfo): number => tensor.bytes / rowBytesOf(tensor);

/** Where a byte of the file lies in its tensor, seen as one matrix. */
export function locate(tensor: TensorInfo, offset: number): { row: number; col: number } {
  const [within, rowBytes] = [offset - tensor.offset, rowBytesOf(tensor)];
  const { blockBytes, blockSize } = tensor.type;
  return { row: Math.floor(within / rowBytes), col: Math.floor((within % rowBytes) / blockBytes) * blockSize };
}

export class ReferenceFile {
  private readonly descriptors = new Map<string, number>();
  private readonly scales = new Map<TensorInfo, (at: number) => number>();

  /** `offset` is from the start of the tensor's file, and the bytes are whole blocks of one expert at most. */
  read(tensor: TensorInfo, offset: number, length: number): Float32Array {
    const { path, type } = tensor;
    const fd = this.descriptors.get(path) ?? openSync(path, 'r');
    this.descriptors.set(path, fd);
    const bytes = new Uint8Array(length);
    if (readSync(fd, bytes, 0, length, offset) !== length) throw new UserError(`${path} was cut short while in use`);
    const values = loadAddon().dequantize(type.id, bytes);
    if (!tensor.scale) return values;
    const scaleAt = this.scales.get(tensor) ?? readScales(tensor);
    this.scales.set(tensor, scaleAt);
    const scale = scaleAt(offset);
    return values.map((value) => value * scale);
  }

  rows(tensor: TensorInfo, first: number, count: number): Float32Array[] {
    const rowBytes = rowBytesOf(tensor);
    return splitRows(this.read(tensor, tensor.offset + first * rowBytes, count * rowBytes), colsOf(tensor));
  }

  close(): void {
    for (const fd of this.descriptors.values()) closeSync(fd);
    this.descriptors.clear();
  }
}
