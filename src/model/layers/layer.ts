// What every layer gives, and what it is given.
import type { GatherKv } from '../../addon/ops.js';
import type { CacheFormat } from '../../addon/types.js';
import type { Builder, Unbound } from '../builder.js';
import type { ActivationSpec, CacheSpec, UnusedTensor, WeightSpec } from '../specs.js';

export interface Layer {
  readonly weights?: readonly WeightSpec[];
  readonly activations?: readonly ActivationSpec[];
  readonly cache?: readonly CacheSpec[];
  readonly unused?: readonly UnusedTensor[];
}

/** It gives this rank's partial sum of its output, or nothing where the rank has no part in it. */
export interface ParallelLayer extends Layer {
  emit(b: Builder): ActivationSpec | undefined;
}

export interface Attention extends ParallelLayer {
  /** Only as far as the cache writes. */
  emitCacheWrite(b: Builder): void;
  /** The caches that must have been gathered before it runs, where they are sharded. */
  gathers?(b: Builder): Unbound<GatherKv['parts']>;
  /** Whether a trained MTP block has been tried with it. */
  readonly draftsByDefault: boolean;
  /** Beyond this many tokens it attends to a selection. */
  readonly topK?: number | undefined;
}

export interface FeedForward extends ParallelLayer {
  /** It reads `normedExact`. */
  readonly needsExactInput: boolean;
  /** With `onlyOutputsOf`, nothing will read the rows that give no output in that step. */
  emit(b: Builder, onlyOutputsOf?: ActivationSpec): ActivationSpec | undefined;
}

/** The activations that pass between layers. */
export interface HiddenStates {
  readonly partial: ActivationSpec;
  readonly residual: ActivationSpec;
  readonly normed: ActivationSpec;
  /** Unrounded. A layer that reads it declares it. */
  readonly normedExact: ActivationSpec;
  /** RoPE's cosines and sines. */
  readonly cosSin: ActivationSpec;
}

export interface LayerContext extends HiddenStates {
  readonly hiddenSize: number;
  readonly vocabularySize: number;
  readonly epsilon: number;
  readonly cacheFormat: CacheFormat;
  /** Whether the file has the tensor, named without `.weight`. */
  has(name: string): boolean;
}

export interface BlockContext extends LayerContext {
  readonly index: number;
  /** Such as `blk.3.`. */
  readonly at: string;
}

export function combine(...layers: readonly (Layer | undefined)[]): Required<Layer> {
  return {
    weights: layers.flatMap((layer) => layer?.weights ?? []),
    activations: layers.flatMap((layer) => layer?.activations ?? []),
    cache: layers.flatMap((layer) => layer?.cache ?? []),
    unused: layers.flatMap((layer) => layer?.unused ?? []),
  };
}

/** The file may hold the layer's tensors, but none is loaded. */
export const notServed = ({ weights = [], unused = [] }: Layer): Layer => ({ unused: [...weights, ...unused] });
