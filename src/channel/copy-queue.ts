import { loadAddon } from '../addon/load.js';
import type { CopyWords } from '../addon/types.js';
import { COPY_QUEUE_LENGTH, NO_PIECE, PageCopy } from './layout.js';
import type { Ring } from './ring.js';

/** A `PageCopy`. Under a sharded cache, the page is one shard's part of the scheduler's. */
export interface Copy {
  readonly loads: boolean;
  readonly page: number;
  readonly piece?: number | undefined;
  readonly block: number;
}

const placeOf = (copy: number): number => (copy & (COPY_QUEUE_LENGTH - 1)) * PageCopy.size;

/** The scheduler's end of the queue of copies. Every rank takes each in order, and does its part. The counts wrap. */
export class CopyQueue {
  private published = 0;
  private retired = 0;
  private readonly words: CopyWords;

  constructor(private readonly ring: Ring) {
    this.words = ring.copyWords(0);
  }

  get inFlight(): number {
    return (this.published - this.retired) | 0;
  }

  publish(copies: readonly Copy[]): void {
    if (copies.length === 0) return;
    if (this.inFlight + copies.length > COPY_QUEUE_LENGTH) throw new Error('the queue of copies is full');
    const { queue, published } = this.words;
    for (const { loads, page, piece = NO_PIECE, block } of copies) {
      const at = placeOf(this.published);
      queue[at + PageCopy.loads] = Number(loads);
      queue[at + PageCopy.page] = page;
      queue[at + PageCopy.piece] = piece;
      queue[at + PageCopy.block] = block;
      queue[at + PageCopy.failed] = 0;
      this.published = (this.published + 1) | 0;
    }
    Atomics.store(published, 0, this.published);
    loadAddon().wake(published, 0);
  }

  /** For each copy that all ranks have ended since the last call, oldest first: whether it succeeded. */
  *retire(): Generator<boolean> {
    let count = this.inFlight;
    for (let rank = 0; count > 0 && rank < this.ring.shape.ranks; rank++)
      count = Math.min(count, (Atomics.load(this.ring.copyWords(rank).done, 0) - this.retired) | 0);
    for (; count > 0; count--) {
      const failed = this.words.queue[placeOf(this.retired) + PageCopy.failed];
      this.retired = (this.retired + 1) | 0;
      yield failed === 0;
    }
  }
}
