// The histograms of the sampler's searches. Each lane has its own copy of every bin, in its own bank, so the data
// cannot cause a bank conflict. They share 16 KiB, which leaves a rank's logits room in the L1 cache. The whole block
// constructs and closes one.
#pragma once

#include "kernels/cuda/collectives/params.h"
#include "kernels/cuda/ptx.cuh"

namespace octavo::cuda {

class LaneBins {
 protected:
  static constexpr int kWords = 128;

  OCTAVO_DEVICE explicit LaneBins(uint64_t* totals) : totals_(totals) {
    for (int word = warp(); word < kWords; word += warps()) *own(word) = 0;
    __syncthreads();
  }

  static OCTAVO_DEVICE int lane() { return threadIdx.x % kWarpSize; }
  static OCTAVO_DEVICE int warp() { return threadIdx.x / kWarpSize; }
  static OCTAVO_DEVICE int warps() { return blockDim.x / kWarpSize; }

  static OCTAVO_DEVICE uint32_t* own(int word) {
    __shared__ uint32_t words[kWords][kWarpSize];
    return &words[word][lane()];
  }

  uint64_t* totals_;
};

// Two bins to a word. kMaxSampledTokens keeps a lane's count within its 16 bits.
class CountHistogram : LaneBins {
 public:
  static_assert(1 << sampler::kCountBits == 2 * kWords);

  OCTAVO_DEVICE explicit CountHistogram(uint64_t* totals) : LaneBins(totals) {}

  OCTAVO_DEVICE void add(int bin, uint32_t count) const { atomicAdd(own(bin / 2), count << bin % 2 * 16); }

  OCTAVO_DEVICE void close() const {
    __syncthreads();
    for (int word = warp(); word < kWords; word += warps()) {
      const uint32_t pair = *own(word);
      const uint32_t even = __reduce_add_sync(kAllLanes, pair & 0xffff), odd = __reduce_add_sync(kAllLanes, pair >> 16);
      if (lane() < 2) totals_[2 * word + lane()] = lane() == 0 ? even : odd;
    }
  }
};

// Two words to a bin, since only 32-bit shared atomics are native.
class MassHistogram : LaneBins {
 public:
  static_assert(2 << sampler::kMassBits == kWords);

  OCTAVO_DEVICE explicit MassHistogram(uint64_t* totals) : LaneBins(totals) {}

  OCTAVO_DEVICE void add(int bin, uint64_t mass) const {
    const uint32_t low = mass;
    // The comparison is the carry out of the low word.
    const uint32_t high = (mass >> 32) + (atomicAdd(own(2 * bin), low) + low < low);
    if (high != 0) atomicAdd(own(2 * bin + 1), high);
  }

  OCTAVO_DEVICE void close() const {
    __syncthreads();
    for (int bin = warp(); bin < kWords / 2; bin += warps()) {
      uint64_t total = uint64_t{*own(2 * bin + 1)} << 32 | *own(2 * bin);
      for (int step = kWarpSize / 2; step > 0; step /= 2) total += __shfl_xor_sync(kAllLanes, total, step);
      if (lane() == 0) totals_[bin] = total;
    }
  }
};

}  // namespace octavo::cuda
