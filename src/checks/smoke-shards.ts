// A smoke case's sharded cache. In a collective, the CPU reference holds all of it as a single shard.
import type { Paging, Shards } from '../addon/ops.js';
import type { DeviceBuffer } from '../addon/types.js';
import { indices, joined, splitRows } from './formulas.js';
import type { SmokeData } from './smoke-data.js';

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
    const { pageSize } = data;
    const length = 1 + Math.ceil(data.shape.context / pageSize / count);
    this.pages = indices(length).map((at) => (at + length - 1) % length);
    this.slots = length * count * pageSize;
    const table = this.pages.flatMap((page) => indices(count).map((shard) => page * count + shard));
    this.slotOf = (position) => (table[Math.floor(position / pageSize)] as number) * pageSize + (position % pageSize);
    const rows = data.rows.flatMap(({ token, position, sequence }) => [
      token,
      position,
      sequence,
      this.slotOf(position),
    ]);
    const tableOf = (pages: readonly number[]): DeviceBuffer => data.ints(pages.length, [...pages, ...pages]);
    this.paging = { rows: data.ints(4, rows), pageTable: tableOf(table), pageSize: pageSize };
    const isAlone = isCollective && data.rank === undefined;
    const place = isAlone ? { count: 1, index: 0 } : { count, index };
    this.shards = { ...place, pageTable: tableOf(isAlone ? table : this.pages), pageSize: pageSize };
  }

  /** Spread over the keys that each row sees, in no order: a shard never has more selected keys than it holds. */
  selection(): DeviceBuffer {
    const { poolSize, shape } = this.data;
    const selected = shape.selected / poolSize;
    const slots = this.data.rows.flatMap(({ position }) =>
      indices(selected).map((at) => {
        const pool = Math.floor((((7 * at) % selected) * Math.floor((position + 1) / poolSize)) / selected);
        return this.slotOf(pool * poolSize) / poolSize;
      }),
    );
    return this.data.ints(selected, slots);
  }

  keysLike({ format, width }: DeviceBuffer, poolSize: number = 1): DeviceBuffer {
    const { count, index } = this.shards;
    const pages = splitRows(this.data.keys(this.slots / poolSize, width), (this.data.pageSize / poolSize) * width);
    return this.data.holding(format, width, joined(pages.filter((_, page) => page % count === index)));
  }
}
