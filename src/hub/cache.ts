// One repository in the Hugging Face cache: blobs by checksum, a folder of links for each commit, and named commits.
import {
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { UserError } from '../errors.js';
import { chooseParts, type HubModel } from './model-name.js';
import type { HubSettings } from './settings.js';

export const COMMIT = /^[0-9a-f]{40}$/;

/** Names come from the hub and the command line, and must not lead out of the cache. */
function within(folder: string, name: string): string {
  if (name.split('/').some((step) => ['', '.', '..'].includes(step))) {
    throw new UserError(`${JSON.stringify(name)} cannot be a name in the hub's cache`);
  }
  return join(folder, name);
}

/** By a rename, so that another process sees the old or the new and never half of one. */
function replace(path: string, create: (temporary: string) => void): void {
  mkdirSync(dirname(path), { recursive: true });
  const temporary = `${path}.${process.pid}.tmp`;
  create(temporary);
  renameSync(temporary, path);
}

export class RepositoryCache {
  readonly blobs: string;
  private readonly folder: string;

  constructor(cache: string, repository: string) {
    this.folder = join(cache, `models--${repository.replace('/', '--')}`);
    this.blobs = join(this.folder, 'blobs');
  }

  blobPath(checksum: string): string {
    return within(this.blobs, checksum);
  }

  filePath(commit: string, name: string): string {
    return within(join(this.folder, 'snapshots', commit), name);
  }

  /** Whether the snapshot has the file, as a link to its blob or, in a cache without links, as the file itself. */
  holds(commit: string, name: string, size: number): boolean {
    return statSync(this.filePath(commit, name), { throwIfNoEntry: false })?.size === size;
  }

  link(commit: string, name: string, checksum: string): void {
    const path = this.filePath(commit, name);
    replace(path, (temporary) => symlinkSync(relative(dirname(path), this.blobPath(checksum)), temporary));
  }

  remember(revision: string, commit: string): void {
    if (this.snapshot(revision)?.commit === commit) return;
    replace(this.refPath(revision), (temporary) => writeFileSync(temporary, commit));
  }

  /** The commit that `revision` last stood for, and those of its files that are here. */
  snapshot(revision: string): { commit: string; files: string[] } | undefined {
    const ref = this.refPath(revision);
    const commit = existsSync(ref) ? readFileSync(ref, 'utf8').trim() : revision;
    const folder = join(this.folder, 'snapshots', commit);
    if (!COMMIT.test(commit) || !existsSync(folder)) return undefined;
    const names = readdirSync(folder, { recursive: true, encoding: 'utf8' });
    return { commit, files: names.filter((name) => existsSync(join(folder, name))) };
  }

  private refPath(revision: string): string {
    return within(join(this.folder, 'refs'), revision);
  }
}

/** The path of the model's first part, with no use of the network. */
export function cachedModel(model: HubModel, settings: HubSettings): string {
  const { repository, revision } = model;
  const cache = new RepositoryCache(settings.cache, repository);
  const snapshot = cache.snapshot(revision);
  if (!snapshot) {
    const remedy = settings.offline ? 'unset HF_HUB_OFFLINE to download it' : '"octavo pull" downloads it';
    throw new UserError(`${repository} is no file or folder, and is not in the cache at ${settings.cache}: ${remedy}`);
  }
  const [first] = chooseParts(model, snapshot.files, `the cached copy of ${repository}`);
  return cache.filePath(snapshot.commit, first as string);
}
