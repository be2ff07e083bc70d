// Seeded random tensors in any GGUF type. The conformance models are made of these, so the bytes must never change.
import { createCipheriv, createHash } from 'node:crypto';
import { inByte } from './block-exponents.js';
import { type FloatField, floatsOf, type TensorType } from './tensor-types.js';

const BLOCKS_IN_PIECE = 1 << 16;

const single = new Float32Array(1);
const singleBits = new Uint32Array(single.buffer);

function encode({ exponentBits, mantissaBits }: FloatField, value: number): number {
  if (exponentBits === 8) {
    // The top of a float32. A bare exponent is that of the nearest power of two.
    single[0] = mantissaBits === 0 ? value * Math.SQRT2 : value;
    return (singleBits[0] as number) >>> (23 - mantissaBits);
  }
  const size = Math.abs(value);
  const bias = (1 << (exponentBits - 1)) - 1;
  if (size >= 2 << bias) throw new Error(`${value} does not fit an exponent of ${exponentBits} bits`);
  // In units of the smallest subnormal, until only the leading bit and the mantissa are left.
  let [steps, exponent] = [size * (1 << (bias - 1 + mantissaBits)), 0];
  for (; steps >= 2 << mantissaBits; exponent++) steps /= 2;
  return (((value < 0 ? 1 << exponentBits : 0) + exponent) << mantissaBits) + Math.round(steps);
}

function write(out: Buffer, block: number, field: FloatField, value: number): void {
  const bits = encode(field, value);
  for (let index = 0; index < field.bytes.length; index++) {
    const at = block + (field.bytes[index] as number);
    out[at] = ((out[at] as number) & (0xff >> field.bitsPerByte)) | inByte(field, index, bits);
  }
}

export interface RandomTensor {
  readonly type: TensorType;
  readonly values: number;
  readonly seed: string;
  /** The values' root mean square around their mean. */
  readonly spread: number;
  /** For float types only. */
  readonly mean?: number;
}

/** The tensor's bytes, in pieces, so that one of several gigabytes needs little memory. */
export function* randomPieces({ type, values, seed, spread, mean = 0 }: RandomTensor): Generator<Buffer> {
  const stream = createCipheriv('aes-256-ctr', createHash('sha256').update(seed).digest(), Buffer.alloc(16));
  const { scales, rms, signed, minimum } = floatsOf(type);
  for (let left = values / type.blockSize; left > 0; left -= BLOCKS_IN_PIECE) {
    const blocks = Math.min(left, BLOCKS_IN_PIECE);
    const out = stream.update(Buffer.alloc(blocks * type.blockBytes));
    const random = stream.update(Buffer.alloc(blocks * 2));
    for (let i = 0; i < blocks; i++) {
      const at = i * type.blockBytes;
      const [first, second] = [random[2 * i] as number, random[2 * i + 1] as number];
      for (let n = 0; n < scales.length; n++) {
        // A scale is 0.5 to 1.5 times the one that gives `spread`. A float is uniform within sqrt(3) `spread`.
        const value = rms
          ? ((signed && second & 1 ? -1 : 1) * spread * (0.5 + ((first + n * second) & 255) / 256)) / rms
          : mean + spread * Math.sqrt(3) * (random.readInt16LE(2 * i) / 32768);
        write(out, at, scales[n] as FloatField, value);
        if (minimum) write(out, at, minimum[0], value * minimum[1]);
      }
    }
    yield out;
  }
}

export function randomBlocks(tensor: RandomTensor): Buffer {
  return Buffer.concat([...randomPieces(tensor)]);
}
