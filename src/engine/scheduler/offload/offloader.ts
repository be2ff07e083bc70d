// The prefix cache's tiers. A page is stored in host memory once the steps that fill it have ended, and goes on to the
// disk from there. A sequence that is admitted restores what the device lacks, and has no rows until that has come.
// A snapshot of recurrent state goes the same ways, as several blocks.
// Like the scheduler it does no I/O: it hands out copies and the disk's jobs, and is told how each has ended.
import type { Copy } from '../../../channel/copy-queue.js';
import type { Counters } from '../../counters.js';
import type { StepClock } from '../page-pool.js';
import type { Sequence } from '../sequence.js';
import { BlockChain } from './block-chain.js';
import { DiskTier } from './disk-tier.js';
import { BlockState, Holding, Tier } from './tier.js';
import type { OffloadSettings } from './types.js';

/** The device's side: its pages, or its slots for snapshots. */
export interface DevicePages {
  /** See `PagePool`. */
  versionOf(page: number): number;
  lastUseOf(page: number): number;
  /** The page could not be restored. These sequences were waiting for it. */
  lost(page: number, waiters: readonly Sequence[]): void;
  /** No copy writes to the page any more. */
  settled(page: number): void;
}

interface Restore {
  readonly owner: DevicePages;
  readonly page: number;
  readonly waiters: Set<Sequence>;
  blocksLeft: number;
  isLost: boolean;
}

interface Move {
  readonly key: string;
  readonly page: number;
  /** Of a page. A snapshot has pieces instead. */
  readonly shard?: number;
  readonly piece?: number;
  /** It waits until so many steps have ended. */
  afterStep: number | undefined;
  /** Of a store. Its page is not held, so that it never keeps a step waiting, and it counts only if this has stayed. */
  readonly version?: number;
  readonly restore?: Restore;
  fromDisk?: boolean;
}

/** Few enough that a load, which a request waits for, is never far back in the queue. */
const MAX_STORES_IN_FLIGHT = 256;

export class Offloader {
  readonly host: Tier;
  readonly disk: DiskTier | undefined;
  private readonly tokens: Int32Array;
  private readonly pieces: readonly number[];
  private readonly chains = new Map<Sequence, BlockChain>();
  private readonly restores = new Map<number, Restore>();
  private readonly snapshotRestores = new Set<Restore>();
  private loads: Move[] = [];
  private readonly stores: Move[] = [];
  /** Oldest first. */
  private readonly inFlight: (Move & { readonly block: number })[] = [];

  constructor(
    private readonly settings: OffloadSettings,
    private readonly shards: number,
    private readonly clock: StepClock,
    private readonly pages: DevicePages,
    private readonly counters: Counters,
    private readonly snapshots?: DevicePages,
  ) {
    const { hostBlocks, blockSize, disk, maxDiskJobs } = settings;
    this.pieces = [...Array(settings.snapshotPieces ?? 0).keys()];
    this.host = new Tier(hostBlocks, clock);
    this.tokens = new Int32Array(hostBlocks * blockSize);
    this.disk = disk && new DiskTier(disk, clock, maxDiskJobs, this.host, (block) => this.tokensIn(block), counters);
  }

  get isBusy(): boolean {
    return this.loads.length + this.stores.length + this.inFlight.length > 0 || this.disk?.isBusy === true;
  }

  isRestoring(page: number): boolean {
    return this.restores.has(page);
  }

  /** For a sequence that has just been admitted. Its blocks are held first, so that none is evicted for another of them. */
  open(sequence: Sequence, pagesOnDevice: number, matchablePages: number): void {
    const chain = new BlockChain(sequence, this.settings);
    this.chains.set(sequence, chain);
    const blocks = matchablePages * this.shards;
    for (let block = 0; block < blocks; block++) {
      const key = chain.keyOf(block);
      const isInHost = this.host.holdIfPresent(chain.host, block, key);
      const isOnDisk = this.disk?.holdIfPresent(chain.disk, block, key);
      if (!isInHost && !isOnDisk && block >= pagesOnDevice * this.shards) break;
    }
    this.host.judgeLateness(chain.host, blocks, (block) => chain.keyOf(block));
    this.disk?.judgeLateness(chain.disk, blocks, (block) => chain.keyOf(block));
  }

  /** For those of its pages that are still on their way, whoever asked for them. */
  awaitPages(sequence: Sequence): void {
    for (const page of this.restores.size > 0 ? sequence.pages : [])
      if (this.restores.get(page)?.waiters.add(sequence)) sequence.awaitedPages++;
  }

  /** Whether the tiers have all of the sequence's page of that index. */
  canRestore(sequence: Sequence, index: number): boolean {
    const chain = this.chainOf(sequence);
    return this.blocksOf(index).every((block) => this.isStored(chain.keyOf(block)) && this.holdInHost(chain, block));
  }

  /** The same for the snapshot after so many pages. */
  canRestoreSnapshot(sequence: Sequence, pages: number): boolean {
    const chain = this.chainOf(sequence);
    const keyOf = chain.pieceKeysOf(pages * this.shards - 1);
    return this.pieces.every((piece) => this.isStored(keyOf(piece))) && this.holdSnapshot(chain, pages, false);
  }

