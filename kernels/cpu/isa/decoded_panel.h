// A run of 32 columns of a panel, decoded, and the accumulators that its dot products are added to.
#pragma once

#include "kernels/cpu/isa/grid_decoders.h"
#include "kernels/cpu/matmul.h"

namespace octavo::cpu::OCTAVO_ISA {

// Only the 32 registers of AVX-512 hold both strips' codes at once.
constexpr int kHeldStrips = kLanes == 16 ? kStrips : 1;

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

  template <typename Strip>
  OCTAVO_INLINE static Scales of(const Strip& strip) {
    Scales scales;
    OCTAVO_UNROLL for (int part = 0; part < kParts; part++) {
      scales.scale[part] = strip.scale[part];
      scales.offset[part] = strip.offset[part];
    }
    return scales;
  }
};

template <int kParts>
OCTAVO_INLINE float part_sum(const RunSums& sums, int part) {
  return kParts == 1 ? sums.whole : sums.halves[part];
}

}  // namespace octavo::cpu::OCTAVO_ISA
