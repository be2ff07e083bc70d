// The parameters of hyper_norm.cu.
#pragma once

#include <cstdint>

#include "kernels/cuda/prefetch.h"
#include "kernels/hyper_gates.h"

namespace octavo::cuda {

struct HyperNormParams {
  // A block takes this many columns of every stream, for a tile of up to kWarps rows.
  static constexpr int kSliceColumns = 128, kWarps = 8, kThreads = 32 * kWarps;
  // A row's products with `fn`, and then its sum of squares.
  static constexpr int kSums = kMaxHyperGates + 1;

  const float *input, *fn, *weight;
  float *streams, *mix, *exact_output;  // the last may be null
  uint8_t* output;
  float* partials;     // [rows, slices, kSums]
  uint32_t* arrivals;  // for each tile, zero between launches
  HyperGates gates;
  int rows, tile_rows, width;
  float epsilon;
  bool accumulate;
  Prefetch prefetch;

  constexpr int slices() const { return (width + kSliceColumns - 1) / kSliceColumns; }
  // The tile's slices, and later a whole row.
  constexpr int shared_bytes() const {
    const int floats = tile_rows * kMaxStreams * kSliceColumns;
    return 4 * (floats > width ? floats : width);
  }
};

}  // namespace octavo::cuda
