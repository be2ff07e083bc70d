// One tensor's statistics, and which of it each rank holds.
import { closest } from 'fastest-levenshtein';
import { UserError } from '../../errors.js';
import type { TensorInfo } from '../../gguf/header.js';
import { isServed } from '../../gguf/tensor-types.js';
import { planShards } from '../../model/memory.js';
import type { Model } from '../../model/model.js';
import type { WeightShare } from '../../model/shard-plan.js';
import { colsOf, locate, ReferenceFile, rowsOf } from '../reference/file.js';

/** A larger tensor's statistics come from rows spread evenly over it. */
const MAX_VALUES = 1 << 24;

export interface Statistics {
  readonly rowsRead: number;
  readonly rows: number;
  /** Of the finite values. */
  readonly least: number;
  readonly greatest: number;
  readonly mean: number;
  readonly rms: number;
  readonly zeroShare: number;
  readonly nonFinite: number;
}

export interface HeldPart {
  readonly rank: number;
  /** The forward pass's name for it: a tensor may pack two weights. */
  readonly weight: string;
  readonly bytes: number;
  /** Of the tensor seen as one matrix: how many windows, their size, and where the first is. */
  readonly windows: number;
  readonly rows: number;
  readonly cols: number;
  readonly firstRow: number;
  readonly firstCol: number;
}

export interface TensorReport extends Omit<TensorInfo, 'type' | 'scale'> {
  readonly type: string;
  /** The tensor that multiplies it, which the statistics include. */
  readonly scale: string | undefined;
  /** Absent for a type that cannot be decoded. */
  readonly statistics: Statistics | undefined;
  /** Empty for a tensor that is not loaded. */
  readonly split: readonly HeldPart[];
}

function statisticsOf(tensor: TensorInfo): Statistics {
  const [rows, cols] = [rowsOf(tensor), colsOf(tensor)];
  const rowsRead = Math.min(rows, Math.ceil(MAX_VALUES / cols));
  const file = new ReferenceFile();
  const totals = { least: Infinity, greatest: -Infinity, sum: 0, squares: 0, zeros: 0, finite: 0 };
  try {
    for (let index = 0; index < rowsRead; index++) {
      for (const value of file.rows(tensor, Math.floor((index * rows) / rowsRead), 1)[0] as Float32Array) {
        if (!Number.isFinite(value)) continue;
        totals.least = Math.min(totals.least, value);
        totals.greatest = Math.max(totals.greatest, value);
        totals.sum += value;
        totals.squares += value * value;
        totals.zeros += value === 0 ? 1 : 0;
        totals.finite++;
      }
    }
  } finally {
    file.close();
  }
  const { least, greatest, sum, squares, zeros, finite } = totals;
  const moments = { mean: sum / finite, rms: Math.sqrt(squares / finite), zeroShare: zeros / (rowsRead * cols) };
  return { rowsRead, rows, least, greatest, ...moments, nonFinite: rowsRead * cols - finite };
}

function partOf(rank: number, weight: string, { tensor, source, bytes }: WeightShare): HeldPart[] {
  return source.spans.slice(0, 1).map(({ offset, count, run }) => {
    const { row, col } = locate(tensor, offset);
    const cols = (run / tensor.type.blockBytes) * tensor.type.blockSize;
    return { rank, weight, bytes, windows: source.spans.length, rows: count, cols, firstRow: row, firstCol: col };
  });
}

export function describeTensor(model: Model, name: string, ranks: number): TensorReport {
  const { tensors } = model.file;
  const tensor = tensors.get(name) ?? tensors.get(`${name}.weight`);
  if (!tensor)
    throw new UserError(`the model has no tensor ${name}: did you mean ${closest(name, [...tensors.keys()])}?`);
  const split = planShards(model, ranks).flatMap(({ weights }, rank) =>
    [...weights].flatMap(([weight, share]) => (share.tensor === tensor ? partOf(rank, weight, share) : [])),
  );
  const statistics = isServed(tensor.type) ? statisticsOf(tensor) : undefined;
  return { ...tensor, type: tensor.type.name, scale: tensor.scale?.name, statistics, split };
}
