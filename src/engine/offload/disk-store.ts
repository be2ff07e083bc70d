// The disk tier's folder: a file for each block, named after its key. A file appears whole or not at all, and is checked
// whenever it is read, so nothing that happens to the folder costs more than computing again.
import { randomUUID } from 'node:crypto';
import { constants, read, write } from 'node:fs';
import { access, type FileHandle, lstat, mkdir, open, readdir, rename, rm, statfs } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';
import pLimit from 'p-limit';
import { messageOf, UserError } from '../../errors.js';
import { MAX_BLOCKS, type OffloadPlan } from '../planning/offload.js';
import { KEY_PATTERN } from '../scheduler/offload/block-chain.js';
import type { DiskJob, DiskSettings, DiskTransfer } from '../scheduler/offload/types.js';
import type { Notify } from '../types.js';
import { headerBytes, headerOf } from './block-file.js';

const OWN_FILE = new RegExp(`^(${KEY_PATTERN})\\.kv(\\.[\\w-]+\\.partial)?$`);
const DEFAULT_SHARE = 0.5;
const WARNING_INTERVAL_MS = 60_000;
/** A file takes whole pages of this size. */
const DISK_GRAIN = 4096;

const [readAt, writeAt] = [promisify(read), promisify(write)];

interface Listed {
  readonly key: string;
  readonly bytes: number;
  readonly time: number;
}

/** The newest first, but each after the blocks before it, without which it is of no use. */
function byValue(files: Listed[]): Listed[] {
  const left = new Map(files.map((file) => [file.key.split('.')[0], file]));
  const ordered: Listed[][] = [];
  for (const { key } of files.sort((a, b) => b.time - a.time)) {
    const chain: Listed[] = [];
    for (let file = left.get(key.split('.')[0]); file; ) {
      const [own, parent] = file.key.split('.');
      chain.push(file);
      left.delete(own);
      file = left.get(parent);
    }
    ordered.push(chain.reverse());
  }
  return ordered.flat();
}

export class DiskStore {
  /** The last job of each key that has any. */
  private readonly jobs = new Map<string, Promise<unknown>>();
  private clearing: Promise<unknown> = Promise.resolve();
  private readonly buffers: Buffer[] = [];
  private readonly limit = pLimit(64);
  private warnedAt = Number.NEGATIVE_INFINITY;

  constructor(
    private readonly folder: string,
    private readonly host: Pick<Required<OffloadPlan>, 'fd' | 'blockSize' | 'blockBytes'>,
    private readonly identity: string,
    private readonly notify: Notify,
  ) {}

  /** The blocks of other models count toward the size, and are evicted like any. */
  async open(bytes: number | undefined): Promise<DiskSettings> {
    const onDisk = (size: number): number => Math.max(1, Math.ceil(size / DISK_GRAIN)) * DISK_GRAIN;
    const fileBytes = onDisk(headerBytes(this.host.blockSize) + this.host.blockBytes);
    let [files, room] = [[] as Listed[], bytes];
    try {
      await mkdir(this.folder, { recursive: true, mode: 0o700 });
      await access(this.folder, constants.R_OK | constants.W_OK | constants.X_OK);
      files = await this.list();
      const { bavail, bsize } = await statfs(this.folder);
      room ??= DEFAULT_SHARE * files.reduce((sum, file) => sum + file.bytes, bavail * bsize);
    } catch (error) {
      throw new UserError(`--kv-offloading-dir ${this.folder} cannot be used: ${messageOf(error)}`);
    }
    const slots = Math.min(MAX_BLOCKS, Math.floor(room / fileBytes));
    if (slots < 1) throw new UserError(`--kv-offloading-disk-size is too small: one block takes ${fileBytes} bytes`);
    return {
      slots,
      files: byValue(files).map(({ key, bytes }) => ({ key, slots: Math.ceil(onDisk(bytes) / fileBytes) })),
    };
  }

