// What a reference can read: an operation's buffers and weights, as plain numbers.
import type { Paging, Shards } from '../addon/ops.js';
import type { Device, DeviceBuffer, Extent, Matrix } from '../addon/types.js';
import { indices, splitRows } from './formulas.js';

export type Values = Float32Array | Int32Array;

/** `Row` in kernels/step.h. Padding has the position -1. */
export type Row = Readonly<Record<'token' | 'position' | 'sequence' | 'slot', number>>;

export interface CheckSetup {
  /** The rows that get a reference. */
  readonly rows: readonly number[];
  readonly extent?: Extent;
  /** The tolerance's factor for a matmul. */
  readonly factor: number;
  /** Picks `count` indices below `total`, where a whole reference would cost too much. */
  sample(total: number, count: number): number[];
  /** Consecutive rows of one group, dequantized. */
  matrixRows(matrix: Matrix, group: number, first: number, count: number): Float32Array[];
  /** A row of the input that the check `gathers`, from each rank that has it. */
  gathered(row: number): Float32Array[];
  /** What a whole buffer should hold, where that is known apart from the device. */
  known?(buffer: DeviceBuffer): Float32Array | undefined;
  /** Rounds activations as the device does where they meet this weight. A `precise` matmul keeps 16 bits. */
  round?(values: Float32Array, weight: Matrix, precise?: boolean): Float32Array;
}

/** Buffers are read in blocks of rows, since a KV cache is too large to read whole and a row too small to read alone. */
const BLOCK_VALUES = 2 ** 16;

export function readRows(device: Device, buffer: DeviceBuffer, first: number = 0, count: number = buffer.rows): Values {
  const values = new (buffer.format === 'i32' ? Int32Array : Float32Array)(count * buffer.width);
  device.read(buffer, values, first);
  return values;
}

/** A rank's own slot for one of the whole cache, if it holds that. */
export function ownSlotOf({ count, index, pageSize }: Omit<Shards, 'pageTable'>, slot: number): number | undefined {
  const page = Math.floor(slot / pageSize);
  return page % count === index ? Math.floor(page / count) * pageSize + (slot % pageSize) : undefined;
}

export class CheckContext {
  private readonly held = new Map<number, Values[]>();

  constructor(
    private readonly device: Device,
    readonly setup: CheckSetup,
  ) {}

  /** What is read after this is what the operation left. */
  run(operation: () => void): void {
    operation();
    this.held.clear();
  }

  read(buffer: DeviceBuffer, row: number): Values {
    if (buffer.width === 0) return new Float32Array();
    const rows =
      this.held.get(buffer.id) ?? splitRows<Values>(this.setup.known?.(buffer) ?? new Float32Array(), buffer.width);
    this.held.set(buffer.id, rows);
    if (!rows[row]) {
      const height = Math.ceil(BLOCK_VALUES / buffer.width);
      const first = row - (row % height);
      const block = readRows(this.device, buffer, first, Math.min(height, buffer.rows - first));
      for (const [at, values] of splitRows(block, buffer.width).entries()) rows[first + at] = values;
    }
    return rows[row] as Values;
  }

  floats(buffer: DeviceBuffer, row: number = 0): Float32Array {
    return this.read(buffer, row) as Float32Array;
  }

  ints(buffer: DeviceBuffer, row: number = 0): Int32Array {
    return this.read(buffer, row) as Int32Array;
  }

  /** Undefined for padding. */
  row(rows: DeviceBuffer, row: number): Row | undefined {
    const [token = 0, position = -1, sequence = 0, slot = 0] = this.ints(rows, row);
    return position < 0 ? undefined : { token, position, sequence, slot };
  }

  /** Whether the row reads a sharded cache from the workspace. */
  isGathered(row: number): boolean {
    return row >= (this.setup.extent?.gathered?.from ?? Number.POSITIVE_INFINITY);
  }

  /** The slots that a row attends to. Under a selection of pools, those of its unfinished pool follow theirs. */
  slotsAttended(paging: Paging, row: number, selection: DeviceBuffer | undefined, poolSize: number = 1): number[] {
    const seen = this.slotsSeen(paging, row);
    const pools = Math.floor(seen.length / poolSize);
    if (!selection || pools <= selection.width) return seen;
    const selected = [...this.ints(selection, row)].flatMap((pool) =>
      indices(poolSize).map((at) => pool * poolSize + at),
    );
    return [...selected, ...seen.slice(pools * poolSize)];
  }

  /** The slots of every position up to a row's own. */
  slotsSeen({ rows, pageTable, pageSize }: Paging, row: number): number[] {
    const { position = -1, sequence = 0 } = this.row(rows, row) ?? {};
    const pages = this.ints(pageTable, sequence);
    return indices(position + 1).map((at) => (pages[Math.floor(at / pageSize)] as number) * pageSize + (at % pageSize));
  }
}
