import { hash } from 'node:crypto';
import type { Sequence } from '../sequence.js';
import { Holding } from './tier.js';
import type { OffloadSettings } from './types.js';

/** Of a SHA-256, in hexadecimal. */
const DIGITS = 32;

const digestOf = (data: string | Buffer): string => hash('sha256', data).slice(0, DIGITS);

/** A key is a digest of the block's tokens and all before them, then a dot and the digest of the block before. */
export const KEY_PATTERN = `[0-9a-f]{${DIGITS}}\\.[0-9a-f]{${DIGITS}}`;

export const digestOfKey = (key: string): string => key.slice(0, DIGITS);
export const parentDigestOf = (key: string): string => key.slice(-DIGITS);

/** A running sequence's blocks in the tiers. */
export class BlockChain {
  readonly host = new Holding();
  readonly disk = new Holding();
  /** The pieces of each snapshot that it has stored or restored. */
  readonly snapshots: { readonly host: Holding; readonly disk: Holding }[] = [];
  /** How many blocks have been offered to the tiers. */
  published = 0;
  private readonly outputKeys: string[] = [];

  constructor(
    private readonly sequence: Sequence,
    private readonly settings: Pick<OffloadSettings, 'blockSize' | 'identity'>,
  ) {}

  tokensOf(block: number): Int32Array {
    const { blockSize } = this.settings;
    return this.sequence.tokens.subarray(block * blockSize, (block + 1) * blockSize);
  }

  /** Gives the keys of the snapshot at a block's end, by piece. They follow the block, and differ in their first digits. */
  pieceKeysOf(block: number): (piece: number) => string {
    const parent = this.keyOf(block).slice(0, DIGITS);
    const digest = digestOf(`snapshot ${parent}`);
    const first = Number.parseInt(digest.slice(0, 4), 16);
    return (piece) => `${(first ^ piece).toString(16).padStart(4, '0')}${digest.slice(4)}.${parent}`;
  }

  keyOf(block: number): string {
    const { blockKeys, spec } = this.sequence.request;
    const inPrompt = Math.floor(spec.prompt.length / this.settings.blockSize);
    for (let at = blockKeys.length + this.outputKeys.length; at <= block; at++) {
      const before = this.outputKeys.at(-1) ?? blockKeys.at(-1);
      const parent = before?.slice(0, DIGITS) ?? digestOf(JSON.stringify([this.settings.identity, spec.cacheSalt]));
      const { buffer, byteOffset, byteLength } = this.tokensOf(at);
      const digest = digestOf(Buffer.concat([Buffer.from(parent), new Uint8Array(buffer, byteOffset, byteLength)]));
      (at < inPrompt ? blockKeys : this.outputKeys).push(`${digest}.${parent}`);
    }
    return (blockKeys[block] ?? this.outputKeys[block - inPrompt]) as string;
  }
}
