import { mkdirSync, statfsSync } from 'node:fs';
import pLimit from 'p-limit';
import { messageOf, UserError } from '../errors.js';
import { inUnits } from '../units.js';
import { BlobDownload } from './blob-download.js';
import { cachedModel, RepositoryCache } from './cache.js';
import { HubClient, HubUnavailableError } from './client.js';
import { chooseParts, draftPartsFor, type HubModel } from './model-name.js';
import type { HubSettings } from './settings.js';

export interface PullObserver {
  warn(message: string): void;
  progress(doneBytes: number, totalBytes: number): void;
}

const FILES_AT_ONCE = 8;

const sum = (numbers: readonly number[]): number => numbers.reduce((total, each) => total + each, 0);

function requireRoom(folder: string, bytes: number): void {
  const { bavail, bsize } = statfsSync(folder);
  if (bytes <= bavail * bsize) return;
  throw new UserError(
    `the download needs ${inUnits(bytes)}, and ${folder} has ${inUnits(bavail * bsize)} free: ` +
      'make room, or name another disk with HF_HOME or --download-dir',
  );
}

async function update(
  model: HubModel,
  cache: RepositoryCache,
  client: HubClient,
  stop: AbortController,
  observer: PullObserver,
): Promise<string> {
  const { commit, files } = await client.retry(() => client.list());
  // Nothing is written to a cache that is up to date, as it may be read-only.
  const fetchParts = async (parts: readonly string[]): Promise<void> => {
    const downloads: BlobDownload[] = [];
    for (const part of parts) {
      const file = await client.retry(() => client.describe(commit, part));
      if (!cache.holds(commit, part, file.size)) downloads.push(new BlobDownload(file, cache.blobPath(file.checksum)));
    }
    const wanted = downloads.filter((download) => !download.isComplete());
    if (wanted.length > 0) {
      const total = sum(downloads.map(({ file }) => file.size));
      const done = (): number => sum(downloads.map((download) => download.done));
      mkdirSync(cache.blobs, { recursive: true });
      requireRoom(cache.blobs, total - done());
      const report = (): void => observer.progress(done(), total);
      report();
      // The first failure stops the rest, and is thrown once every file is closed.
      await pLimit(FILES_AT_ONCE).map(wanted, async (download) => {
        if (stop.signal.aborted) return;
        await download.run(client, stop.signal, report).catch((error: unknown) => stop.abort(error));
      });
      stop.signal.throwIfAborted();
    }
    for (const { file } of downloads) cache.link(commit, file.name, file.checksum);
  };
  const parts = chooseParts(model, files, model.repository);
  const [first] = parts as [string];
  const firstPath = cache.filePath(commit, first);
  await fetchParts(parts);
  cache.remember(model.revision, commit);
  await fetchParts(draftPartsFor(first, files)).catch((error: unknown) => {
    if (!(error instanceof UserError || (error as NodeJS.ErrnoException).syscall)) throw error;
    observer.warn(`the model's MTP file could not be downloaded, so it will not draft: ${messageOf(error)}`);
  });
  return firstPath;
}

function cachedInstead(
  model: HubModel,
  settings: HubSettings,
  cause: HubUnavailableError,
  observer: PullObserver,
): string {
  try {
    const path = cachedModel(model, settings);
    observer.warn(`${cause.message}, so the cached copy is used, and it may be out of date`);
    return path;
  } catch {
    throw new UserError(
      `${model.repository} could not be downloaded: ${cause.message}. Run the command again to resume`,
    );
  }
}

/** Downloads what the cache lacks of a model, and gives the path of its first part. */
export async function pullModel(
  model: HubModel,
  settings: HubSettings,
  observer: PullObserver,
  signal: AbortSignal,
): Promise<string> {
  if (settings.offline) return cachedModel(model, settings);
  const stop = new AbortController();
  const forward = (): void => stop.abort(signal.reason);
  signal.throwIfAborted();
  signal.addEventListener('abort', forward);
  const client = new HubClient(settings, model, stop.signal, observer.warn);
  try {
    return await update(model, new RepositoryCache(settings.cache, model.repository), client, stop, observer);
  } catch (error) {
    if (error instanceof HubUnavailableError) return cachedInstead(model, settings, error, observer);
    if (!(error as NodeJS.ErrnoException).syscall) throw error;
    throw new UserError(`cannot write to the cache at ${settings.cache}: ${messageOf(error)}`);
  } finally {
    signal.removeEventListener('abort', forward);
    await client.close();
  }
}
