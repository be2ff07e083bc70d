/** The allowed tokens, a bit each; absent once the grammar has ended. */
export type Mask = Int32Array | undefined;

/** 32 tokens to a word. JavaScript takes a shift's count modulo 32, which gives the bit. */
export const hasBit = (mask: Int32Array, token: number): boolean => (((mask[token >> 5] ?? 0) >> token) & 1) === 1;

export function setBit(mask: Int32Array, token: number, allowed: boolean): void {
  const word = mask[token >> 5] as number;
  mask[token >> 5] = allowed ? word | (1 << token) : word & ~(1 << token);
}
