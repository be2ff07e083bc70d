// The sizes of the prefix cache's tiers in host memory and on disk.
import { resolve } from 'node:path';
import { UserError } from '../../errors.js';
import { type BlockLayout, blockBytesOf } from '../../model/block-layout.js';
import { expandHome } from '../../paths.js';
import { GIB, inUnits } from '../../units.js';
import type { CacheConfig } from '../config/config.js';

export interface OffloadPlan {
  /** In tokens. */
  readonly blockSize: number;
  readonly blockBytes: number;
  readonly hostBlocks: number;
  /** The blocks that a snapshot of recurrent state takes. */
  readonly snapshotPieces?: number;
  /** The host tier's region, once there is one. */
  readonly fd?: number;
  readonly layout: string;
  readonly disk?: { readonly folder: string; readonly bytes: number | undefined } | undefined;
}

const DEFAULT_SHARE = 0.25;
/** A tier's index takes about 200 bytes a block, which matters only for a toy model's small ones. */
export const MAX_BLOCKS = 2 ** 21;

/** `free` is the host's memory, less what the workers need for themselves. */
export function planOffload(
  { enablePrefixCaching, kvOffloadingSize, kvOffloadingDir, kvOffloadingDiskSize }: CacheConfig,
  layout: BlockLayout,
  blockSize: number,
  onGpus: boolean,
  free: number,
): OffloadPlan | undefined {
  if (kvOffloadingDiskSize && !kvOffloadingDir)
    throw new UserError('--kv-offloading-disk-size needs --kv-offloading-dir');
  const folder = kvOffloadingDiskSize === 0 ? undefined : kvOffloadingDir;
  const isAsked = Boolean(kvOffloadingSize || folder);
  if (isAsked && !enablePrefixCaching)
    throw new UserError('offloading keeps the prefix cache, so it cannot go with --no-enable-prefix-caching');
  if (folder && kvOffloadingSize === 0)
    throw new UserError('the disk tier is read through host memory, so --kv-offloading-size cannot be 0');
  if (!isAsked && (!onGpus || !enablePrefixCaching || kvOffloadingSize === 0)) return undefined;

  const bytes = kvOffloadingSize === undefined ? DEFAULT_SHARE * free : kvOffloadingSize * GIB;
  if (kvOffloadingSize !== undefined && bytes > free)
    throw new UserError(
      `--kv-offloading-size ${kvOffloadingSize} is more than the ${inUnits(free)} of memory that is free`,
    );
  const blockBytes = blockBytesOf(layout, blockSize);
  const snapshotPieces = Math.ceil((layout.snapshotBytes ?? 0) / blockBytes);
  const hostBlocks = Math.min(MAX_BLOCKS, Math.floor(bytes / blockBytes));
  if (hostBlocks < 1 && isAsked)
    throw new UserError(`--kv-offloading-size is too small: one block of ${blockSize} tokens is ${blockBytes} bytes`);
  const disk = folder
    ? { folder: resolve(expandHome(folder)), bytes: kvOffloadingDiskSize && kvOffloadingDiskSize * GIB }
    : undefined;
  return hostBlocks < 1
    ? undefined
    : { blockSize, blockBytes, hostBlocks, snapshotPieces, layout: layout.description, disk };
}