  /** The slot must stay held until it is `settled`. The sequence waits for it as for a page. */
  restoreSnapshot(sequence: Sequence, pages: number, page: number): void {
    const owner = this.snapshots as DevicePages;
    const restore = { owner, page, waiters: new Set([sequence]), blocksLeft: this.pieces.length, isLost: false };
    this.snapshotRestores.add(restore);
    sequence.awaitedPages++;
    const [keyOf, afterStep] = [this.chainOf(sequence).pieceKeysOf(pages * this.shards - 1), owner.lastUseOf(page)];
    for (const piece of this.pieces) this.loads.push({ key: keyOf(piece), page, piece, afterStep, restore });
  }

  /** Offers the tiers the snapshot after so many of the sequence's pages. */
  publishSnapshot(sequence: Sequence, pages: number, page: number): void {
    const chain = this.chainOf(sequence);
    if (!this.holdSnapshot(chain, pages, true)) return;
    const [keyOf, version] = [chain.pieceKeysOf(pages * this.shards - 1), this.snapshots?.versionOf(page)];
    for (const piece of this.pieces) {
      const key = keyOf(piece);
      this.disk?.offer(key);
      if (this.host.stateOf(key) === BlockState.empty)
        this.stores.push({ key, page, piece, afterStep: undefined, version });
    }
  }

  /** The page must stay held until it is `settled`. `awaitPages` follows. */
  restore(sequence: Sequence, index: number, page: number): void {
    const restore = { owner: this.pages, page, waiters: new Set<Sequence>(), blocksLeft: this.shards, isLost: false };
    this.restores.set(page, restore);
    const afterStep = this.pages.lastUseOf(page);
    for (const [shard, block] of this.blocksOf(index).entries())
      this.loads.push({ key: this.chainOf(sequence).keyOf(block), page, shard, afterStep, restore });
  }

  /** Offers the tiers the pages that the sequence has newly cached, where they are `isSound`. */
  publish(sequence: Sequence, isSound: (page: number) => boolean): void {
    const chain = this.chainOf(sequence);
    for (; chain.published < sequence.cachedPages * this.shards; chain.published++) {
      const block = chain.published;
      const page = sequence.pages[Math.floor(block / this.shards)] as number;
      if (!isSound(page) || this.isRestoring(page) || !this.holdInHost(chain, block)) continue;
      const key = chain.keyOf(block);
      if (this.disk && !this.disk.holdIfPresent(chain.disk, block, key)) this.disk.add(chain.disk, block, key);
      this.disk?.offer(key);
      if (this.host.stateOf(key) !== BlockState.empty) continue;
      const version = this.pages.versionOf(page);
      this.stores.push({ key, page, shard: block % this.shards, afterStep: undefined, version });
    }
  }

  /** Before the sequence gives up its pages. */
  close(sequence: Sequence): void {
    const chain = this.chainOf(sequence);
    this.chains.delete(sequence);
    for (const { host, disk } of [chain, ...chain.snapshots]) {
      this.host.release(host);
      this.disk?.release(disk);
    }
    for (const { waiters } of this.snapshotRestores) waiters.delete(sequence);
    for (const page of sequence.awaitedPages > 0 ? sequence.pages : [])
      this.restores.get(page)?.waiters.delete(sequence);
    sequence.awaitedPages = 0;
  }

  /** Drops what the sequence has computed or read, even if it no longer runs. */
  invalidate(sequence: Sequence): void {
    const chain = this.chains.get(sequence) ?? new BlockChain(sequence, this.settings);
    for (let block = 0; (block + 1) * this.settings.blockSize <= sequence.tokenCount; block++) {
      this.drop(chain.keyOf(block));
      if (this.snapshots) for (const key of this.pieces.map(chain.pieceKeysOf(block))) this.drop(key);
    }
  }

  /** The caller deletes the files. */
  clear(): void {
    this.host.clear();
    this.disk?.clear();
  }

  /** The workers have failed, and no sequence runs. The tiers keep what had reached them. */
  dropCopies(): void {
    for (const { block, restore } of this.inFlight.splice(0)) this.host.unpin(block, restore ? undefined : false);
    for (const { owner, page } of [...this.restores.values(), ...this.snapshotRestores]) owner.settled(page);
    this.restores.clear();
    this.snapshotRestores.clear();
    this.loads = [];
    this.stores.length = 0;
  }

