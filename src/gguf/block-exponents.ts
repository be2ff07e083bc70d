// Where the floating-point numbers of a block keep their exponents: its scales or, in a float type, the value itself.
// Any other bits make a valid block, so these alone decide whether its values are finite and how large they are.
import type { TensorType } from './tensor-types.js';

/** Some bits of one exponent, and what they are in a number of about 2^-10 to 2^-7. */
type Bits = readonly [byte: number, mask: number, small: number];
type Exponent = readonly [high: Bits, low?: Bits];

const halvesAt = (...offsets: number[]): Exponent[] => offsets.map((offset) => [[offset + 1, 0x7c, 0x14]]);
const inTwoBytes = (high: Bits, low: Bits): Exponent[] => [[high, low]];

/** Every other type opens with its one float16. */
const EXPONENTS: Readonly<Record<string, readonly Exponent[]>> = {
  F32: inTwoBytes([3, 0x7f, 0x3c], [2, 0x80, 0]),
  BF16: inTwoBytes([1, 0x7f, 0x3c], [0, 0x80, 0]),
  Q4_1: halvesAt(0, 2),
  Q5_1: halvesAt(0, 2),
  Q2_K: halvesAt(80, 82),
  Q3_K: halvesAt(108),
  Q4_K: halvesAt(0, 2),
  Q5_K: halvesAt(0, 2),
  Q6_K: halvesAt(208),
  IQ1_M: inTwoBytes([55, 0x70, 0x10], [53, 0xc0, 0x40]),
  MXFP4: [[[0, 0xff, 120]]],
};

const exponentsOf = (type: TensorType): readonly Exponent[] => EXPONENTS[type.name] ?? halvesAt(0);

/** The index of a block that holds an infinity or a NaN. Only for the types that the kernels serve. */
export function findNonFiniteBlock(type: TensorType, blocks: Uint8Array): number | undefined {
  const { blockBytes } = type;
  for (const [high, low = high] of exponentsOf(type)) {
    const [highByte, highMask] = high;
    const [lowByte, lowMask] = low;
    for (let at = 0; at < blocks.length; at += blockBytes) {
      if (~(blocks[at + highByte] as number) & highMask) continue;
      if ((~(blocks[at + lowByte] as number) & lowMask) === 0) return at / blockBytes;
    }
  }
  return undefined;
}

/** Turns any bytes into blocks of modest values. */
export function tameBlocks(type: TensorType, blocks: Uint8Array): void {
  for (const [byte, mask, small] of exponentsOf(type).flat() as Bits[]) {
    for (let at = byte; at < blocks.length; at += type.blockBytes)
      blocks[at] = ((blocks[at] as number) & ~mask) | small;
  }
}
