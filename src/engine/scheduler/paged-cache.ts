import type { Counters } from '../counters.js';
import { KvEventLog, type Medium } from './kv-events.js';
import { type DevicePages, Offloader } from './offload/offloader.js';
import { BlockState, type Tier } from './offload/tier.js';
import { PagePool, type StepClock } from './page-pool.js';
import { EMPTY_PREFIX, NO_PAGE, type PageKey, type PrefixId, PrefixIndex } from './prefix-index.js';
import type { Sequence } from './sequence.js';
import { SnapshotCache } from './snapshot-cache.js';
import type { SchedulerSettings } from './types.js';

const NO_PAGES: readonly number[] = [];

export interface CacheEvents {
  /** A page that it waits for could not be restored, so it must give up its pages. */
  restoreFailed(sequence: Sequence): void;
  /** Sequences may be able to run, or to be admitted. */
  changed(): void;
}

/**
 * Gives sequences their pages, and shares full ones between sequences that start alike.
 *
 * Steps run in the order that they were planned, and a layer stores all of a step's keys before it reads any. So a page
 * can be shared as soon as the rows that fill it are planned, and reused while a step in flight still uses it.
 * With recurrent state, a sequence takes shared pages only as far as one that has a snapshot.
 */
export class PagedCache {
  pool: PagePool;
  readonly clock: StepClock = { planned: 0, completed: 0 };
  readonly offloader: Offloader | undefined;
  /** For a model with recurrent state. */
  readonly snapshots: SnapshotCache | undefined;
  /** Where they are published. */
  readonly kvEvents: KvEventLog | undefined;
  private readonly index: PrefixIndex;
  private readonly pageSize: number;
  private readonly sharing: boolean;
  /** Idle pages reserved for admitted prompts. They are taken late, so that what they hold stays usable until then. */
  private reserved = 0;

  constructor(
    { cachePages, limits, enablePrefixCaching, seed, offload, publishesEvents }: SchedulerSettings,
    counters: Counters,
    events: CacheEvents,
  ) {
    this.pageSize = limits.pageSize;
    this.sharing = enablePrefixCaching;
    this.index = new PrefixIndex(cachePages, limits.pageSize, Number(BigInt.asIntN(32, seed)), (page) =>
      this.kvEvents?.pageRemoved(page),
    );
    this.pool = new PagePool(cachePages, this.index, this.clock);
    const pages: DevicePages = {
      versionOf: (page) => this.pool.versionOf(page),
      lastUseOf: (page) => this.pool.lastUseOf(page),
      lost: (page, waiters) => {
        this.index.remove(page);
        for (const sequence of waiters) events.restoreFailed(sequence);
      },
      settled: (page) => {
        this.pool.release(page);
        events.changed();
      },
    };
    const snapshots =
      limits.recurrent &&
      new SnapshotCache(this.sharing ? limits.recurrent.snapshots : 0, this.pageSize, this.clock, {
        prefixAt: ({ pages, cachedPages }, end) =>
          end > cachedPages * this.pageSize ? undefined : this.index.idOf(pages[end / this.pageSize - 1] as number),
        fingerprintAt: (sequence, end) =>
          this.index.fingerprintOf(this.keyOf(sequence, end / this.pageSize - 1, EMPTY_PREFIX)),
        offer: (sequence, end, slot) => this.offloader?.publishSnapshot(sequence, end / this.pageSize, slot),
      });
    this.snapshots = snapshots;
    const slots: DevicePages | undefined = snapshots && {
      versionOf: (slot) => snapshots.pool.versionOf(slot),
      lastUseOf: (slot) => snapshots.pool.lastUseOf(slot),
      lost: (slot, waiters) => {
        snapshots.restoreFailed(slot);
        for (const sequence of waiters) events.restoreFailed(sequence);
      },
      settled: (slot) => {
        snapshots.restored(slot);
        events.changed();
      },
    };
    if (offload && this.sharing)
      this.offloader = new Offloader(offload, limits.dcp, this.clock, pages, counters, slots);
    if (publishesEvents)
      this.kvEvents = this.openEventLog(offload ?? { blockSize: this.pageSize / limits.dcp, identity: '' });
  }

