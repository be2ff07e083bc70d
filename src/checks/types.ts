// An operation's check. Every start runs its smoke cases on the device and on the CPU reference, which is the portable
// CPU kernel. The tests hold that kernel, and the doctor the model's own operations, against its plain reference.
import type { Operation, OperationOf, Shards } from '../addon/ops.js';
import type { DeviceBuffer, Matrix } from '../addon/types.js';
import type { CheckContext } from './context.js';
import type { SmokeData } from './smoke-data.js';

export interface OpCheck<Kind extends Operation['kind'] = Operation['kind']> {
  /** The smallest operations that run the same kernels as `op`: its types and head widths, but few rows and columns. */
  cases(op: OperationOf<Kind>): SmokeCase[];
  /** Called before the operation runs, so it must read at once any input that the operation overwrites. */
  reference(op: OperationOf<Kind>, context: CheckContext): Output[];
  /** Whether its buffers have a row for each of the step's rows, which is the default, or for each output. */
  over?(op: OperationOf<Kind>): 'rows' | 'outputs';
  /** The input that a collective needs from every rank. */
  gathers?(op: OperationOf<Kind>): DeviceBuffer | undefined;
  /** The caches of which a collective needs every shard. Its reference reads each as a whole, by `Paging`'s slots. */
  sharded?(op: OperationOf<Kind>): { shards: Shards; caches: DeviceBuffer[] } | undefined;
}

/** Drafts are verified, so they cannot make a token wrong, and the doctor does not trace them. */
export type DraftCheck<Kind extends Operation['kind']> = Pick<OpCheck<Kind>, 'cases'>;

export interface SmokeCase {
  /** What sets it apart from others of its kind. Each is run once. A collective's must be the same on every rank. */
  readonly variant?: string;
  /** It has other kernels past the rows that a decoding batch can have, or for rows that see many keys. */
  readonly long?: 'prefill' | 'context';
  /** Its pages, and its steps' positions and selections, are this many times as long. */
  readonly poolSize?: number | undefined;
  build(data: SmokeData): Operation;
}

/** A buffer that an operation writes. Its methods are called after the run. */
export interface Output {
  readonly what: string;
  readonly buffer: DeviceBuffer;
  /** The weight to name if it is wrong. */
  readonly weight?: Matrix | DeviceBuffer;
  /** All ranks must hold the same bits. */
  readonly replicated?: boolean;
  /** Its reference is cheap enough for every row. */
  readonly everyRow?: boolean;
  /** Where in the buffer a row lands, if not in its own row: nowhere if its result is unspecified. */
  placeOf?(row: number): number | undefined;
  /** For a result that is not simply a row of the buffer. */
  decode?(row: number): number[];
  expected(row: number): Expected;
}

export interface Expected {
  readonly values: ArrayLike<number>;
  /** How far rounding may move each value, or Infinity where it was not sampled. By default, what storing it explains. */
  allowed?(): ArrayLike<number>;
  /** For a top-k, where a near-tie may fall either way: why rounding cannot have led to this one. */
  objection?(actual: Int32Array): string | undefined;
}
