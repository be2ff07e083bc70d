import { closeSync, fstatSync, openSync, readSync } from 'node:fs';
import { messageOf, UserError } from '../errors.js';
import { Cursor } from './cursor.js';
import { Metadata, type MetadataValue } from './metadata.js';
import { bytesOf, TENSOR_TYPES, type TensorType, unsizedType } from './tensor-types.js';

export interface TensorInfo {
  readonly name: string;
  /** Row-major, the contiguous dimension last: the reverse of the file's own order. */
  readonly shape: readonly number[];
  readonly type: TensorType;
  readonly path: string;
  /** From the start of the file. */
  readonly offset: number;
  readonly bytes: number;
  /** The tensor that multiplies this one: see tensor-scales.ts. */
  readonly scale?: TensorInfo;
}

/** One file: a whole model or a part of one. */
export interface GgufPart {
  readonly path: string;
  readonly metadata: Metadata;
  readonly tensors: readonly TensorInfo[];
}

const MAX_NAME_BYTES = 65_535;
const MAX_STRING_BYTES = 64 << 20;
const MAX_ITEMS = 1 << 22;
const MAX_DIMENSIONS = 4;
const MAX_NESTING = 4;
const STRING = 8;
const ARRAY = 9;

const narrow = (value: bigint): number | bigint => (Number.isSafeInteger(Number(value)) ? Number(value) : value);

/** By GGUF's value type: the size in bytes, and the reader. */
const SCALARS = new Map<number, [number, (buffer: Buffer, at: number) => MetadataValue]>([
  [0, [1, (buffer, at) => buffer.readUInt8(at)]],
  [1, [1, (buffer, at) => buffer.readInt8(at)]],
  [2, [2, (buffer, at) => buffer.readUInt16LE(at)]],
  [3, [2, (buffer, at) => buffer.readInt16LE(at)]],
  [4, [4, (buffer, at) => buffer.readUInt32LE(at)]],
  [5, [4, (buffer, at) => buffer.readInt32LE(at)]],
  [6, [4, (buffer, at) => buffer.readFloatLE(at)]],
  [7, [1, (buffer, at) => buffer.readUInt8(at) !== 0]],
  [10, [8, (buffer, at) => narrow(buffer.readBigUInt64LE(at))]],
  [11, [8, (buffer, at) => narrow(buffer.readBigInt64LE(at))]],
  [12, [8, (buffer, at) => buffer.readDoubleLE(at)]],
]);

function damaged(cursor: Cursor, what: string): UserError {
  return new UserError(`${cursor.path} is damaged: ${what}`);
}

function readCount(cursor: Cursor, what: string): number {
  const count = cursor.u64();
  cursor.require(count);
  if (count > MAX_ITEMS) throw damaged(cursor, `it claims ${count} ${what}, and the limit is ${MAX_ITEMS}`);
  return count;
}

function readValue(cursor: Cursor, key: string, type: number, depth: number): MetadataValue {
  if (type === STRING) return cursor.string(MAX_STRING_BYTES);
  if (type === ARRAY) {
    if (depth === MAX_NESTING) throw damaged(cursor, `${key} nests lists more than ${MAX_NESTING} deep`);
    const itemType = cursor.u32();
    const length = readCount(cursor, `items in ${key}`);
    return Array.from({ length }, () => readValue(cursor, key, itemType, depth + 1));
  }
  const scalar = SCALARS.get(type);
  if (!scalar) throw damaged(cursor, `${key} has the unknown value type ${type}`);
  return cursor.read(...scalar);
}

function readMetadata(cursor: Cursor, count: number): Metadata {
  const values = new Map<string, MetadataValue>();
  for (let i = 0; i < count; i++) {
    const key = cursor.string(MAX_NAME_BYTES);
    if (key === '') throw damaged(cursor, 'a metadata key is empty');
    if (values.has(key)) throw damaged(cursor, `the key ${key} appears twice`);
    values.set(key, readValue(cursor, key, cursor.u32(), 0));
  }
  return new Metadata(values);
}

