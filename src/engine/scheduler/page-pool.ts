import { NO_PAGE, type PrefixIndex } from './prefix-index.js';

/**
 * Reference counts of the cache's pages, as vLLM's `BlockPool`. A page with no reference is idle, and idle pages form
 * the free queue: empty ones come first, then those in the prefix index, least recently used first.
 */
export class PagePool {
  private readonly refCounts: Int32Array;
  /** A circular list through the idle pages and one sentinel. */
  private readonly next: Int32Array;
  private readonly previous: Int32Array;
  private readonly sentinel: number;
  idleCount: number;

  constructor(
    readonly size: number,
    private readonly index: PrefixIndex,
  ) {
    this.refCounts = new Int32Array(size);
    this.sentinel = size;
    this.next = new Int32Array(size + 1).map((_, page) => (page === size ? 0 : page + 1));
    this.previous = new Int32Array(size + 1).map((_, page) => (page === 0 ? size : page - 1));
    this.idleCount = size;
  }

  holdersOf(page: number): number {
    return this.refCounts[page] as number;
  }

  /** Takes an idle page to write, evicting it from the prefix index. */
  take(): number {
    const page = this.next[this.sentinel] as number;
    if (page === this.sentinel) throw new Error('the cache has no idle page');
    this.index.remove(page);
    this.hold(page);
    return page;
  }

  hold(page: number): void {
    const holders = this.holdersOf(page);
    this.refCounts[page] = holders + 1;
    if (holders > 0) return;
    this.unlink(page);
    this.idleCount--;
  }

  release(page: number): void {
    const holders = this.holdersOf(page) - 1;
    this.refCounts[page] = holders;
    if (holders > 0) return;
    this.idleCount++;
    if (this.index.has(page)) this.yieldToDuplicate(page);
    this.linkAfter(page, this.index.has(page) ? (this.previous[this.sentinel] as number) : this.sentinel);
  }

  /** One copy of a content is enough. The duplicate counts as used now, so that it outlasts the pages that follow it. */
  private yieldToDuplicate(page: number): void {
    const duplicate = this.index.duplicateOf(page);
    if (duplicate === NO_PAGE) return;
    this.index.remove(page);
    if (this.holdersOf(duplicate) > 0) return;
    this.unlink(duplicate);
    this.linkAfter(duplicate, this.previous[this.sentinel] as number);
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
