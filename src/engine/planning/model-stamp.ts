import { createHash } from 'node:crypto';
import { type BigIntStats, closeSync, openSync, readSync, statSync, unwatchFile, watchFile } from 'node:fs';
import { messageOf } from '../../errors.js';
import { MIB } from '../../units.js';

const WATCH_INTERVAL_MS = 2000;

/** Of 1 MiB each. Hashing all of a large file would take as long as a load. */
const SAMPLES = 64;
/** These lie end to end, over the header. */
const LEADING_SAMPLES = 16;

const isHashedWhole = (size: bigint): boolean => size <= SAMPLES * MIB;

function digestOf(path: string, size: bigint): string {
  const [hash, buffer] = [createHash('sha256'), Buffer.allocUnsafe(MIB)];
  const rest = Number(size) - (LEADING_SAMPLES + 1) * MIB;
  const stride = isHashedWhole(size) ? MIB : Math.ceil(rest / (SAMPLES - LEADING_SAMPLES - 1));
  const fd = openSync(path, 'r');
  try {
    for (let sample = 0, at = 0; at < size; at += sample++ < LEADING_SAMPLES ? MIB : stride) {
      hash.update(buffer.subarray(0, readSync(fd, buffer, 0, MIB, at)));
    }
  } finally {
    closeSync(fd);
  }
  return hash.digest('hex');
}

interface Stamp {
  /** As of the last time that the bytes were found the same. */
  stats: BigIntStats;
  readonly digest: string;
}

function stampOf(path: string): Stamp {
  const stats = statSync(path, { bigint: true });
  return { stats, digest: digestOf(path, stats.size) };
}

function changeOf(path: string, stamp: Stamp): string | undefined {
  const before = stamp.stats;
  const now = statSync(path, { bigint: true, throwIfNoEntry: false });
  if (!now) return 'was removed while in use';
  const isReplaced = now.ino !== before.ino;
  if (!isReplaced && now.size < before.size) return `was cut from ${before.size} to ${now.size} bytes while in use`;
  const isWritten = isReplaced || now.size !== before.size || now.mtimeNs !== before.mtimeNs;
  if (!isWritten && now.ctimeNs === before.ctimeNs) return undefined;
  // A link or a chmod moves only the time of the last change of status, but so does a write whose date was put back.
  // The digest tells them apart. It cannot vouch for a large file that was written to.
  const mayBeSame = !isWritten || (now.size === before.size && isHashedWhole(now.size));
  if (!mayBeSame || digestOf(path, now.size) !== stamp.digest)
    return `was ${isReplaced ? 'replaced' : 'changed'} while in use`;
  stamp.stats = now;
  return undefined;
}

/** A model's files as they were when it was opened. */
export class ModelStamp {
  private readonly stamps: ReadonlyMap<string, Stamp>;

  constructor(paths: readonly string[]) {
    this.stamps = new Map(paths.map((path) => [path, stampOf(path)]));
  }

  /** A digest cannot vouch for all of a large file, so there its date counts too. */
  get identity(): string {
    const parts = [...this.stamps.values()].map(({ stats: { size, mtimeNs }, digest }) =>
      [size, digest, isHashedWhole(size) ? '' : mtimeNs].join(),
    );
    return createHash('sha256').update(parts.join()).digest('hex');
  }

  /** What has happened to the first file whose bytes are no longer as they were. */
  change(): string | undefined {
    for (const [path, before] of this.stamps) {
      try {
        const change = changeOf(path, before);
        if (change) return `the model file ${path} ${change}`;
      } catch (error) {
        return `the model file ${path} can no longer be read (${messageOf(error)})`;
      }
    }
    return undefined;
  }

  /** Reports the first change. Returns a function to stop watching. */
  watch(changed: (change: string) => void): () => void {
    const stop = (): void => {
      clearTimeout(firstCheck);
      for (const path of this.stamps.keys()) unwatchFile(path, check);
    };
    const check = (): void => {
      const change = this.change();
      if (!change) return;
      stop();
      changed(change);
    };
    // Polled, as network file systems send no events.
    for (const path of this.stamps.keys()) watchFile(path, { interval: WATCH_INTERVAL_MS, persistent: false }, check);
    // The polling misses a change made before its own first poll.
    const firstCheck = setTimeout(check, WATCH_INTERVAL_MS).unref();
    return stop;
  }
}
