// A file of the disk tier. Numbers are 32 bits, little-endian:
//
//   "OCTAVOKV" | version | CRC-32 of the rest | the identity, 64 characters | the key, 65 | 3 zeros | tokens | the block
import { crc32 } from 'node:zlib';

const MAGIC = 'OCTAVOKV';
export const FORMAT_VERSION = 1;
const [VERSION_AT, CHECKSUM_AT, IDENTITY_AT, KEY_AT, TOKENS_AT] = [8, 12, 16, 80, 148];

export interface BlockLabel {
  readonly identity: string;
  readonly key: string;
  readonly tokens: Int32Array;
}

export const headerBytes = (blockSize: number): number => TOKENS_AT + 4 * blockSize;

/** A file is sound if it starts with exactly this. */
export function headerOf({ identity, key, tokens }: BlockLabel, block: Buffer): Buffer {
  const header = Buffer.alloc(headerBytes(tokens.length));
  header.write(MAGIC);
  header.writeUInt32LE(FORMAT_VERSION, VERSION_AT);
  header.write(identity, IDENTITY_AT);
  header.write(key, KEY_AT);
  for (const [at, token] of tokens.entries()) header.writeInt32LE(token, TOKENS_AT + 4 * at);
  header.writeUInt32LE(crc32(block, crc32(header.subarray(IDENTITY_AT))), CHECKSUM_AT);
  return header;
}
