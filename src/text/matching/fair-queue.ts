interface Flow<Item> {
  readonly items: Item[];
  /** In virtual time: when its last item ended. */
  end: number;
  lastCost: number;
}

/** What a new flow's first item is taken to cost, so that a burst of new flows goes behind the cheap ones. */
const FIRST_COST = 20;

/** Shares time equally among flows. One whose items are cheap waits for one costly item, however many are queued. */
export class FairQueue<Item> {
  private readonly flows = new WeakMap<object, Flow<Item>>();
  private readonly waiting = new Set<Flow<Item>>();
  private now = 0;

  /** The items of one `owner` keep their order. */
  push(owner: object, item: Item): void {
    const flow = this.flows.get(owner) ?? { items: [], end: 0, lastCost: FIRST_COST };
    this.flows.set(owner, flow);
    flow.items.push(item);
    if (!this.waiting.has(flow)) flow.end = Math.max(flow.end, this.now);
    this.waiting.add(flow);
  }

  /** Gives the item that would end first to `perform`, which says what it cost. False if there was none. */
  serve(perform: (item: Item) => number): boolean {
    let next: Flow<Item> | undefined;
    for (const flow of this.waiting) if (!next || flow.end + flow.lastCost < next.end + next.lastCost) next = flow;
    if (!next) return false;
    const item = next.items.shift() as Item;
    if (next.items.length === 0) this.waiting.delete(next);
    this.now = Math.min(next.end, ...Array.from(this.waiting, ({ end }) => end));
    next.lastCost = perform(item);
    next.end += next.lastCost;
    return true;
  }
}
