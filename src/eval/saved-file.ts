// The file of `octavo eval --save`. It is written and read a position at a time. Version 1, in 32 bits, little-endian:
//
//   "OCTAVOEV", the version, and then records: a length in bytes, the CRC-32 of those bytes, and the bytes
//   the first record     JSON: `model`, `vocabulary` (a SHA-256 of the tokens' spellings), `vocabularySize`, `context`
//   the second           the chunks' tokens
//   each later one       a scored position: the next token's logprob, then n token ids, then their n logprobs
import { closeSync, existsSync, fstatSync, openSync, readSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { crc32 } from 'node:zlib';
import { messageOf, UserError } from '../errors.js';
import type { Prediction } from './scores.js';

const [MAGIC, VERSION] = ['OCTAVOEV', 1];

export interface SavedHead {
  readonly model: string;
  readonly vocabulary: string;
  readonly vocabularySize: number;
  readonly context: number;
}

const bytesOf = ({ buffer, byteOffset, byteLength }: ArrayBufferView): Buffer =>
  Buffer.from(buffer, byteOffset, byteLength);

function naming<Result>(what: string, work: () => Result): Result {
  try {
    return work();
  } catch (error) {
    throw error instanceof UserError ? error : new UserError(`cannot ${what}: ${messageOf(error)}`);
  }
}

function startsWithMagic(fd: number): boolean {
  const magic = Buffer.alloc(MAGIC.length);
  readSync(fd, magic, 0, magic.length, 0);
  return magic.toString('latin1') === MAGIC;
}

/** The file appears only once it is whole. */
export class SavedWriter {
  private readonly unfinished: string;
  private readonly fd: number;

  constructor(
    private readonly path: string,
    head: SavedHead,
    tokens: Int32Array,
  ) {
    this.unfinished = `${path}.${process.pid}.partial`;
    this.fd = naming(`write ${path}`, () => {
      if (existsSync(path)) this.requireReplaceable();
      return openSync(this.unfinished, 'wx');
    });
    this.write(Buffer.from(MAGIC), Uint32Array.of(VERSION));
    this.writeRecord(Buffer.from(JSON.stringify(head)));
    this.writeRecord(tokens);
  }

  add({ logprob, tokens, logprobs }: Prediction): void {
    this.writeRecord(Float32Array.of(logprob), tokens, logprobs);
  }

  finish(): void {
    naming(`write ${this.path}`, () => renameSync(this.unfinished, this.path));
  }

  close(): void {
    closeSync(this.fd);
    rmSync(this.unfinished, { force: true });
  }

  /** A slip of the shell must not cost a model or a text. */
  private requireReplaceable(): void {
    const fd = openSync(this.path, 'r');
    try {
      if (fstatSync(fd).size > 0 && !startsWithMagic(fd))
        throw new UserError(`${this.path} exists and was not saved by octavo eval, so it is not replaced`);
    } finally {
      closeSync(fd);
    }
  }

  private writeRecord(...parts: ArrayBufferView[]): void {
    const bytes = Buffer.concat(parts.map(bytesOf));
    this.write(Uint32Array.of(bytes.length, crc32(bytes)), bytes);
  }

  private write(...parts: ArrayBufferView[]): void {
    naming(`write ${this.path}`, () => writeFileSync(this.fd, Buffer.concat(parts.map(bytesOf))));
  }
}

export class SavedReader {
  readonly head: SavedHead;
  readonly tokens: Int32Array;
  private readonly fd: number;
  private readonly size: number;
  private at: number = MAGIC.length;

  constructor(private readonly path: string) {
    this.fd = naming(`read ${path}`, () => openSync(path, 'r'));
    try {
      this.size = fstatSync(this.fd).size;
      if (!naming(`read ${path}`, () => startsWithMagic(this.fd)))
        throw new UserError(`${path} was not saved by octavo eval`);
      const [version] = new Uint32Array(this.read(4));
      if (version !== VERSION)
        throw new UserError(`${path} has the format version ${version}, which needs a later Octavo`);
      this.head = JSON.parse(Buffer.from(this.readRecord()).toString()) as SavedHead;
      this.tokens = new Int32Array(this.readRecord());
    } catch (error) {
      this.close();
      throw error;
    }
  }

  /** By their lengths alone, so that a file that was cut is refused before the model loads. */
  requireRecords(count: number): void {
    const first = this.at;
    for (let left = count; left > 0; left--) {
      const [length = 0] = new Uint32Array(this.read(8));
      this.at += length;
    }
    if (this.at > this.size) this.refuse('is cut short');
    this.at = first;
  }

  next(): Prediction {
    const record = this.readRecord();
    const count = (record.byteLength - 4) / 8;
    const [logprob = 0] = new Float32Array(record, 0, 1);
    return { logprob, tokens: new Int32Array(record, 4, count), logprobs: new Float32Array(record, 4 + 4 * count) };
  }

  close(): void {
    closeSync(this.fd);
  }

  private readRecord(): ArrayBuffer {
    const [length = 0, checksum] = new Uint32Array(this.read(8));
    const bytes = this.read(length);
    if (length === 0 || crc32(new Uint8Array(bytes)) !== checksum) this.refuse('is damaged');
    return bytes;
  }

  private read(length: number): ArrayBuffer {
    if (this.at + length > this.size) this.refuse('is cut short');
    const bytes = new Uint8Array(length);
    naming(`read ${this.path}`, () => readSync(this.fd, bytes, 0, length, this.at));
    this.at += length;
    return bytes.buffer;
  }

  private refuse(why: string): never {
    throw new UserError(`${this.path} ${why}: save it again`);
  }
}
