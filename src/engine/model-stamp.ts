import { type BigIntStats, statSync, unwatchFile, watchFile } from 'node:fs';
import { messageOf } from '../errors.js';

const WATCH_INTERVAL_MS = 2000;

/** A model's files as they were when it was opened. Hashing them would take as long as a load. */
export class ModelStamp {
  private readonly stamps: ReadonlyMap<string, BigIntStats>;

  constructor(paths: readonly string[]) {
    this.stamps = new Map(paths.map((path) => [path, statSync(path, { bigint: true })]));
  }

  /** What has happened to the first file that is no longer as it was. */
  change(): string | undefined {
    for (const [path, before] of this.stamps) {
      const change = changeOf(path, before);
      if (change) return `the model file ${path} ${change}`;
    }
    return undefined;
  }

  /** Reports the first change. Returns the means to stop watching. */
  watch(changed: (change: string) => void): () => void {
    const stop = (): void => {
      clearTimeout(firstLook);
      for (const path of this.stamps.keys()) unwatchFile(path, look);
    };
    const look = (): void => {
      const change = this.change();
      if (!change) return;
      stop();
      changed(change);
    };
    // Polled, as network file systems send no events.
    for (const path of this.stamps.keys()) watchFile(path, { interval: WATCH_INTERVAL_MS, persistent: false }, look);
    // The polling misses a change made before its own first look.
    const firstLook = setTimeout(look, WATCH_INTERVAL_MS).unref();
    return stop;
  }
}

function changeOf(path: string, before: BigIntStats): string | undefined {
  let now: BigIntStats | undefined;
  try {
    now = statSync(path, { bigint: true, throwIfNoEntry: false });
  } catch (error) {
    return `can no longer be read (${messageOf(error)})`;
  }
  if (!now) return 'was removed while in use';
  if (now.ino !== before.ino) return 'was replaced while in use';
  if (now.size < before.size) return `was cut from ${before.size} to ${now.size} bytes while in use`;
  // A copy can put the time of modification back, but not that of the last change of status.
  const isSame = now.size === before.size && now.mtimeNs === before.mtimeNs && now.ctimeNs === before.ctimeNs;
  return isSame ? undefined : 'was changed while in use';
}
