// Recurrent state in the prefix cache. A state cannot be rewound, so a sequence can skip a prefix only as far as a
// snapshot. One is taken at a page's end, and is found by that page's prefix id.
import { OWN_STATE, PENDING_STATE } from '../../channel/layout.js';
import type { RunState } from '../../channel/step-writer.js';
import { type PageIndex, PagePool, type StepClock } from './page-pool.js';
import { EMPTY_PREFIX, NO_PAGE, type PrefixId } from './prefix-index.js';
import type { Sequence } from './sequence.js';

/**
 * `kept`: where prefixes part, or are likely to. `latest`: the last page that the sequence has filled, which its next
 * replaces. `spare`: at a power of two pages, for a prefix that parts anywhere else; it evicts only its like.
 */
type Purpose = 'kept' | 'latest' | 'spare';

interface Snapshot {
  readonly position: number;
  readonly slot: number;
  readonly purpose: Purpose;
  /** A step that is planned is sure to write it. */
  isWritten: boolean;
}

interface Progress {
  /** Of its next run. A snapshot's slot is held. */
  source: number;
  /** No step that is planned commits further. */
  committedAtMost: number;
  /** Positions of `kept` snapshots. */
  readonly wanted: Set<number>;
  /** They are held, and not yet in the index. */
  open: Snapshot[];
  latest?: { readonly position: number; readonly slot: number; readonly prefix: PrefixId } | undefined;
  isLate: boolean;
}

/** What the cache of pages knows. Pages go by the position of their end. */
export interface SnapshotPages {
  /** Undefined until the page is cached, and `EMPTY_PREFIX` if it no longer is. */
  prefixAt(sequence: Sequence, position: number): PrefixId | undefined;
  fingerprintAt(sequence: Sequence, position: number): number;
  /** The snapshot is worth keeping in the tiers. */
  offer(sequence: Sequence, position: number, slot: number): void;
}

export class SnapshotCache implements PageIndex {
  readonly pool: PagePool;
  private readonly slots = new Map<PrefixId, number>();
  private readonly prefixes = new Map<number, PrefixId>();
  /** Those that no sequence has started from, with why they were taken. */
  private readonly unused = new Map<number, Purpose>();
  private readonly restoring = new Map<number, PrefixId>();
  private readonly sequences = new Map<Sequence, Progress>();
  /** Of the step that is being planned. Its runs go side by side, so none may read a slot that another writes. */
  private readonly sources: number[] = [];
  private readonly writers = new Set<Sequence>();

  constructor(
    private readonly size: number,
    private readonly pageSize: number,
    clock: StepClock,
    private readonly pages: SnapshotPages,
  ) {
    this.pool = new PagePool(Math.max(1, size), this, clock);
  }

  holds(prefix: PrefixId): boolean {
    return this.slots.has(prefix);
  }

  /** For a sequence that has just been admitted, and whose first `matched` tokens some tier has the keys of. */
  open(sequence: Sequence, matched: number): void {
    const { pageSize } = this;
    const { prompt } = sequence.request.spec;
    // A chat's first stop token ends its system prompt.
    const firstTurn = prompt.findIndex((token) => sequence.request.sampling.stopTokens.has(token));
    const wanted = new Set([matched, firstTurn, prompt.length - 1].map((at) => at - (at % pageSize)));
    const fingerprintOf = (back: number): number => this.pages.fingerprintAt(sequence, matched - back * pageSize);
    const isLate = this.pool.comesLate(0, (matched - sequence.computedTokens) / pageSize, fingerprintOf);
    this.sequences.set(sequence, { source: OWN_STATE, committedAtMost: 0, wanted, open: [], isLate });
  }

  /** Another sequence has cached the first `matched` tokens meanwhile. */
  noteMatch(sequence: Sequence, matched: number): void {
    this.progressOf(sequence).wanted.add(matched);
  }

  /** The sequence's next run starts from the snapshot of its prefix. */
  startFrom(sequence: Sequence): void {
    const slot = this.slots.get(sequence.prefix) as number;
    this.pool.hold(slot);
    this.unused.delete(slot);
    this.setSource(sequence, slot);
  }

  /** The same for one that a tier is to restore, into the slot that this gives. It is held until `restored`. */
  startFromRestored(sequence: Sequence, slot: number): void {
    this.pool.hold(slot);
    this.pool.label(slot, this.pages.fingerprintAt(sequence, sequence.computedTokens), false);
    this.restoring.set(slot, sequence.prefix);
    this.setSource(sequence, slot);
  }

  /** A slot to write, or `NO_PAGE`. */
  take(purpose: Purpose = 'kept'): number {
    const isValuable = (slot: number): boolean => this.has(slot) && this.unused.get(slot) !== 'spare';
    return this.size === 0 ? NO_PAGE : this.pool.take(purpose === 'spare' ? isValuable : undefined);
  }

  restoreFailed(slot: number): void {
    this.restoring.delete(slot);
  }

  restored(slot: number): void {
    this.add(slot, this.restoring.get(slot) ?? EMPTY_PREFIX);
    this.restoring.delete(slot);
    this.pool.release(slot);
  }

