// What a launch brings into the L2 cache for later ones (prefetch.cuh).
#pragma once

#include <cstdint>

namespace octavo::cuda {

struct Prefetch {
  static constexpr int kMaxRanges = 12;

  // The blocks from here on along x are spare: they prefetch, and do nothing else.
  uint32_t first_block;
  // What one prefetch is taken to bring.
  uint32_t stride;
  int count;
  struct {
    const uint8_t* data;
    uint32_t bytes;
  } ranges[kMaxRanges];
};

}  // namespace octavo::cuda
