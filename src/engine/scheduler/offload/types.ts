export interface DiskSettings {
  readonly slots: number;
  /** The most valuable first. */
  readonly files: readonly { readonly key: string; readonly slots: number }[];
}

export interface OffloadSettings {
  /** In tokens. A page is a block for each of the cache's shards. */
  readonly blockSize: number;
  readonly hostBlocks: number;
  /** The blocks that a snapshot of recurrent state takes. */
  readonly snapshotPieces?: number | undefined;
  /** Of the model and of its cache's layout. Every key depends on it. */
  readonly identity: string;
  /** The most reads and writes of the disk at once. */
  readonly maxDiskJobs: number;
  readonly disk?: DiskSettings | undefined;
}

/** Between the file of that key and a block of the host tier. A file must hold these very tokens. */
export interface DiskTransfer {
  readonly type: 'read' | 'write';
  readonly id: number;
  readonly key: string;
  readonly block: number;
  readonly tokens: Int32Array;
}

/** Those of one key are done in order. */
export type DiskJob = DiskTransfer | { readonly type: 'delete'; readonly key: string };