  /** Whether it succeeded. */
  run(job: DiskJob): Promise<boolean> {
    const { key } = job;
    const done = Promise.all([this.clearing, this.jobs.get(key)])
      .then(() =>
        this.limit(() => (job.type === 'delete' ? rm(this.pathOf(key), { force: true }) : this.transfer(job))),
      )
      .then(
        () => true,
        (error: unknown) => this.warn(job, error),
      )
      .finally(() => this.jobs.get(key) === done && this.jobs.delete(key));
    this.jobs.set(key, done);
    return done;
  }

  /** Deletes every block, after the jobs so far and before any later one. */
  clear(): Promise<void> {
    const cleared = this.idle().then(async () => {
      await mkdir(this.folder, { recursive: true, mode: 0o700 });
      await this.limit.map(await this.list(), ({ key }) => rm(this.pathOf(key), { force: true }));
    });
    this.clearing = cleared.catch(() => {});
    return cleared;
  }

  async idle(): Promise<void> {
    await Promise.all([this.clearing, ...this.jobs.values()]);
  }

  private pathOf(key: string): string {
    return join(this.folder, `${key}.kv`);
  }

  /** It deletes what a write that was cut short has left. */
  private async list(): Promise<Listed[]> {
    const found = await this.limit.map(await readdir(this.folder), async (name): Promise<Listed[]> => {
      const [, key, isPartial] = OWN_FILE.exec(name) ?? [];
      // Another server may have deleted it meanwhile.
      const stats = key ? await lstat(join(this.folder, name)).catch(() => undefined) : undefined;
      if (!key || !stats?.isFile() || stats.uid !== process.getuid?.()) return [];
      if (isPartial) await rm(join(this.folder, name), { force: true });
      return isPartial ? [] : [{ key, bytes: stats.size, time: stats.mtimeMs }];
    });
    return found.flat();
  }

  private async transfer(job: DiskTransfer): Promise<void> {
    const block = this.buffers.pop() ?? Buffer.allocUnsafe(this.host.blockBytes);
    try {
      await (job.type === 'read' ? this.read(job, block) : this.write(job, block));
    } finally {
      this.buffers.push(block);
    }
  }

  private async read(job: DiskTransfer, block: Buffer): Promise<void> {
    const header = Buffer.alloc(headerBytes(job.tokens.length));
    const file = await open(this.pathOf(job.key), constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK);
    try {
      if ((await file.stat()).uid !== process.getuid?.()) throw new Error("it is another user's");
      const { bytesRead } = await file.readv([header, block], 0);
      if (bytesRead < header.length + block.length) throw new Error('it is cut short');
    } finally {
      await file.close();
    }
    if (!header.equals(headerOf({ ...job, identity: this.identity }, block)))
      throw new Error('it is damaged, or of another model or version');
    const { bytesWritten } = await writeAt(this.host.fd, block, 0, block.length, job.block * block.length);
    if (bytesWritten < block.length) throw new Error('the host tier has no memory for it');
  }

  private async write(job: DiskTransfer, block: Buffer): Promise<void> {
    await readAt(this.host.fd, block, 0, block.length, job.block * block.length);
    const path = this.pathOf(job.key);
    const partial = `${path}.${randomUUID()}.partial`;
    try {
      const file = await open(partial, 'wx', 0o600);
      await writeAll(file, [headerOf({ ...job, identity: this.identity }, block), block]).finally(() => file.close());
      await rename(partial, path);
    } catch (error) {
      await rm(partial, { force: true });
      throw error;
    }
  }

  private warn({ type, key }: DiskJob, error: unknown): false {
    if (performance.now() - this.warnedAt < WARNING_INTERVAL_MS) return false;
    this.warnedAt = performance.now();
    const cost = type === 'delete' ? '' : '; its tokens will be computed again';
    this.notify('warn', `the disk cache cannot ${type} ${this.pathOf(key)}: ${messageOf(error)}${cost}`);
    return false;
  }
}

/** `writeFile` would send a large block in pieces of 512 KiB, each through the event loop. */
async function writeAll(file: FileHandle, parts: readonly Buffer[]): Promise<void> {
  const { bytesWritten } = await file.writev(parts);
  if (bytesWritten < parts.reduce((sum, { length }) => sum + length, 0)) throw new Error('the disk is full');
}