  /** For a run that starts at `earliest` or, if the step in flight accepts its drafts, as late as `latest`. */
  plan(sequence: Sequence, earliest: number, latest: number, committedRows: number): RunState {
    const progress = this.progressOf(sequence);
    const { source } = progress;
    if (source >= 0) this.sources.push(source);
    progress.source = PENDING_STATE;
    if (this.size > 0) this.addSnapshots(sequence, progress, latest + committedRows);
    const snapshots = progress.open.filter(({ isWritten }) => !isWritten);
    for (const snapshot of snapshots) snapshot.isWritten = snapshot.position <= earliest + committedRows;
    if (progress.open.length > 0) this.writers.add(sequence);
    return { source, committedRows, snapshots };
  }

  stepPlanned(): void {
    for (const slot of this.sources.splice(0)) this.pool.release(slot);
    for (const sequence of this.writers) this.indexWritten(sequence);
    this.writers.clear();
  }

  /** Before the sequence gives up its pages. */
  close(sequence: Sequence): void {
    this.indexWritten(sequence);
    const { source, open, latest } = this.progressOf(sequence);
    if (latest && this.prefixes.get(latest.slot) === latest.prefix)
      this.pages.offer(sequence, latest.position, latest.slot);
    for (const slot of [source, ...open.map((snapshot) => snapshot.slot)]) if (slot >= 0) this.pool.release(slot);
    this.sequences.delete(sequence);
  }

  drop(prefix: PrefixId): void {
    this.remove(this.slots.get(prefix) ?? NO_PAGE);
  }

  clear(): void {
    for (const slot of [...this.prefixes.keys()]) this.discard(slot);
    this.restoring.clear();
  }

  has(slot: number): boolean {
    return this.prefixes.has(slot);
  }

  remove(slot: number): void {
    this.slots.delete(this.prefixes.get(slot) ?? EMPTY_PREFIX);
    this.prefixes.delete(slot);
    this.unused.delete(slot);
  }

  duplicateOf(): number {
    return NO_PAGE;
  }

  private setSource(sequence: Sequence, slot: number): void {
    const progress = this.progressOf(sequence);
    if (progress.source >= 0) this.pool.release(progress.source);
    for (const { slot: its, isWritten } of progress.open) if (!isWritten) this.pool.release(its);
    progress.open = progress.open.filter(({ isWritten }) => isWritten);
    progress.source = slot;
    progress.committedAtMost = sequence.computedTokens;
  }

  private addSnapshots(sequence: Sequence, progress: Progress, reach: number): void {
    const { pageSize } = this;
    const first = Math.floor(progress.committedAtMost / pageSize) + 1;
    progress.committedAtMost = Math.max(progress.committedAtMost, reach);
    // From the last page back, since a later snapshot saves more.
    for (let last = Math.floor(reach / pageSize), page = last; page >= first; page--) {
      const position = page * pageSize;
      const isSpare = (page & (page - 1)) === 0 && position < sequence.request.spec.prompt.length;
      const purpose = progress.wanted.has(position) ? 'kept' : page === last ? 'latest' : isSpare ? 'spare' : undefined;
      const slot = purpose ? this.take(purpose) : NO_PAGE;
      if (purpose && slot !== NO_PAGE) progress.open.unshift({ position, slot, purpose, isWritten: false });
    }
    progress.open.sort((a, b) => a.position - b.position);
  }

  private indexWritten(sequence: Sequence): void {
    const progress = this.progressOf(sequence);
    progress.open = progress.open.filter(({ position, slot, purpose, isWritten }) => {
      const prefix = isWritten ? this.pages.prefixAt(sequence, position) : undefined;
      if (prefix === undefined) return true;
      if (this.add(slot, prefix)) {
        const isLate = purpose === 'spare' || progress.isLate || sequence.isLate;
        this.pool.label(slot, this.pages.fingerprintAt(sequence, position), isLate);
        this.unused.set(slot, purpose);
        if (purpose !== 'spare')
          this.replaceLatest(sequence, progress, purpose === 'latest' ? { position, slot, prefix } : undefined);
      }
      if (purpose === 'kept' && this.holds(prefix)) this.keep(sequence, position, this.slots.get(prefix) as number);
      this.pool.release(slot);
      return false;
    });
  }

  private keep(sequence: Sequence, position: number, slot: number): void {
    this.unused.delete(slot);
    this.pages.offer(sequence, position, slot);
  }

  private replaceLatest(sequence: Sequence, progress: Progress, next: Progress['latest']): void {
    const { latest } = progress;
    progress.latest = next;
    if (!latest || this.prefixes.get(latest.slot) !== latest.prefix || !this.unused.has(latest.slot)) return;
    const page = latest.position / this.pageSize;
    if ((page & (page - 1)) !== 0 || latest.position >= sequence.request.spec.prompt.length) {
      this.discard(latest.slot);
      return;
    }
    this.pool.hold(latest.slot);
    this.unused.set(latest.slot, 'spare');
    this.pool.label(latest.slot, this.pages.fingerprintAt(sequence, latest.position), true);
    this.pool.release(latest.slot);
  }

  private add(slot: number, prefix: PrefixId): boolean {
    if (prefix === EMPTY_PREFIX || this.holds(prefix)) return false;
    this.slots.set(prefix, slot);
    this.prefixes.set(slot, prefix);
    return true;
  }

  /** Its slot is then the next to be taken. */
  private discard(slot: number): void {
    this.pool.hold(slot);
    this.remove(slot);
    this.pool.release(slot);
  }

  private progressOf(sequence: Sequence): Progress {
    return this.sequences.get(sequence) as Progress;
  }
}
