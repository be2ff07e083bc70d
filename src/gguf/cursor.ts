import { readSync } from 'node:fs';
import { UserError } from '../errors.js';

const WINDOW_BYTES = 1 << 20;

/** Reads a file's header front to back, and refuses to run past the file's end. */
export class Cursor {
  private window: Buffer = Buffer.alloc(0);
  private windowStart = 0;
  position = 0;

  constructor(
    private readonly fd: number,
    private readonly size: number,
    readonly path: string,
  ) {}

  /** Fails unless `bytes` more are there, so that a damaged count cannot ask for a huge allocation. */
  require(bytes: number): void {
    if (bytes > this.size - this.position) {
      throw new UserError(`${this.path} ends inside its header, at ${this.size} bytes: it is cut short or damaged`);
    }
  }

  /** Consumes `bytes` and gives them to `decode` as a buffer and an offset in it. */
  read<T>(bytes: number, decode: (buffer: Buffer, offset: number) => T): T {
    this.require(bytes);
    if (this.position + bytes > this.windowStart + this.window.length) this.refill(bytes);
    const offset = this.position - this.windowStart;
    this.position += bytes;
    return decode(this.window, offset);
  }

  u32(): number {
    return this.read(4, (buffer, at) => buffer.readUInt32LE(at));
  }

  /** A size, count or offset. One past 2^53 loses digits, but then fails every check against the file's size. */
  u64(): number {
    return this.read(8, (buffer, at) => buffer.readUInt32LE(at) + buffer.readUInt32LE(at + 4) * 2 ** 32);
  }

  string(limit: number): string {
    const length = this.u64();
    this.require(length);
    if (length > limit) throw new UserError(`${this.path} is damaged: its header holds a string of ${length} bytes`);
    // Buffer keeps a leading U+FEFF, which TextDecoder would drop from a token.
    return this.read(length, (buffer, at) => buffer.toString('utf8', at, at + length));
  }

  private refill(bytes: number): void {
    this.window = Buffer.allocUnsafe(Math.min(Math.max(bytes, WINDOW_BYTES), this.size - this.position));
    this.windowStart = this.position;
    for (let filled = 0; filled < this.window.length; ) {
      const count = readSync(this.fd, this.window, filled, this.window.length - filled, this.position + filled);
      if (count === 0) throw new UserError(`${this.path} was cut short while it was being read`);
      filled += count;
    }
  }
}
