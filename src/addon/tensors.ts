// The buffers and matrices that operations work on.

/** In `fp8` (kernels/fp8.h), each whole block of a row is E3M4 with a float32 scale, and the rest is float16. */
export type CacheFormat = 'f16' | 'fp8';
export const FP8_BLOCK = 128;

/**
 * An `operand` is an input to matmuls, in whatever layout the back end wants. `i16` (kernels/int16_keys.h) holds latent
 * or index keys more exactly than `f16`, in as many bytes. The width of either is a multiple of 32.
 */
export type BufferFormat = 'f32' | 'i32' | CacheFormat | 'i16' | 'operand';

export interface BufferShape {
  readonly format: BufferFormat;
  readonly rows: number;
  readonly width: number;
}

/** Device memory, zeroed at first. It lives until it is released or its device is closed. */
export interface DeviceBuffer extends BufferShape {
  readonly id: number;
}

/** `groups` matrices of `rows` x `cols`, quantized along `cols`, which is a multiple of 32. */
export interface MatrixShape {
  /** GGUF's type id. */
  readonly type: number;
  readonly groups: number;
  readonly rows: number;
  readonly cols: number;
  /** Each group's weights are multiplied by a float32 of its own, which `load` is given. */
  readonly scaled?: boolean | undefined;
}

/** Weights, repacked for the back end's kernels at the size that they have in the file. */
export interface Matrix extends MatrixShape {
  readonly id: number;
  /** It is one of `OffloadedExperts`, which only `fused_moe` can read. */
  readonly offloaded?: boolean;
}

export const EXPERT_ROLES = ['gate', 'up', 'down'] as const;
export type ExpertMatrices<Each> = Readonly<Record<(typeof EXPERT_ROLES)[number], Each>>;

export interface ExpertLayer extends ExpertMatrices<MatrixShape> {
  /** As `fused_moe`'s. */
  readonly firstUnit: readonly number[];
  /** The experts that start out in host memory. */
  readonly inHost: readonly number[];
}

/** Layers' routed experts, of which some lie in pinned host memory. Experts are numbered through all the layers. */
export interface OffloadedExperts {
  readonly id: number;
  readonly layers: readonly ExpertMatrices<Matrix>[];
}
