/** Seeded test data (xorshift), so that a check does the same on every run and machine. */
export class Noise {
  private state: number;

  constructor(seed: number) {
    this.state = Math.imul(2 * seed + 1, 0x9e3779b1);
    // 0x9e3779b1 is a prime near 2^32 / phi. Neighbouring seeds still need a few rounds to diverge.
    for (let round = 0; round < 4; round++) this.bits();
  }

  /** From 0 to `bound` - 1. */
  below(bound: number): number {
    return Math.floor((this.bits() / 2 ** 32) * bound);
  }

  /** Uniform around 0, with this root mean square. */
  floats(count: number, spread: number = 1): Float32Array {
    const values = new Float32Array(count);
    for (let i = 0; i < count; i++) values[i] = (this.bits() / 2 ** 31 - 1) * Math.sqrt(3) * spread;
    return values;
  }

  bytes(count: number): Uint8Array {
    const words = new Uint32Array(Math.ceil(count / 4));
    for (let i = 0; i < words.length; i++) words[i] = this.bits();
    return new Uint8Array(words.buffer, 0, count);
  }

  /** All indices below `total` if `count` allows; otherwise one at random, the first, the last, and more at random. */
  sample(total: number, count: number): number[] {
    if (total <= count) return Array.from({ length: total }, (_, index) => index);
    const chosen = new Set([this.below(total), 0, total - 1]);
    while (chosen.size < count) chosen.add(this.below(total));
    return [...chosen].slice(0, count);
  }

  private bits(): number {
    this.state ^= this.state << 13;
    this.state ^= this.state >>> 17;
    this.state ^= this.state << 5;
    return this.state >>> 0;
  }
}
