import { NO_PAGE } from './prefix-index.js';

/** Steps so far. */
export interface StepClock {
  planned: number;
  completed: number;
}

/** Knows which pages hold something that may be asked for again. */
export interface PageIndex {
  has(page: number): boolean;
  remove(page: number): void;
  duplicateOf(page: number): number;
}

/** Evictions are remembered for this many times a pool's size. */
const GHOSTS_PER_PAGE = 16;
const MAX_GHOSTS = 2 ** 22;
/** One may have overwritten another, so a sequence looks for several of its pages. */
const GHOST_PROBES = 8;

/**
 * Reference counts of a cache's pages, as vLLM's `BlockPool`, and the order in which idle ones are taken: empty ones,
 * then *late* ones from the newest, then the others from the least recently used.
 *
 * Under LRU alone, conversations that take turns each evict the next to come, and none hits. So, as in LIRS, one that
 * has come back later than any idle page has been kept is marked late: it makes way for the next such, and the rest stay.
 */
export class PagePool {
  private readonly refCounts: Int32Array;
  /** Three circular lists, each through a sentinel that follows the pages. */
  private readonly next: Int32Array;
  private readonly previous: Int32Array;
  private readonly lists: Readonly<Record<'empty' | 'late' | 'usual', number>>;
  private readonly releasedAt: Float64Array;
  private readonly takes: Int32Array;
  private readonly fingerprints: Int32Array;
  private readonly areLate: Uint8Array;
  /** Of evicted pages, by fingerprint: that, and when they were last released. */
  private readonly ghosts: Int32Array;
  private readonly ghostTimes: Float64Array;
  idleCount: number;

  constructor(
    readonly size: number,
    private readonly index: PageIndex,
    private readonly clock: Readonly<StepClock>,
  ) {
    this.refCounts = new Int32Array(size);
    this.lists = { empty: size, late: size + 1, usual: size + 2 };
    this.next = new Int32Array(size + 3).map((_, page) => (page === size ? 0 : page < size ? page + 1 : page));
    this.previous = new Int32Array(size + 3).map((_, page) => (page === 0 ? size : page <= size ? page - 1 : page));
    this.releasedAt = new Float64Array(size);
    this.takes = new Int32Array(size);
    this.fingerprints = new Int32Array(size);
    this.areLate = new Uint8Array(size);
    this.ghosts = new Int32Array(Math.min(MAX_GHOSTS, GHOSTS_PER_PAGE * size));
    this.ghostTimes = new Float64Array(this.ghosts.length);
    this.idleCount = size;
  }

  holdersOf(page: number): number {
    return this.refCounts[page] as number;
  }

  /** It changes whenever the page may be written anew. */
  versionOf(page: number): number {
    return this.takes[page] as number;
  }

  /** No step after so many uses the page for an earlier holder. */
  lastUseOf(page: number): number {
    return this.releasedAt[page] as number;
  }

  /** Takes an idle page to write, evicting it from the index, or gives `NO_PAGE`. */
  take(isBusy?: (page: number) => boolean): number {
    for (let list = this.lists.empty; list <= this.lists.usual; list++) {
      let page = this.next[list] as number;
      while (page !== list && isBusy?.(page)) page = this.next[page] as number;
      if (page === list) continue;
      if (this.index.has(page)) this.remember(page);
      this.index.remove(page);
      (this.takes[page] as number)++;
      this.hold(page);
      return page;
    }
    return NO_PAGE;
  }

  /** A page that is used again is no longer late. */
  hold(page: number): void {
    const holders = this.holdersOf(page);
    this.refCounts[page] = holders + 1;
    this.areLate[page] = 0;
    if (holders > 0) return;
    this.unlink(page);
    this.idleCount--;
  }

  /**
   * Whether a sequence that lacks the pages from `first` up to `end` has had them evicted, though no idle page that is
   * not late has waited as long.
   */
  comesLate(first: number, end: number, fingerprintOf: (index: number) => number): boolean {
    const oldest = this.next[this.lists.usual] as number;
    for (let index = first; oldest < this.size && index < Math.min(end, first + GHOST_PROBES); index++) {
      const fingerprint = fingerprintOf(index);
      const at = this.ghostOf(fingerprint);
      if (this.ghosts[at] === fingerprint) return (this.ghostTimes[at] as number) <= this.lastUseOf(oldest);
    }
    return false;
  }

  /** Once the page is in the index. The fingerprint is a hash of its content, and steers only eviction. */
  label(page: number, fingerprint: number, isLate: boolean): void {
    this.fingerprints[page] = fingerprint;
    this.areLate[page] = Number(isLate);
  }

  /** A sequence's pages, so that its last is evicted first: a prefix stays useful without its tail. */
  releaseAll(pages: readonly number[]): void {
    for (const page of pages) if (this.areLate[page]) this.release(page);
    for (let at = pages.length - 1; at >= 0; at--)
      if (!this.areLate[pages[at] as number]) this.release(pages[at] as number);
  }

  release(page: number): void {
    const holders = this.holdersOf(page) - 1;
    this.refCounts[page] = holders;
    this.releasedAt[page] = this.clock.planned;
    if (holders > 0) return;
    this.idleCount++;
    if (this.index.has(page)) this.yieldToDuplicate(page);
    const { empty, late, usual } = this.lists;
    this.linkAfter(page, !this.index.has(page) ? empty : this.areLate[page] ? late : (this.previous[usual] as number));
  }

  private ghostOf(fingerprint: number): number {
    return (fingerprint >>> 0) % this.ghosts.length;
  }

  private remember(page: number): void {
    const at = this.ghostOf(this.fingerprints[page] as number);
    this.ghosts[at] = this.fingerprints[page] as number;
    this.ghostTimes[at] = this.lastUseOf(page);
  }

  /** One copy of a content is enough. The duplicate counts as used now, so that it outlasts the pages that follow it. */
  private yieldToDuplicate(page: number): void {
    const duplicate = this.index.duplicateOf(page);
    if (duplicate === NO_PAGE) return;
    this.index.remove(page);
    if (this.holdersOf(duplicate) > 0) return;
    this.unlink(duplicate);
    this.releasedAt[duplicate] = this.clock.planned;
    this.linkAfter(duplicate, this.previous[this.lists.usual] as number);
  }

  private unlink(page: number): void {
    const before = this.previous[page] as number;
    const after = this.next[page] as number;
    this.next[before] = after;
    this.previous[after] = before;
  }

  private linkAfter(page: number, before: number): void {
    const after = this.next[before] as number;
    this.next[before] = page;
    this.previous[page] = before;
    this.next[page] = after;
    this.previous[after] = page;
  }
}
