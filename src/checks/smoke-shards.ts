// A smoke case's sharded cache. In a collective, the CPU reference holds all of it as a single shard.
import type { Paging, Shards } from '../addon/ops.js';
import type { DeviceBuffer } from '../addon/types.js';
import { indices, joined, splitRows } from './formulas.js';
import { PAGE_SIZE, type SmokeData } from './smoke-data.js';

export const SHARDED = 'of a sharded cache';

export class SmokeShards {
  /** The step's pages, which both sequences have. */
  readonly pages: readonly number[];
  readonly slots: number;
  readonly paging: Paging;
  readonly shards: Shards;
  private readonly slotOf: (position: number) => number;

  constructor(
    private readonly data: SmokeData,
    { count, index }: Shards,
    isCollective: boolean = true,
  ) {
    const length = 1 + Math.ceil(data.shape.context / PAGE_SIZE / count);
    this.pages = indices(length).map((at) => (at + length - 1) % length);
    this.slots = length * count * PAGE_SIZE;
    const table = this.pages.flatMap((page) => indices(count).map((shard) => page * count + shard));
    this.slotOf = (position) =>
      (table[Math.floor(position / PAGE_SIZE)] as number) * PAGE_SIZE + (position % PAGE_SIZE);
    const rows = data.rows.flatMap(({ token, position, sequence }) => [
      token,
      position,
      sequence,
      this.slotOf(position),
    ]);
    const tableOf = (pages: readonly number[]): DeviceBuffer => data.ints(pages.length, [...pages, ...pages]);
    this.paging = { rows: data.ints(4, rows), pageTable: tableOf(table), pageSize: PAGE_SIZE };
    const isAlone = isCollective && data.rank === undefined;
    const place = isAlone ? { count: 1, index: 0 } : { count, index };
    this.shards = { ...place, pageTable: tableOf(isAlone ? table : this.pages), pageSize: PAGE_SIZE };
  }

  /** Spread over the keys that each row sees, in no order: a shard never has more selected keys than it holds. */
  selection(): DeviceBuffer {
    const { selected } = this.data.shape;
    const slots = this.data.rows.flatMap(({ position }) =>
      indices(selected).map((at) => this.slotOf(Math.floor((((7 * at) % selected) * (position + 1)) / selected))),
    );
    return this.data.ints(selected, slots);
  }

  keysLike({ format, width }: DeviceBuffer): DeviceBuffer {
    const { count, index } = this.shards;
    const pages = splitRows(this.data.keys(this.slots, width), PAGE_SIZE * width);
    return this.data.holding(format, width, joined(pages.filter((_, page) => page % count === index)));
  }
}
