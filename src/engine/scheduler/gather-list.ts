import type { StepPlan } from '../../channel/step-plan.js';
import type { StepLimits } from '../../model/limits.js';
import type { Sequence } from './sequence.js';

/** Fewer rows than this run as decoding does. */
const MIN_ROWS = 16;
/** Exchanging a row's queries, selections and results with each shard costs as much as gathering this many keys. */
const KEYS_PER_ROW = 64;

/** The pages of a sharded cache that a step's prompts gather. Once one has begun to, all later rows do. */
export class GatherList {
  private readonly pages = new Set<number>();
  private from: number | undefined;

  constructor(private readonly limits: StepLimits) {}

  get planned(): StepPlan['gathered'] {
    return this.from === undefined ? undefined : { pages: this.pages, from: this.from };
  }

  /** Whether the sequence may have rows up to `end`. The workspace always holds the first one's pages. */
  hasRoom({ pages }: Sequence, end: number): boolean {
    if (this.from === undefined) return true;
    let count = this.pages.size;
    for (let at = 0; at * this.limits.pageSize < end; at++) count += Number(!this.pages.has(pages[at] ?? -1));
    return count <= this.limits.gatheredPages;
  }

  /** The sequence has been given `rows` rows from the step's `firstRow` on, which end at the position `end`. */
  add({ pages }: Sequence, firstRow: number, rows: number, end: number): void {
    const { dcp, pageSize } = this.limits;
    if (dcp > 1 && rows >= MIN_ROWS && rows * dcp * KEYS_PER_ROW >= end) this.from ??= firstRow;
    for (let at = 0; this.from !== undefined && at * pageSize < end; at++) this.pages.add(pages[at] as number);
  }
}
