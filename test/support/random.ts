/** Seeded numbers, the same on every machine. */
export class Random {
  constructor(private state: number) {}

  /** 32 random bits: a Weyl sequence through an integer hash. */
  bits(): number {
    this.state = (this.state + 0x9e3779b9) | 0;
    let mixed = Math.imul(this.state ^ (this.state >>> 16), 0x85ebca6b);
    mixed = Math.imul(mixed ^ (mixed >>> 13), 0xc2b2ae35);
    return (mixed ^ (mixed >>> 16)) >>> 0;
  }

  /** In [0, 1). */
  uniform(): number {
    return this.bits() / 2 ** 32;
  }

  /** From 0 to `bound` - 1. */
  below(bound: number): number {
    return Math.floor(this.uniform() * bound);
  }

  /** Bell-shaped around 0, with this root mean square. */
  floats(count: number, spread = 1): Float32Array {
    const values = new Float32Array(count);
    for (let i = 0; i < count; i++) values[i] = (this.uniform() + this.uniform() + this.uniform() - 1.5) * 2 * spread;
    return values;
  }

  shuffled<T>(items: readonly T[]): T[] {
    return items
      .map((item) => ({ item, key: this.bits() }))
      .sort((a, b) => a.key - b.key)
      .map(({ item }) => item);
  }
}
