// A step's rows and the pages that they see, laid out directly, with NaN wherever a kernel must not look.
import type { Paging } from '../../../src/addon/ops.js';
import type { CacheFormat, Device, DeviceBuffer, Extent } from '../../../src/addon/types.js';
import { filled } from '../kernels.js';
import { Random } from '../random.js';
import { roundedToFp8 } from './reference-fp8.js';

/** `count` rows of one sequence, from position `first` on. */
export type PositionRange = readonly [first: number, count: number];

export interface Layout {
  readonly ranges: readonly PositionRange[];
  readonly padding?: number;
  readonly pageSize?: number;
  /** The page table's width in positions, as in a graph; by default just enough. */
  readonly context?: number;
  readonly ropeDim?: number;
  readonly format?: CacheFormat;
}

export interface SceneRow {
  readonly position: number;
  readonly sequence: number;
}

export class Scene {
  readonly random = new Random(7);
  readonly rows: SceneRow[];
  readonly ropeDim: number;
  readonly slots: number;
  readonly extent: Extent;
  /** cos and sin in turn, for each row. */
  readonly cosSin: Float32Array;
  private readonly pageSize: number;
  private readonly lengths: number[];
  private readonly tableWidth: number;
  /** Page 0 belongs to no sequence, and every unused entry names it. */
  private readonly table: Int32Array;

  /** Quarter turns keep small integers exact. */
  constructor({ ranges, padding = 0, pageSize = 16, context, ropeDim = 64 }: Layout, quarterTurns = false) {
    this.ropeDim = ropeDim;
    this.pageSize = pageSize;
    this.lengths = ranges.map(([first, count]) => first + count);
    this.rows = ranges.flatMap(([first, count], sequence) =>
      Array.from({ length: count }, (_, row) => ({ position: first + row, sequence })),
    );
    const decoding = this.rows.length === ranges.length;
    for (let row = 0; row < padding; row++) this.rows.push({ position: -1, sequence: 0 });
    const longest = context ?? Math.max(...this.lengths);
    this.extent = { rows: this.rows.length, outputs: decoding ? this.rows.length : ranges.length, longest };

    this.tableWidth = Math.ceil(longest / pageSize);
    this.table = new Int32Array(ranges.length * this.tableWidth);
    const entries = this.lengths.flatMap((length, sequence) =>
      Array.from({ length: Math.ceil(length / pageSize) }, (_, index) => sequence * this.tableWidth + index),
    );
    for (const [page, entry] of this.random.shuffled(entries).entries()) this.table[entry] = page + 1;
    this.slots = (entries.length + 1) * pageSize;

    this.cosSin = new Float32Array(this.rows.length * ropeDim);
    for (let i = 0; i < this.cosSin.length; i += 2) {
      const angle = 2 * Math.PI * (quarterTurns ? this.random.below(4) / 4 : this.random.uniform());
      const pair = [Math.cos(angle), Math.sin(angle)];
      this.cosSin.set(quarterTurns ? pair.map(Math.round) : pair, i);
    }
  }

  slot(sequence: number, position: number): number {
    const page = this.table[sequence * this.tableWidth + Math.floor(position / this.pageSize)] as number;
    return page * this.pageSize + (position % this.pageSize);
  }

  /** The slots of every position that a row sees, in order. */
  seen({ sequence, position }: SceneRow): number[] {
    return Array.from({ length: position + 1 }, (_, earlier) => this.slot(sequence, earlier));
  }

  /** A cache that holds `key(position)` in each sequence's slots, and NaN elsewhere. */
  cache(width: number, key: (position: number) => ArrayLike<number>): Float32Array {
    const values = new Float32Array(this.slots * width).fill(Number.NaN);
    for (const [sequence, length] of this.lengths.entries()) {
      for (let position = 0; position < length; position++) {
        values.set(key(position), this.slot(sequence, position) * width);
      }
    }
    return values;
  }

  /** Values near 1 in size that float16 holds exactly. */
  halves(count: number): Float32Array {
    const values = new Float32Array(count);
    for (let i = 0; i < count; i++) values[i] = (this.random.bits() >> 21) / 512;
    return values;
  }

  /** A key that `format` holds exactly. In FP8 its blocks differ in size, by up to 2^`octaves`. */
  key(width: number, format: CacheFormat, octaves = 3): Float32Array {
    const values = this.halves(width);
    if (format === 'f16') return values;
    for (let block = 0; block < Math.floor(width / 128); block++) {
      const gain = 2 ** -this.random.below(octaves + 1);
      part(values, block, 128).set(part(values, block, 128).map((value) => value * gain));
    }
    return roundedToFp8(values);
  }

  /** From -2 to 2, so that sums of their products are exact. */
  integers(count: number): Float32Array {
    const values = new Float32Array(count);
    for (let i = 0; i < count; i++) values[i] = this.random.below(5) - 2;
    return values;
  }

  place(device: Device): { paging: Paging; cosSin: DeviceBuffer } {
    const rows = this.rows.flatMap(({ position, sequence }) => [
      0,
      position,
      sequence,
      position < 0 ? 0 : this.slot(sequence, position),
    ]);
    return {
      paging: {
        rows: filled(device, 'i32', 4, Int32Array.from(rows)),
        pageTable: filled(device, 'i32', this.tableWidth, this.table),
        pageSize: this.pageSize,
      },
      cosSin: filled(device, 'f32', this.ropeDim, this.cosSin),
    };
  }
}

export function part(values: Float32Array, index: number, width: number): Float32Array {
  return values.subarray(index * width, (index + 1) * width);
}

/** One decoding row at each of these positions. */
export function decoding(...positions: number[]): PositionRange[] {
  return positions.map((position) => [position, 1]);
}
