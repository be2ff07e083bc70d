// The exponents of a block's floating-point numbers. Any other bits make a valid block, so these alone decide whether
// its values are finite and how large they are.
import { type FloatField, floatsOf, type TensorType } from './tensor-types.js';

function fieldsOf(type: TensorType): readonly FloatField[] {
  const { scales, minimum } = floatsOf(type);
  return minimum ? [...scales, minimum[0]] : scales;
}

/** The part of a field's `bits` that its byte `index` holds, as it lies there. */
export function inByte({ bitsPerByte }: FloatField, index: number, bits: number): number {
  return ((bits >>> (index * bitsPerByte)) << (8 - bitsPerByte)) & 0xff;
}

/** The one or two bytes that hold a field's exponent. */
function exponentBytes(field: FloatField): { index: number; byte: number; mask: number }[] {
  const ones = (2 ** field.exponentBits - 1) << field.mantissaBits;
  return field.bytes
    .map((byte, index) => ({ index, byte, mask: inByte(field, index, ones) }))
    .filter(({ mask }) => mask);
}

/** The index of a block that holds an infinity or a NaN. Only for a served type. */
export function findNonFiniteBlock(type: TensorType, blocks: Uint8Array): number | undefined {
  for (const field of fieldsOf(type)) {
    const [high, low = high] = exponentBytes(field).reverse();
    if (field.isFinite || !high || !low) continue;
    for (let at = 0; at < blocks.length; at += type.blockBytes) {
      if (~(blocks[at + high.byte] as number) & high.mask) continue;
      if ((~(blocks[at + low.byte] as number) & low.mask) === 0) return at / type.blockBytes;
    }
  }
  return undefined;
}

/** Sets the exponents of random bytes, so that they are blocks of small, finite values. */
export function tameBlocks(type: TensorType, blocks: Uint8Array): void {
  for (const field of fieldsOf(type)) {
    // Biased: 2^-7 in 8 bits, and at most 2^-6 in fewer.
    const small =
      (field.exponentBits === 8 ? 120 : Math.max(1, 2 ** (field.exponentBits - 1) - 11)) << field.mantissaBits;
    for (const { index, byte, mask } of exponentBytes(field)) {
      const bits = inByte(field, index, small);
      for (let at = byte; at < blocks.length; at += type.blockBytes)
        blocks[at] = ((blocks[at] as number) & ~mask) | bits;
    }
  }
}