  /** The copies that can start now, up to `room`. Call it between the planning of steps. */
  takeCopies(room: number): Copy[] {
    const copies: Copy[] = [];
    const start = (move: Move): void => {
      const block = this.host.find(move.key) as number;
      this.host.pin(block, !move.restore);
      this.inFlight.push({ ...move, block });
      const { page, shard, piece, restore } = move;
      copies.push({
        loads: restore !== undefined,
        page: shard === undefined ? page : page * this.shards + shard,
        piece,
        block,
      });
    };
    if (this.loads.length > 0) {
      this.loads = this.loads.filter((load) => {
        const state = this.advance(load);
        if (state !== 'ready' || copies.length === room) return state !== 'lost';
        start(load);
        return false;
      });
    }
    const { stores, clock } = this;
    for (let at = stores.length - 1; at >= 0 && stores[at]?.afterStep === undefined; at--)
      (stores[at] as Move).afterStep = clock.planned;
    let taken = 0;
    for (const store of stores) {
      const isFull = copies.length === room || this.inFlight.length >= MAX_STORES_IN_FLIGHT;
      if (isFull || (store.afterStep as number) > clock.completed) break;
      if (this.isIntact(store) && this.host.stateOf(store.key) === BlockState.empty) start(store);
      taken++;
    }
    stores.splice(0, taken);
    return copies;
  }

  /** The oldest copy in flight has ended. */
  finishCopy(ok: boolean): void {
    const move = this.inFlight.shift();
    if (!move) throw new Error('no copy is in flight');
    const { key, block, restore } = move;
    if (!ok) this.counters.offloadFailures++;
    if (!restore) {
      if (this.host.unpin(block, ok && this.isIntact(move))) this.disk?.offer(key);
      return;
    }
    this.host.unpin(block);
    // Otherwise the sequence would try the same block for ever.
    if (!ok) this.drop(key);
    else if (move.piece === undefined)
      this.counters[move.fromDisk ? 'diskTokens' : 'hostTokens'] += this.settings.blockSize;
    this.settle(restore, ok);
  }

  private advance(load: Move): 'waiting' | 'ready' | 'lost' {
    const { key, restore } = load as Required<Move>;
    const state = this.host.stateOf(key);
    const needsDisk = state === BlockState.empty;
    const isGone = state === undefined || (needsDisk && this.disk?.stateOf(key) !== BlockState.full);
    if (isGone || restore.isLost || restore.waiters.size === 0) {
      this.settle(restore, false);
      return 'lost';
    }
    if (needsDisk && this.disk?.read(key)) load.fromDisk = true;
    return state === BlockState.full && (load.afterStep as number) <= this.clock.completed ? 'ready' : 'waiting';
  }

  private settle(restore: Restore, ok: boolean): void {
    const { owner, page, waiters } = restore;
    if (!ok && !restore.isLost) {
      restore.isLost = true;
      owner.lost(page, [...waiters]);
    }
    if (--restore.blocksLeft > 0) return;
    if (!this.snapshotRestores.delete(restore)) this.restores.delete(page);
    for (const sequence of waiters) sequence.awaitedPages--;
    owner.settled(page);
  }

  private isStored(key: string): boolean {
    return (
      this.disk?.stateOf(key) === BlockState.full || (this.host.stateOf(key) ?? BlockState.empty) !== BlockState.empty
    );
  }

  /** False unless every piece has a slot in the host tier. A piece is labelled with the tokens of the block before. */
  private holdSnapshot(chain: BlockChain, pages: number, isNew: boolean): boolean {
    const [host, disk, block] = [new Holding(), new Holding(), pages * this.shards - 1];
    const [keyOf, tokens] = [chain.pieceKeysOf(block), chain.tokensOf(block)];
    if (this.pieces.length > this.host.pool.idleCount && this.host.find(keyOf(0)) === undefined) return false;
    [host.isLate, disk.isLate] = [chain.host.isLate, chain.disk.isLate];
    chain.snapshots.push({ host, disk });
    // Those that are present first, so that none is evicted for another.
    for (const piece of this.pieces) {
      this.host.holdIfPresent(host, piece, keyOf(piece));
      this.disk?.holdIfPresent(disk, piece, keyOf(piece));
    }
    if (!this.pieces.every((piece) => this.hold(host, piece, keyOf(piece), tokens))) return false;
    for (const piece of isNew ? this.pieces : []) this.disk?.add(disk, piece, keyOf(piece));
    return true;
  }

  private holdInHost(chain: BlockChain, block: number): boolean {
    return this.hold(chain.host, block, chain.keyOf(block), chain.tokensOf(block));
  }

  /** A key only finds a block: a match is by the tokens themselves. */
  private hold(holding: Holding, index: number, key: string, tokens: Int32Array): boolean {
    if (this.host.holdIfPresent(holding, index, key))
      return this.tokensIn(this.host.find(key) as number).every((token, at) => token === tokens[at]);
    const slot = this.host.add(holding, index, key);
    if (slot !== undefined) this.tokensIn(slot).set(tokens);
    return slot !== undefined;
  }

  private drop(key: string): void {
    this.host.drop(key);
    this.disk?.drop(key);
  }

  private isIntact({ page, piece, version }: Move): boolean {
    return (piece === undefined ? this.pages : this.snapshots)?.versionOf(page) === version;
  }

  private tokensIn(slot: number): Int32Array {
    const { blockSize } = this.settings;
    return this.tokens.subarray(slot * blockSize, (slot + 1) * blockSize);
  }

  private blocksOf(index: number): number[] {
    return Array.from({ length: this.shards }, (_, shard) => index * this.shards + shard);
  }

  private chainOf(sequence: Sequence): BlockChain {
    return this.chains.get(sequence) as BlockChain;
  }
}
