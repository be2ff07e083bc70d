// A run of 32 columns of a panel, decoded, and the accumulators that its dot products are added to.
#pragma once

#include "kernels/cpu/isa/grid_decoders.h"
#include "kernels/cpu/matmul.h"

namespace octavo::cpu::OCTAVO_ISA {

constexpr int kStrips = panel_strips(kLanes);

// For each input, a vector for each strip.
using Sums = Floats[MatmulArgs::kMaxInputs][kStrips];

template <TensorType kType>
constexpr int kBlockRuns = is_quantized(kType) ? type_info(kType).block_size / kRun : 1;
template <TensorType kType>
constexpr int kStripBlockBytes = type_info(kType).bytes(kBlockRuns<kType> * kRun) * kLanes;

template <TensorType kType>
struct DecodedPanel {
  using Strip = decltype(decode<kType>({}, 0));
  Strip strips[kStrips];

  OCTAVO_INLINE DecodedPanel(const uint8_t* block, size_t run) {
    OCTAVO_UNROLL for (int s = 0; s < kStrips; s++) strips[s] =
        decode<kType>({block + s * kStripBlockBytes<kType>}, run);
  }
};

template <int kParts>
OCTAVO_INLINE float part_sum(const RunSums& sums, int part) {
  return kParts == 1 ? sums.whole : sums.halves[part];
}

}  // namespace octavo::cpu::OCTAVO_ISA
