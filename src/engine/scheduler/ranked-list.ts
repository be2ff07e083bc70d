export interface Ranked {
  readonly priority: number;
  /** Distinct for every item. */
  readonly arrival: number;
}

function isAhead(a: Ranked, b: Ranked): boolean {
  return a.priority === b.priority ? a.arrival < b.arrival : a.priority < b.priority;
}

/** Items by priority, then arrival. An item's priority must not change while it is in the list. */
export class RankedList<Item extends Ranked> {
  private readonly sorted: Item[] = [];

  get items(): readonly Item[] {
    return this.sorted;
  }

  get size(): number {
    return this.sorted.length;
  }

  add(item: Item): void {
    this.sorted.splice(this.placeOf(item), 0, item);
  }

  remove(item: Item): void {
    const place = this.placeOf(item);
    if (this.sorted[place] !== item) throw new Error('the item is not in the list');
    this.sorted.splice(place, 1);
  }

  private placeOf(item: Item): number {
    let low = 0;
    let high = this.sorted.length;
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (isAhead(this.sorted[middle] as Item, item)) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
