// The numbers behind one series. Some change for every token, so changing them is only arithmetic.

/** One line of a scrape. */
export interface Reading {
  readonly suffix?: string;
  readonly bound?: string;
  readonly value: number;
}

export interface Tally {
  record(value: number): void;
  read(): Reading[];
}

export class Level implements Tally {
  protected value = 0;

  record(value: number): void {
    this.value = value;
  }

  read(): Reading[] {
    return [{ value: this.value }];
  }
}

export class Total extends Level {
  override record(value: number): void {
    this.value += value;
  }
}

export class Distribution implements Tally {
  /** The last is for values above every bound. */
  private readonly counts: Float64Array;
  private sum = 0;

  constructor(private readonly bounds: readonly number[]) {
    this.counts = new Float64Array(bounds.length + 1);
  }

  record(value: number): void {
    const { bounds } = this;
    let bucket = 0;
    while (bucket < bounds.length && value > (bounds[bucket] as number)) bucket++;
    (this.counts[bucket] as number)++;
    this.sum += value;
  }

  read(): Reading[] {
    let count = 0;
    const buckets = Array.from(this.counts, (inBucket, at) => {
      count += inBucket;
      return { suffix: '_bucket', bound: spellBound(this.bounds[at]), value: count };
    });
    return [...buckets, { suffix: '_sum', value: this.sum }, { suffix: '_count', value: count }];
  }
}

/** Queries written for vLLM select on bounds as Python prints them. */
function spellBound(bound: number | undefined): string {
  if (bound === undefined) return '+Inf';
  return Number.isInteger(bound) ? bound.toFixed(1) : String(bound);
}