/** The offset that this gives is still relative to the data section. */
function readTensor(cursor: Cursor): TensorInfo {
  const name = cursor.string(MAX_NAME_BYTES);
  const dimensions = cursor.u32();
  if (dimensions < 1 || dimensions > MAX_DIMENSIONS) throw damaged(cursor, `${name} has ${dimensions} dimensions`);
  const shape = Array.from({ length: dimensions }, () => cursor.u64()).reverse();
  const typeId = cursor.u32();
  const type = TENSOR_TYPES.find(({ id }) => id === typeId) ?? unsizedType(typeId);
  const width = shape.at(-1) ?? 0;
  if (width % type.blockSize !== 0) {
    throw damaged(cursor, `the rows of ${name} have ${width} values, which is not whole ${type.name} blocks`);
  }
  const values = shape.reduce((product, size) => product * size);
  return { name, shape, type, path: cursor.path, offset: cursor.u64(), bytes: bytesOf(type, values) };
}

/** Says what a file is when it is not a GGUF. */
function requireMagic(fd: number, path: string): void {
  const buffer = Buffer.alloc(64);
  const start = buffer.toString('latin1', 0, readSync(fd, buffer, 0, buffer.length, 0));
  if (start.startsWith('GGUF')) return;
  if (start === '') throw new UserError(`${path} is empty: download it again`);
  if (/^(\xef\xbb\xbf)?version https:\/\/git-lfs/.test(start)) {
    throw new UserError(`${path} is a Git LFS pointer, not the model itself: run "git lfs pull" in its repository`);
  }
  let hint = '';
  if (/^\s*<(!doctype|html|\?xml)/i.test(start)) hint = ': it is a web page, probably saved in place of the download';
  else if (start.slice(8).startsWith('{"')) hint = ': it looks like safetensors, which has to be converted first';
  else if (/^\0+$/.test(start)) hint = ': it starts with zeros, as an unfinished download does';
  throw new UserError(`${path} is not a GGUF file${hint}`);
}

function requireVersion(cursor: Cursor): void {
  const version = cursor.u32();
  // Version 3 only added the big-endian variant, so version 2 reads the same.
  if (version === 2 || version === 3) return;
  if (version !== 0 && (version & 0xffff) === 0) {
    throw new UserError(`${cursor.path} is a big-endian GGUF; only little-endian is read`);
  }
  throw new UserError(`${cursor.path} is GGUF version ${version}; versions 2 and 3 are read`);
}

function requireLayout(cursor: Cursor, tensors: readonly TensorInfo[], alignment: number, size: number): void {
  const inOrder = tensors.toSorted((a, b) => a.offset - b.offset);
  let end = 0;
  for (const { name, offset, bytes } of inOrder) {
    if (offset % alignment !== 0) throw damaged(cursor, `${name} is not aligned to ${alignment} bytes`);
    if (offset < end) throw damaged(cursor, `${name} overlaps the tensor before it`);
    end = offset + bytes;
  }
  const lost = inOrder.find(({ offset, bytes }) => offset + bytes > size);
  if (lost) {
    throw new UserError(
      `${cursor.path} is cut short: it has ${size} bytes of ${end}, and ends before ${lost.name} does. Download it again`,
    );
  }
}

function readOpenPart(fd: number, path: string): GgufPart {
  const { size } = fstatSync(fd);
  requireMagic(fd, path);
  const cursor = new Cursor(fd, size, path);
  cursor.u32(); // The magic.
  requireVersion(cursor);
  const tensorCount = readCount(cursor, 'tensors');
  const metadata = readMetadata(cursor, readCount(cursor, 'metadata keys'));
  const relative = Array.from({ length: tensorCount }, () => readTensor(cursor));
  const alignment = metadata.integer('general.alignment', 32);
  if (!Number.isInteger(Math.log2(alignment))) throw damaged(cursor, `general.alignment is ${alignment}`);
  const dataStart = Math.ceil(cursor.position / alignment) * alignment;
  const tensors = relative.map((tensor) => ({ ...tensor, offset: dataStart + tensor.offset }));
  requireLayout(cursor, tensors, alignment, size);
  return { path, metadata, tensors };
}

/** All values of a small F32 tensor. */
export function readFloats({ path, offset, bytes }: TensorInfo): Float32Array {
  const values = new Float32Array(bytes / 4);
  const fd = openSync(path, 'r');
  try {
    if (readSync(fd, values, 0, bytes, offset) < bytes) throw new UserError(`${path} was cut short while in use`);
    return values;
  } finally {
    closeSync(fd);
  }
}

/** Reads one file's header, and checks that the file holds every tensor that it lists. */
export function readPart(path: string): GgufPart {
  let fd: number;
  try {
    fd = openSync(path, 'r');
  } catch (error) {
    throw new UserError(`cannot open ${path}: ${messageOf(error)}`);
  }
  try {
    return readOpenPart(fd, path);
  } finally {
    closeSync(fd);
  }
}
