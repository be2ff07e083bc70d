// What enters and leaves each tier of the prefix cache, for a router that follows it. A block goes by its key in the
// tiers. A salted request's blocks are left out: they are of no use to others, and their tokens are meant to stay apart.
import { BlockChain, digestOfKey, parentDigestOf } from './offload/block-chain.js';
import type { PrefixId } from './prefix-index.js';
import type { Sequence } from './sequence.js';

/** As vLLM names the tiers. The device is `GPU` on a CPU too. */
export const MEDIA = ['GPU', 'CPU', 'STORAGE'] as const;
export type Medium = (typeof MEDIA)[number];

export type KvEvent =
  /** Each block follows the one before it. */
  | { type: 'stored'; medium: Medium; blocks: string[]; parent: string | undefined; tokens: Int32Array[] }
  | { type: 'removed'; medium: Medium; blocks: string[] }
  | { type: 'cleared' };

interface Block {
  readonly digest: string;
  /** Absent for a sequence's first. */
  readonly parent: string | undefined;
  readonly tokens: Int32Array;
  /** The device may have several pages with the same tokens. */
  readonly copies: Record<Medium, number>;
  readonly announced: Set<Medium>;
}

/** One that the device's index can find. */
interface Prefix {
  readonly id: PrefixId;
  /** The pages that end it. */
  copies: number;
  readonly nextPages: Set<number>;
}

/** Keeps a message far below what subscribers take. */
const MAX_EVENT_TOKENS = 2 ** 16;

export class KvEventLog {
  private events: KvEvent[] = [{ type: 'cleared' }];
  private readonly blocks = new Map<string, Block>();
  private readonly pages = new Map<number, { blocks: Block[]; prefix: Prefix; before: Prefix | undefined }>();
  private readonly prefixes = new Map<PrefixId, Prefix>();
  private readonly chains = new WeakMap<Sequence, BlockChain>();
  /** By parent: blocks that reached a tier before it did. A subscriber could not link them yet. */
  private readonly early = new Map<string, Set<Block>>();

  /** `tiersOf` gives those beyond the device that hold a key. */
  constructor(
    private readonly settings: { readonly blockSize: number; readonly identity: string },
    private readonly pageSize: number,
    private readonly tiersOf: (key: string) => Medium[],
  ) {}

  take(): KvEvent[] {
    return this.events.splice(0);
  }

  /** `page` is the sequence's last cached one, and follows the prefix `parent`. */
  pageCached(sequence: Sequence, page: number, parent: PrefixId): void {
    const index = sequence.cachedPages - 1;
    const before = this.prefixes.get(parent);
    if (sequence.request.spec.cacheSalt !== undefined || (index > 0 && !before)) return;
    const chain = this.chains.get(sequence) ?? new BlockChain(sequence, this.settings);
    this.chains.set(sequence, chain);
    const count = this.pageSize / this.settings.blockSize;
    const blocks = Array.from({ length: count }, (_, shard) => this.blockOf(chain, index * count + shard));
    const prefix = this.prefixes.get(sequence.prefix) ?? { id: sequence.prefix, copies: 0, nextPages: new Set() };
    this.prefixes.set(prefix.id, prefix);
    prefix.copies++;
    before?.nextPages.add(page);
    this.pages.set(page, { blocks, prefix, before });
    for (const block of blocks) this.count(block, 'GPU', 1);
  }

  /** The pages that follow a prefix which has gone can never be found again, so they go with it. */
  pageRemoved(first: number): void {
    const [queue, leaving]: [number[], Block[]] = [[first], []];
    for (const page of queue) {
      const entry = this.pages.get(page);
      if (!entry) continue;
      this.pages.delete(page);
      entry.before?.nextPages.delete(page);
      leaving.push(...entry.blocks);
      if (--entry.prefix.copies > 0) continue;
      this.prefixes.delete(entry.prefix.id);
      for (const next of entry.prefix.nextPages) queue.push(next);
    }
    for (const block of leaving.reverse()) this.count(block, 'GPU', -1);
  }

  deviceCleared(): void {
    for (const page of [...this.pages.keys()].reverse()) this.pageRemoved(page);
  }

  /** A key that the device has not had, such as a snapshot's or an earlier server's, is passed over. */
  tierChanged(medium: Medium, key: string, isFull: boolean): void {
    const block = this.blocks.get(digestOfKey(key));
    if (block && block.copies[medium] !== Number(isFull)) this.count(block, medium, isFull ? 1 : -1);
  }

  allCleared(): void {
    for (const each of [this.blocks, this.pages, this.prefixes, this.early]) each.clear();
    this.events = [{ type: 'cleared' }];
  }

  private blockOf(chain: BlockChain, index: number): Block {
    const key = chain.keyOf(index);
    const known = this.blocks.get(digestOfKey(key));
    if (known) return known;
    const block = {
      digest: digestOfKey(key),
      parent: index > 0 ? parentDigestOf(key) : undefined,
      tokens: chain.tokensOf(index).slice(),
      copies: { GPU: 0, CPU: 0, STORAGE: 0 },
      announced: new Set<Medium>(),
    };
    this.blocks.set(block.digest, block);
    for (const medium of this.tiersOf(key)) this.count(block, medium, 1);
    return block;
  }

  private count(block: Block, medium: Medium, change: number): void {
    block.copies[medium] += change;
    if (change > 0) {
      this.announce(block, medium);
      return;
    }
    if (block.copies[medium] === 0 && block.announced.delete(medium)) {
      const last = this.events.at(-1);
      if (last?.type === 'removed' && last.medium === medium && this.hasRoom(last)) last.blocks.push(block.digest);
      else this.events.push({ type: 'removed', medium, blocks: [block.digest] });
    }
    if (MEDIA.some((each) => block.copies[each] > 0)) return;
    this.blocks.delete(block.digest);
    this.stopWaiting(block);
  }

  private announce(first: Block, medium: Medium): void {
    for (const queue = [first]; queue.length > 0; ) {
      const block = queue.pop() as Block;
      const { digest, parent, tokens, copies, announced } = block;
      if (copies[medium] === 0 || announced.has(medium)) continue;
      if (parent !== undefined && !this.blocks.get(parent)?.announced.has(medium)) {
        this.early.set(parent, (this.early.get(parent) ?? new Set()).add(block));
        continue;
      }
      announced.add(medium);
      if (MEDIA.every((each) => copies[each] === 0 || announced.has(each))) this.stopWaiting(block);
      const last = this.events.at(-1);
      if (last?.type === 'stored' && last.medium === medium && last.blocks.at(-1) === parent && this.hasRoom(last)) {
        last.blocks.push(digest);
        last.tokens.push(tokens);
      } else this.events.push({ type: 'stored', medium, blocks: [digest], parent, tokens: [tokens] });
      queue.push(...(this.early.get(digest) ?? []));
    }
  }

  private hasRoom({ blocks }: { blocks: readonly string[] }): boolean {
    return blocks.length * this.settings.blockSize < MAX_EVENT_TOKENS;
  }

  private stopWaiting(block: Block): void {
    const siblings = this.early.get(block.parent ?? '');
    if (siblings?.delete(block) && siblings.size === 0) this.early.delete(block.parent ?? '');
  }
}
