import { createHash, type Hash } from 'node:crypto';
import { constants, existsSync, statSync } from 'node:fs';
import { type FileHandle, open, rename, rm } from 'node:fs/promises';
import { UserError } from '../errors.js';
import { type HubClient, HubUnavailableError, MAX_RANGE_BYTES, type RemoteFile } from './client.js';

const READ_BYTES = 4 << 20;

const sizeOf = (path: string): number => statSync(path, { throwIfNoEntry: false })?.size ?? 0;

/**
 * Brings one file into the cache, where it gets its name only once its checksum is right. Bytes are written at their
 * own offsets, so two processes that fetch one file write the same thing and need no lock.
 */
export class BlobDownload {
  /** How many of the file's bytes are on disk. */
  done: number;
  private readonly partial: string;
  private hash: Hash;

  constructor(
    readonly file: RemoteFile,
    private readonly path: string,
  ) {
    this.partial = `${path}.incomplete`;
    this.hash = this.emptyHash();
    this.done = this.isComplete() ? file.size : Math.min(file.size, sizeOf(this.partial));
  }

  isComplete(): boolean {
    return existsSync(this.path) && sizeOf(this.path) === this.file.size;
  }

  async run(client: HubClient, signal: AbortSignal, onProgress: () => void): Promise<void> {
    const resumed = this.done > 0;
    const handle = await open(this.partial, constants.O_RDWR | constants.O_CREAT);
    try {
      await this.hashWhatIsThere(handle, signal);
      while (this.done < this.file.size) {
        await client.retry(
          () => this.fetchRange(client, handle, onProgress),
          () => this.done,
        );
      }
      await handle.truncate(this.file.size);
      await handle.sync();
    } finally {
      await handle.close();
    }
    if (this.hash.digest('hex') === this.file.checksum) return this.publish();
    await rm(this.partial, { force: true });
    if (!resumed) throw new UserError(`${this.file.name} arrived with the wrong checksum, and was removed: try again`);
    // What an earlier download left was damaged.
    this.restart();
    return this.run(client, signal, onProgress);
  }

  private emptyHash(): Hash {
    const { checksum, size } = this.file;
    return checksum.length === 64 ? createHash('sha256') : createHash('sha1').update(`blob ${size}\0`);
  }

  private restart(): void {
    this.done = 0;
    this.hash = this.emptyHash();
  }

  private async hashWhatIsThere(handle: FileHandle, signal: AbortSignal): Promise<void> {
    const buffer = Buffer.alloc(Math.min(READ_BYTES, this.done));
    for (let at = 0; at < this.done; ) {
      signal.throwIfAborted();
      const { bytesRead } = await handle.read(buffer, 0, Math.min(buffer.length, this.done - at), at);
      if (bytesRead === 0) this.done = at;
      this.hash.update(buffer.subarray(0, bytesRead));
      at += bytesRead;
    }
  }

  private async fetchRange(client: HubClient, handle: FileHandle, onProgress: () => void): Promise<void> {
    const { name, size } = this.file;
    if (this.done === size) return;
    const end = Math.min(size, this.done + MAX_RANGE_BYTES);
    const { start, bytes } = await client.open(this.file, this.done);
    if (start === 0) this.restart();
    for await (const chunk of bytes) {
      if (this.done + chunk.length > size) throw new UserError(`the hub sent more of ${name} than its ${size} bytes`);
      for (let written = 0; written < chunk.length; ) {
        written += (await handle.write(chunk, written, chunk.length - written, this.done + written)).bytesWritten;
      }
      this.hash.update(chunk);
      this.done += chunk.length;
      onProgress();
    }
    if (this.done < end) throw new HubUnavailableError(`the download of ${name} ended early`);
  }

  private async publish(): Promise<void> {
    try {
      await rename(this.partial, this.path);
    } catch (error) {
      // Another process may have finished the same file first.
      if (!this.isComplete()) throw error;
    }
  }
}
