// Writes GGUF files for tests. It shares no code with the reader.
import { closeSync, ftruncateSync, openSync, writeSync } from 'node:fs';
import { bytesOf, type TensorType } from '../../src/gguf/tensor-types.js';

/** Plain numbers are written as u32, and these as the type that they name. */
export type Value = string | boolean | number | { readonly f32: number } | { readonly i32: number } | readonly Value[];

export interface TensorToWrite {
  readonly name: string;
  /** Row-major. */
  readonly shape: readonly number[];
  readonly type: TensorType;
  /** Absent leaves a hole, which reads as zeros and takes no disk. */
  readonly pieces?: (() => Iterable<Uint8Array>) | undefined;
}

const ALIGNMENT = 32;
const align = (bytes: number): number => Math.ceil(bytes / ALIGNMENT) * ALIGNMENT;
const u32 = (value: number): Buffer => Buffer.from(Uint32Array.of(value).buffer);
const u64 = (value: number): Buffer => Buffer.from(BigUint64Array.of(BigInt(value)).buffer);
const text = (value: string): Buffer => Buffer.concat([u64(Buffer.byteLength(value)), Buffer.from(value)]);

function encode(value: Value): [type: number, bytes: Buffer] {
  if (typeof value === 'string') return [8, text(value)];
  if (typeof value === 'boolean') return [7, Buffer.of(Number(value))];
  if (typeof value === 'number') return [4, u32(value)];
  if ('f32' in value) return [6, Buffer.from(Float32Array.of(value.f32).buffer)];
  if ('i32' in value) return [5, u32(value.i32)];
  const items = value.map(encode);
  return [9, Buffer.concat([u32(items[0]?.[0] ?? 4), u64(items.length), ...items.map(([, bytes]) => bytes)])];
}

export function writeGguf(
  path: string,
  metadata: Readonly<Record<string, Value>>,
  tensors: readonly TensorToWrite[],
): void {
  let end = 0;
  const placed = tensors.map((tensor) => {
    const offset = end;
    end = align(
      offset +
        bytesOf(
          tensor.type,
          tensor.shape.reduce((a, b) => a * b),
        ),
    );
    return { ...tensor, offset };
  });
  const header = Buffer.concat([
    Buffer.from('GGUF'),
    u32(3),
    u64(tensors.length),
    u64(Object.keys(metadata).length),
    ...Object.entries(metadata).flatMap(([key, value]) => {
      const [type, bytes] = encode(value);
      return [text(key), u32(type), bytes];
    }),
    ...placed.flatMap(({ name, shape, type, offset }) => [
      text(name),
      u32(shape.length),
      ...shape.toReversed().map(u64),
      u32(type.id),
      u64(offset),
    ]),
  ]);
  const fd = openSync(path, 'w');
  try {
    writeSync(fd, header);
    ftruncateSync(fd, align(header.length) + end);
    for (const { offset, pieces } of placed) {
      let position = align(header.length) + offset;
      for (const piece of pieces?.() ?? []) position += writeSync(fd, piece, 0, piece.length, position);
    }
  } finally {
    closeSync(fd);
  }
}
