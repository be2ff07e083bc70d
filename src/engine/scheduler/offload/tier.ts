import { type PageIndex, PagePool, type StepClock } from '../page-pool.js';
import { NO_PAGE } from '../prefix-index.js';

export const BlockState = { empty: 0, filling: 1, full: 2 } as const;
type State = (typeof BlockState)[keyof typeof BlockState];

const fingerprintOf = (key: string): number => Number.parseInt(key.slice(0, 8), 16) | 0;

/** The slots that one sequence holds in a tier, by block. There may be holes. */
export class Holding {
  readonly slots: (number | undefined)[] = [];
  isLate = false;
}

/** Slots for blocks, in host memory or on disk, by their keys. Sequences hold them as they do pages. */
export class Tier implements PageIndex {
  readonly pool: PagePool;
  fullCount = 0;
  /** Is told when a block becomes full, and when a full one goes. */
  watcher: ((key: string, isFull: boolean) => void) | undefined;
  private readonly slots = new Map<string, number>();
  private readonly keys: (string | undefined)[] = [];
  private readonly states: Uint8Array;
  /** Copies in flight. Unlike a holder, one keeps a slot from being taken without changing its place in the order. */
  private readonly pins: Int32Array;

  /** `dropped` is told of each full block that goes. */
  constructor(
    readonly size: number,
    clock: StepClock,
    private readonly dropped?: (key: string) => void,
  ) {
    this.pool = new PagePool(size, this, clock);
    this.states = new Uint8Array(size);
    this.pins = new Int32Array(size);
  }

  find(key: string): number | undefined {
    return this.slots.get(key);
  }

  stateOf(key: string): State | undefined {
    const slot = this.find(key);
    return slot === undefined ? undefined : (this.states[slot] as State);
  }

  /** Holds the block's slot, if it has one. */
  holdIfPresent(holding: Holding, block: number, key: string): boolean {
    const slot = this.find(key);
    if (slot === undefined) return false;
    const held = holding.slots[block];
    if (held === slot) return true;
    // The key was dropped, and has come back in another slot.
    if (held !== undefined) this.pool.release(held);
    this.pool.hold(slot);
    holding.slots[block] = slot;
    return true;
  }

  /** Once a sequence of so many blocks holds those that are present. */
  judgeLateness(holding: Holding, blocks: number, keyOf: (block: number) => string): void {
    holding.isLate = this.pool.comesLate(holding.slots.length, blocks, (block) => fingerprintOf(keyOf(block)));
  }

  /** Gives a block that has no slot an empty one, if there is any to take. */
  add(holding: Holding, block: number, key: string): number | undefined {
    if (holding.slots[block] !== undefined) return undefined;
    const slot = this.pool.take((each) => this.pins[each] !== 0);
    if (slot === NO_PAGE) return undefined;
    this.slots.set(key, slot);
    this.keys[slot] = key;
    this.pool.label(slot, fingerprintOf(key), holding.isLate);
    holding.slots[block] = slot;
    return slot;
  }

  /** Blocks that were there at the start, the most valuable first. One of another size takes as many slots as cover it. */
  adopt(blocks: readonly { readonly key: string; readonly slots: number }[]): void {
    const holding = new Holding();
    for (const { key, slots } of blocks) {
      if (holding.slots.length + slots > this.size) this.dropped?.(key);
      else
        for (let left = slots; left > 0; left--)
          this.setState(this.add(holding, holding.slots.length, key) as number, BlockState.full);
    }
    this.release(holding);
  }

  release(holding: Holding): void {
    this.pool.releaseAll(holding.slots.filter((slot) => slot !== undefined));
  }

  /** For a copy out of the slot or, if it `fills`, into it. */
  pin(slot: number, fills: boolean): void {
    (this.pins[slot] as number)++;
    if (fills) this.setState(slot, BlockState.filling);
  }

  /** `filled` is the outcome of a copy into it. Returns whether the slot is now full. */
  unpin(slot: number, filled?: boolean): boolean {
    (this.pins[slot] as number)--;
    if (filled !== undefined) this.setState(slot, filled && this.has(slot) ? BlockState.full : BlockState.empty);
    return this.states[slot] === BlockState.full;
  }

  drop(key: string): void {
    const slot = this.find(key);
    if (slot !== undefined) this.remove(slot);
  }

  /** Nobody is told. */
  clear(): void {
    this.slots.clear();
    this.keys.length = 0;
    this.states.fill(BlockState.empty);
    this.fullCount = 0;
  }

  has(slot: number): boolean {
    return this.keys[slot] !== undefined;
  }

  remove(slot: number): void {
    const key = this.keys[slot];
    if (key === undefined) return;
    if (this.slots.delete(key) && this.states[slot] === BlockState.full) this.dropped?.(key);
    this.setState(slot, BlockState.empty);
    this.keys[slot] = undefined;
  }

  duplicateOf(): number {
    return NO_PAGE;
  }

  private setState(slot: number, state: State): void {
    const change = Number(state === BlockState.full) - Number(this.states[slot] === BlockState.full);
    this.fullCount += change;
    this.states[slot] = state;
    if (change !== 0) this.watcher?.(this.keys[slot] as string, change > 0);
  }
}
