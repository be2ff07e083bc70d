// Seeded random tensors in any GGUF type. The conformance models are made of these, so the bytes must never change.
import { createCipheriv, createHash } from 'node:crypto';
import type { TensorType } from './tensor-types.js';

interface Scaling {
  /** Where the block's scale lies: a float16's offset, IQ1_M's four nibbles, or MXFP4's exponent byte. */
  readonly scale: number | 'nibbles' | 'exponent';
  /** The size of a random block's values when its scale is 1. */
  readonly rms: number;
  /** Real files carry both signs of the scale. */
  readonly signed?: boolean;
  /** The offset of the block's float16 minimum, and the ratio to the scale that centres the block. */
  readonly minimum?: readonly [offset: number, ratio: number];
}

const SCALINGS: Readonly<Record<string, Scaling>> = {
  Q4_0: { scale: 0, rms: 4.64, signed: true },
  Q4_1: { scale: 0, rms: 4.61, minimum: [2, -7.5] },
  Q5_0: { scale: 0, rms: 9.24, signed: true },
  Q5_1: { scale: 0, rms: 9.22, minimum: [2, -15.5] },
  Q8_0: { scale: 0, rms: 73.7 },
  Q2_K: { scale: 80, rms: 13.9, minimum: [82, 1.5] },
  Q3_K: { scale: 108, rms: 43.3, signed: true },
  Q4_K: { scale: 0, rms: 258, minimum: [2, 7.5] },
  Q5_K: { scale: 0, rms: 527, minimum: [2, 15.5] },
  Q6_K: { scale: 208, rms: 1361, signed: true },
  IQ2_XXS: { scale: 0, rms: 53.1 },
  IQ2_XS: { scale: 0, rms: 55.9 },
  IQ3_XXS: { scale: 0, rms: 143 },
  IQ1_S: { scale: 0, rms: 7.18 },
  IQ4_NL: { scale: 0, rms: 67.7, signed: true },
  IQ3_S: { scale: 0, rms: 140 },
  IQ2_S: { scale: 0, rms: 56.5 },
  IQ4_XS: { scale: 0, rms: 1242, signed: true },
  IQ1_M: { scale: 'nibbles', rms: 7.19 },
  MXFP4: { scale: 'exponent', rms: 2.93 },
};

const BLOCKS_IN_PIECE = 1 << 16;

function halfBits(value: number): number {
  const size = Math.abs(value);
  if (size >= 65504) throw new Error(`${value} does not fit float16`);
  let exponent = -14;
  while (size >= 2 ** (exponent + 1)) exponent++;
  return (value < 0 ? 0x8000 : 0) + ((exponent + 14) << 10) + Math.round(size * 2 ** (10 - exponent));
}

const word = Buffer.alloc(4);

function writeFloat(out: Buffer, at: number, type: TensorType, value: number): void {
  if (type.name === 'F16') out.writeUInt16LE(halfBits(value), at);
  else if (type.name === 'F32') out.writeFloatLE(value, at);
  else {
    word.writeFloatLE(value);
    out.writeUInt16LE(word.readUInt16LE(2), at);
  }
}

function writeScale(out: Buffer, at: number, { scale, minimum }: Scaling, value: number): void {
  if (scale === 'exponent') {
    word.writeFloatLE(value * Math.SQRT2);
    out.writeUInt8(word.readUInt32LE() >>> 23, at);
  } else if (scale === 'nibbles') {
    for (let n = 0, place = at + 49; n < 4; n++, place += 2) {
      out.writeUInt8((out.readUInt8(place) & 15) | (((halfBits(value) >> (4 * n)) & 15) << 4), place);
    }
  } else out.writeUInt16LE(halfBits(value), at + scale);
  if (minimum) out.writeUInt16LE(halfBits(value * minimum[1]), at + minimum[0]);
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
  const scaling = SCALINGS[type.name];
  for (let left = values / type.blockSize; left > 0; left -= BLOCKS_IN_PIECE) {
    const blocks = Math.min(left, BLOCKS_IN_PIECE);
    const out = stream.update(Buffer.alloc(blocks * type.blockBytes));
    const dice = stream.update(Buffer.alloc(blocks * 2));
    for (let i = 0; i < blocks; i++) {
      const at = i * type.blockBytes;
      if (scaling) {
        const sign = scaling.signed && dice.readUInt8(2 * i + 1) & 1 ? -1 : 1;
        writeScale(out, at, scaling, (sign * spread * (0.5 + dice.readUInt8(2 * i) / 256)) / scaling.rms);
      } else writeFloat(out, at, type, mean + spread * Math.sqrt(3) * (dice.readInt16LE(2 * i) / 32768));
    }
    yield out;
  }
}

export function randomBlocks(tensor: RandomTensor): Buffer {
  return Buffer.concat([...randomPieces(tensor)]);
}
