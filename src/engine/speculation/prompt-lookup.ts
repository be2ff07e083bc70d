const NOWHERE = 0;

/** Bounds a step's work on text that repeats itself. */
const MOST_CANDIDATES = 16;

/** Finds what followed a sequence's last tokens when they came before. Each token is indexed once. */
export class PromptLookup {
  /** Hash chains, latest first, of the positions that follow each run of `leastMatch` tokens. */
  private readonly latest: Int32Array;
  private earlier = new Int32Array(0);
  private indexed: number;

  constructor(
    private readonly leastMatch: number,
    private readonly mostMatch: number,
    promptLength: number,
  ) {
    this.latest = new Int32Array(2 ** Math.ceil(Math.log2(Math.max(4096, promptLength))));
    this.indexed = leastMatch;
  }

  /** Appends up to `count` drafts, from after the longest match and, among equals, the latest. */
  propose(tokens: Int32Array, known: number, count: number, drafts: number[]): void {
    if (known <= this.leastMatch) return;
    this.index(tokens, known);
    let best = NOWHERE;
    let bestLength = this.leastMatch - 1;
    let at = this.latest[this.bucketBefore(tokens, known)] as number;
    for (let tries = 0; at !== NOWHERE && tries < MOST_CANDIDATES && bestLength < this.mostMatch; tries++) {
      let length = 0;
      while (length < Math.min(at, this.mostMatch) && tokens[at - 1 - length] === tokens[known - 1 - length]) length++;
      if (length > bestLength) [best, bestLength] = [at, length];
      at = this.earlier[at] as number;
    }
    if (best === NOWHERE) return;
    // A match near the end is a loop, so the drafts go round it.
    for (let draft = 0; draft < count; draft++) drafts.push(tokens[best + (draft % (known - best))] as number);
  }

  private index(tokens: Int32Array, known: number): void {
    if (this.earlier.length < known) {
      const grown = new Int32Array(tokens.length);
      grown.set(this.earlier);
      this.earlier = grown;
    }
    for (; this.indexed < known; this.indexed++) {
      const bucket = this.bucketBefore(tokens, this.indexed);
      this.earlier[this.indexed] = this.latest[bucket] as number;
      this.latest[bucket] = this.indexed;
    }
  }

  private bucketBefore(tokens: Int32Array, end: number): number {
    let hash = 0;
    for (let at = end - this.leastMatch; at < end; at++) hash = Math.imul(hash ^ (tokens[at] as number), 0x9e3779b1);
    return hash >>> (1 + Math.clz32(this.latest.length));
  }
}