  private openEventLog(keys: { blockSize: number; identity: string }): KvEventLog {
    const { host, disk } = this.offloader ?? {};
    const tiers = Object.entries({ CPU: host, STORAGE: disk }).filter(([, tier]) => tier) as [Medium, Tier][];
    const log = new KvEventLog(keys, this.pageSize, (key) =>
      tiers.flatMap(([medium, tier]) => (tier.stateOf(key) === BlockState.full ? medium : [])),
    );
    for (const [medium, tier] of tiers) tier.watcher = (key, isFull) => log.tierChanged(medium, key, isFull);
    return log;
  }

  /** Pages that are neither referenced nor reserved. */
  get available(): number {
    return this.pool.idleCount - this.reserved;
  }

  pagesFor(tokens: number): number {
    return Math.ceil(tokens / this.pageSize);
  }

  /** For a sequence with no pages, reserves all that its tokens need, if that leaves `spare` available. */
  admit(sequence: Sequence, spare: number): boolean {
    const pages = this.pagesFor(sequence.wanted);
    const shortfall = pages + spare - this.available;
    if (shortfall > 0 && this.referencedMatches(sequence) < shortfall) return false;
    sequence.reservedPages = pages;
    this.reserved += pages;
    const found = this.findPages(sequence, true);
    this.adopt(sequence, this.usable(found));
    const limit = this.matchablePages(sequence);
    sequence.isLate = this.pool.comesLate(found.length, limit, (at) =>
      this.index.fingerprintOf(this.keyOf(sequence, at, EMPTY_PREFIX)),
    );
    let matched = found.length;
    this.offloader?.open(sequence, matched, limit);
    while (matched < limit && this.offloader?.canRestore(sequence, matched)) matched++;
    if (this.snapshots) this.resume(sequence, this.snapshots, found, matched);
    else this.restore(sequence, matched);
    this.offloader?.awaitPages(sequence);
    return true;
  }

  /** Moves a sequence past the cached pages that hold its next tokens. Returns whether there were any. */
  matchPrefix(sequence: Sequence): boolean {
    const found = this.findPages(sequence, false);
    const usable = this.usable(found);
    if (usable.length < found.length)
      this.snapshots?.noteMatch(sequence, (sequence.cachedPages + found.length) * this.pageSize);
    this.adopt(sequence, usable);
    if (usable.length > 0) this.snapshots?.startFrom(sequence);
    return usable.length > 0;
  }

  /** Gives a sequence pages for `tokens` tokens. False means that too few are available. */
  extend(sequence: Sequence, tokens: number): boolean {
    while (sequence.pages.length * this.pageSize < tokens) {
      if (sequence.reservedPages > 0) this.useReservation(sequence);
      else if (this.available === 0) return false;
      sequence.pages.push(this.pool.take());
    }
    return true;
  }

  /** The pages from `mappedPages` on, which the device's table lacks and is about to be given. */
  map(sequence: Sequence): readonly number[] {
    const { pages, mappedPages } = sequence;
    sequence.mappedPages = pages.length;
    return mappedPages < pages.length ? pages.slice(mappedPages) : NO_PAGES;
  }

  /** Adds to the prefix index the pages that are now full of tokens that are both known and computed. */
  cacheFullPages(sequence: Sequence, computedTokens: number = sequence.computedTokens): void {
    if (!this.sharing) return;
    const filled = Math.min(computedTokens, sequence.tokenCount);
    while ((sequence.cachedPages + 1) * this.pageSize <= filled) this.addNextPage(sequence);
    this.offloader?.publish(sequence, this.isIndexed);
  }

  /** Keeps later requests from reusing what a sequence computed or read. */
  invalidate(sequence: Sequence): void {
    if (sequence.state === 'running') this.cacheFullPages(sequence);
    this.offloader?.invalidate(sequence);
    for (const page of sequence.pages) {
      this.snapshots?.drop(this.index.idOf(page));
      this.index.remove(page);
    }
  }

  release(sequence: Sequence): void {
    this.cacheFullPages(sequence);
    this.snapshots?.close(sequence);
    this.offloader?.close(sequence);
    this.pool.releaseAll(sequence.pages);
    sequence.pages.length = 0;
    this.reserved -= sequence.reservedPages;
    sequence.reservedPages = 0;
    sequence.cachedPages = 0;
    sequence.mappedPages = 0;
    sequence.prefix = EMPTY_PREFIX;
    sequence.startAt(0);
  }

  /** Starts afresh, with at most as many pages as at first. No sequence may hold or have reserved any. */
  resize(pages: number): void {
    if (this.available < this.pool.size) throw new Error('the cache cannot be resized while it is in use');
    this.clearIndex();
    this.pool = new PagePool(pages, this.index, this.clock);
  }

