export const NO_PAGE = -1;

/** Identifies the full pages from a sequence's start up to one of them. An id is never reused, though its page is. */
export type PrefixId = number;
export const EMPTY_PREFIX: PrefixId = 0;

/** The page that would hold `tokens` from `start`, after `parent`. */
export interface PageKey {
  readonly parent: PrefixId;
  readonly salt: string | undefined;
  readonly tokens: Int32Array;
  readonly start: number;
}

/**
 * Finds full pages by their tokens and everything before them. The hash only picks a bucket: a match compares the
 * tokens themselves and the parent's id, and so by induction the whole prefix and its salt.
 */
export class PrefixIndex {
  private readonly buckets: Int32Array;
  private readonly nextInBucket: Int32Array;
  private readonly bucketOf: Int32Array;
  private readonly tokens: Int32Array;
  /** `EMPTY_PREFIX` for a page that is not cached. */
  private readonly ids: Float64Array;
  private readonly parents: Float64Array;
  /** Of first pages only. */
  private readonly salts = new Map<number, string>();
  private lastId = EMPTY_PREFIX;

  constructor(
    pages: number,
    private readonly pageSize: number,
    private readonly hashSeed: number,
    private readonly removed?: (page: number) => void,
  ) {
    this.buckets = new Int32Array(2 ** Math.ceil(Math.log2(pages))).fill(NO_PAGE);
    this.nextInBucket = new Int32Array(pages);
    this.bucketOf = new Int32Array(pages);
    this.tokens = new Int32Array(pages * pageSize);
    this.ids = new Float64Array(pages);
    this.parents = new Float64Array(pages);
  }

  has(page: number): boolean {
    return this.ids[page] !== EMPTY_PREFIX;
  }

  /** The prefix that ends with a cached page. */
  idOf(page: number): PrefixId {
    return this.ids[page] as number;
  }

  find(key: PageKey): number {
    return this.findIn(this.bucketFor(key), key);
  }

  /** Caches a page. If one with the same content is cached, both share its id, so that later pages follow either. */
  add(page: number, key: PageKey): PrefixId {
    const bucket = this.bucketFor(key);
    const duplicate = this.findIn(bucket, key);
    this.ids[page] = duplicate === NO_PAGE ? ++this.lastId : this.idOf(duplicate);
    this.parents[page] = key.parent;
    this.tokens.set(key.tokens.subarray(key.start, key.start + this.pageSize), page * this.pageSize);
    if (key.parent === EMPTY_PREFIX && key.salt !== undefined) this.salts.set(page, key.salt);
    this.bucketOf[page] = bucket;
    this.nextInBucket[page] = this.buckets[bucket] as number;
    this.buckets[bucket] = page;
    return this.idOf(page);
  }

  /** Another page with the same content as a cached one. */
  duplicateOf(page: number): number {
    let other = this.buckets[this.bucketOf[page] as number] as number;
    while (other !== NO_PAGE && (other === page || this.ids[other] !== this.ids[page]))
      other = this.nextInBucket[other] as number;
    return other;
  }

  remove(page: number): void {
    if (!this.has(page)) return;
    const bucket = this.bucketOf[page] as number;
    const next = this.nextInBucket[page] as number;
    let before = this.buckets[bucket] as number;
    if (before === page) this.buckets[bucket] = next;
    else {
      while (this.nextInBucket[before] !== page) before = this.nextInBucket[before] as number;
      this.nextInBucket[before] = next;
    }
    this.ids[page] = EMPTY_PREFIX;
    this.salts.delete(page);
    this.removed?.(page);
  }

  clear(): void {
    this.buckets.fill(NO_PAGE);
    this.ids.fill(EMPTY_PREFIX);
    this.salts.clear();
  }

  /** Unlike an id, it is the same whenever those tokens come at that place. */
  fingerprintOf({ tokens, start }: PageKey): number {
    let hash = mix(this.hashSeed, start);
    for (let at = start; at < start + this.pageSize; at++) hash = mix(hash, tokens[at] as number);
    return hash;
  }

  private findIn(bucket: number, key: PageKey): number {
    let page = this.buckets[bucket] as number;
    while (page !== NO_PAGE && !this.holds(page, key)) page = this.nextInBucket[page] as number;
    return page;
  }

  private holds(page: number, { parent, salt, tokens, start }: PageKey): boolean {
    if (this.parents[page] !== parent) return false;
    if (parent === EMPTY_PREFIX && this.salts.get(page) !== salt) return false;
    const at = page * this.pageSize;
    for (let offset = 0; offset < this.pageSize; offset++)
      if (this.tokens[at + offset] !== tokens[start + offset]) return false;
    return true;
  }

  private bucketFor({ parent, salt, tokens, start }: PageKey): number {
    let hash = mix(this.hashSeed, parent);
    if (parent === EMPTY_PREFIX && salt !== undefined)
      for (let at = 0; at < salt.length; at++) hash = mix(hash, salt.charCodeAt(at));
    for (let at = start; at < start + this.pageSize; at++) hash = mix(hash, tokens[at] as number);
    return hash & (this.buckets.length - 1);
  }
}

/** Multiplies by 2^32 over the golden ratio, and folds the well-mixed high bits into the low ones. */
function mix(hash: number, word: number): number {
  const product = Math.imul(hash ^ word, 0x9e3779b1);
  return product ^ (product >>> 15);
}
