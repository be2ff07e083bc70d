// A run of 32 columns of a panel, decoded, and the accumulators that its dot products are added to.
#pragma once

#include "kernels/cpu/isa/grid_decoders.h"
#include "kernels/cpu/matmul.h"

namespace octavo::cpu::OCTAVO_ISA {

// For each input, a vector for each strip.
using Sums = Floats[MatmulArgs::kMaxInputs][kStrips];

template <TensorType kType>
constexpr int kBlockRuns = is_quantized(kType) ? type_info(kType).block_size / kRun : 1;
template <TensorType kType>
constexpr int kStripBlockBytes = type_info(kType).bytes(kBlockRuns<kType> * kRun) * kLanes;

template <TensorType kType>
using RunOf = decltype(decode<kType>({}, 0));

template <int kParts>
struct Scales {
  Floats scale[kParts], offset[kParts];

  OCTAVO_INLINE void set(const auto& from) {
    OCTAVO_UNROLL for (int part = 0; part < kParts; part++) {
      scale[part] = from.scale[part];
      offset[part] = from.offset[part];
    }
  }
};

template <int kParts>
OCTAVO_INLINE float part_sum(const RunSums& sums, int part) {
  return kParts == 1 ? sums.whole : sums.halves[part];
}

}  // namespace octavo::cpu::OCTAVO_ISA