  /** In every tier. */
  forgetPrefixes(): void {
    this.kvEvents?.allCleared();
    this.clearIndex();
    this.offloader?.clear();
  }

  /** The device's pages are lost, and no sequence holds any. */
  dropPages(): void {
    this.clearIndex();
    this.clock.completed = this.clock.planned;
    this.offloader?.dropCopies();
  }

  private clearIndex(): void {
    this.index.clear();
    this.kvEvents?.deviceCleared();
    this.snapshots?.clear();
  }

  /** The cached pages that follow a sequence's own cached ones. */
  private findPages(sequence: Sequence, canWait: boolean): number[] {
    const found: number[] = [];
    const limit = this.sharing ? this.matchablePages(sequence) : 0;
    for (let at = sequence.cachedPages, { prefix } = sequence; at < limit; at++) {
      const page = this.index.find(this.keyOf(sequence, at, prefix));
      if (page === NO_PAGE || (!canWait && this.offloader?.isRestoring(page))) break;
      found.push(page);
      prefix = this.index.idOf(page);
    }
    return found;
  }

  private usable(found: number[]): number[] {
    const { snapshots } = this;
    return snapshots
      ? found.slice(0, 1 + found.findLastIndex((page) => snapshots.holds(this.index.idOf(page))))
      : found;
  }

  private adopt(sequence: Sequence, found: readonly number[]): void {
    if (found.length === 0) return;
    const { pages } = sequence;
    sequence.mappedPages = Math.min(sequence.mappedPages, sequence.cachedPages);
    sequence.prefix = this.index.idOf(found.at(-1) as number);
    for (const page of found) {
      const at = sequence.cachedPages++;
      this.pool.hold(page);
      if (at < pages.length) this.pool.release(pages[at] as number);
      else this.useReservation(sequence);
      pages[at] = page;
    }
    sequence.startAt(sequence.cachedPages * this.pageSize);
  }

  /** From the last snapshot that the device or a tier has within `matched` pages, of which the device has `found`. */
  private resume(sequence: Sequence, snapshots: SnapshotCache, found: readonly number[], matched: number): void {
    const onDevice = sequence.cachedPages;
    let end = matched;
    while (end > onDevice && !this.offloader?.canRestoreSnapshot(sequence, end)) end--;
    snapshots.open(sequence, matched * this.pageSize);
    if (onDevice > 0) snapshots.startFrom(sequence);
    const slot = end > onDevice ? snapshots.take() : NO_PAGE;
    if (slot === NO_PAGE) return;
    this.adopt(sequence, found.slice(onDevice, end));
    this.restore(sequence, end);
    this.offloader?.restoreSnapshot(sequence, end, slot);
    snapshots.startFromRestored(sequence, slot);
  }

  /** Up to `end` pages. They are in the index at once, so that a second sequence waits for the same copies. */
  private restore(sequence: Sequence, end: number): void {
    for (let at = sequence.cachedPages; at < end; at++) {
      this.useReservation(sequence);
      const page = this.pool.take();
      this.pool.hold(page);
      sequence.pages.push(page);
      this.addNextPage(sequence);
      this.offloader?.restore(sequence, at, page);
      sequence.startAt(sequence.cachedPages * this.pageSize);
    }
  }

  private addNextPage(sequence: Sequence): void {
    const key = this.keyOf(sequence, sequence.cachedPages, sequence.prefix);
    const page = sequence.pages[sequence.cachedPages++] as number;
    sequence.prefix = this.index.add(page, key);
    this.pool.label(page, this.index.fingerprintOf(key), sequence.isLate);
    this.kvEvents?.pageCached(sequence, page, key.parent);
  }

  private readonly isIndexed = (page: number): boolean => this.index.has(page);

  /** How many of the pages that a sequence would match are referenced already, and so cost nothing. */
  private referencedMatches(sequence: Sequence): number {
    return this.usable(this.findPages(sequence, true)).filter((page) => this.pool.holdersOf(page) > 0).length;
  }

  private matchablePages(sequence: Sequence): number {
    return Math.floor(sequence.firstOutputPosition / this.pageSize);
  }

  private useReservation(sequence: Sequence): void {
    sequence.reservedPages--;
    this.reserved--;
  }

  private keyOf(sequence: Sequence, at: number, parent: PrefixId): PageKey {
    return { parent, salt: sequence.request.spec.cacheSalt, tokens: sequence.tokens, start: at * this.pageSize };
  }
}
