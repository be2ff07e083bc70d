// What a layer declares: its weights, activations and caches. They are plain data, and one name is one tensor.
import type { BufferFormat } from '../addon/types.js';
import type { StepLimits } from './limits.js';
import type { Range } from './partition.js';

/** A dimension that the ranks partition, such as the heads. All tensors that name it are split in the same places. */
export interface Axis {
  readonly name: string;
  readonly size: number;
  /** See `partition`. */
  readonly round?: number;
  /** Each index serves a group of that axis, as a KV head does query heads. So several ranks may hold it. */
  readonly groupsOf?: Axis;
  /** The axis is the intermediate size of each of these, and each is partitioned by itself. */
  readonly experts?: { readonly count: number; readonly used: number };
}

export interface Split {
  /**
   * `outputs` splits the rows (column-parallel), and `inputs` the columns (row-parallel). `heads` takes a slice of each
   * head's rows, and `batch` keeps those as a matrix for each head.
   */
  readonly by: 'outputs' | 'inputs' | 'heads' | 'batch';
  readonly axis: Axis;
}

/** `packed` keeps the file's type, `floats` is decoded to float32, and `transposed` is held as float16. */
export type WeightForm = 'packed' | 'floats' | 'transposed';

export interface WeightSpec<Form extends WeightForm = WeightForm> {
  readonly role: 'weight';
  readonly name: string;
  readonly form: Form;
  /** In the file. A fused tensor has a weight for each slice. */
  readonly tensor: string;
  /** The tensor's, row-major. */
  readonly shape: readonly number[];
  /** Of each head's or expert's rows, or else of the first dimension. */
  readonly slice?: Range | undefined;
  /** Absent where every rank holds all of it. */
  readonly split?: Split | undefined;
  /** A step reads only its own tokens' rows. */
  readonly lookedUp?: boolean;
}

export type MatrixSpec = WeightSpec<'packed' | 'transposed'>;

/** It may be in the file and is not served. It must have the shape, if that is known. */
export interface UnusedTensor {
  readonly tensor: string;
  readonly shape?: readonly number[];
}

/** Where in a fused tensor a weight lies. */
export interface Fused {
  readonly tensor: string;
  readonly slice: Range;
}

export const tensorName = (name: string): string => (/\.(bias|ssm_a)$/.test(name) ? name : `${name}.weight`);

export function matrix(name: string, shape: readonly number[], split?: Split, fused?: Fused): MatrixSpec {
  const tensor = tensorName(fused?.tensor ?? name);
  return { role: 'weight', name, form: 'packed', tensor, shape, slice: fused?.slice, split };
}

export function floats(name: string, shape: readonly number[], fused?: Fused): WeightSpec<'floats'> {
  return { ...matrix(name, shape, undefined, fused), form: 'floats' };
}

/** Layers run one after another, so those that declare the same name share the buffer. */
export interface ActivationSpec {
  readonly role: 'activation';
  readonly name: string;
  readonly format: BufferFormat;
  /** A row for each of a step's tokens by default. */
  readonly rows?: 'outputs' | 'sequences' | 'gathered' | 1;
  readonly width: number | ((limits: StepLimits) => number);
  /** The width is for each index of this axis that the rank holds. */
  readonly axis?: Axis;
  /** Written once, at load. */
  readonly constant?: Float32Array;
  /** As a cache's, for gathered rows. */
  readonly poolSize?: number | undefined;
  /** As a cache's. */
  readonly allowsInt16?: boolean;
}

export function activation(
  name: string,
  format: BufferFormat,
  width: ActivationSpec['width'],
  more?: Pick<ActivationSpec, 'rows' | 'axis' | 'constant' | 'allowsInt16' | 'poolSize'>,
): ActivationSpec {
  return { role: 'activation', name, format, width, ...more };
}

/** What outlives a step, like vLLM's `KVCacheSpec`. */
export interface CacheSpec {
  readonly role: 'cache';
  readonly name: string;
  readonly format: BufferFormat;
  /**
   * A row for each token, in pages; one for each running sequence; or one for each snapshot of recurrent state, which the
   * prefix cache keeps.
   */
  readonly per: 'token' | 'sequence' | 'snapshot';
  readonly width: number;
  /** A paged cache has one row for this many tokens. */
  readonly poolSize?: number | undefined;
  /** The width is for each position that a step may take back. */
  readonly byPendingPosition?: boolean;
  /** A sharded cache has `width` for each index of this axis that the rank holds. Without one it is replicated. */
  readonly axis?: Axis;
  /** Decode context parallelism shards it by position. */
  readonly byPosition?: boolean;
  /** A back end that supports it may hold float16 as scaled int16. */
  readonly allowsInt16?: boolean;
}

export function cache(
  name: string,
  format: BufferFormat,
  width: number,
  more?: Partial<Pick<CacheSpec, 'per' | 'axis' | 'byPosition' | 'allowsInt16' | 'poolSize' | 'byPendingPosition'>>,
): CacheSpec {
  return { role: 'cache', name, format, per: 'token', width, ...more };
}
