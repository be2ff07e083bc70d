// kernels/lookup.h, with a block for each output. Threads take runs of four tokens in turn, from the sequence's end.
// The latency of the page table and the token cache bounds it: 32 such pairs of loads a thread at 131,072 tokens.
#include "kernels/cuda/drafts/params.h"
#include "kernels/cuda/ptx.cuh"

namespace octavo::cuda {
namespace {

static_assert(kLookupThreads == kWarpSize * kWarpSize);

OCTAVO_DEVICE uint64_t largest_in_warp(uint64_t value) {
  for (int step = kWarpSize / 2; step > 0; step /= 2) {
    const uint64_t other = __shfl_xor_sync(kAllLanes, value, step);
    if (other > value) value = other;
  }
  return value;
}

struct WholeBlock {
  OCTAVO_DEVICE int thread() const { return threadIdx.x; }
  OCTAVO_DEVICE int size() const { return kLookupThreads; }

  OCTAVO_DEVICE uint64_t max(uint64_t value) const {
    __shared__ uint64_t by_warp[kWarpSize];
    value = largest_in_warp(value);
    if (threadIdx.x % kWarpSize == 0) by_warp[threadIdx.x / kWarpSize] = value;
    __syncthreads();
    value = by_warp[threadIdx.x % kWarpSize];
    __syncthreads();
    return largest_in_warp(value);
  }
};

}  // namespace

extern "C" __global__ void __launch_bounds__(kLookupThreads) look_up_drafts(const Lookup lookup) {
  lookup.run(WholeBlock{}, blockIdx.x);
}

}  // namespace octavo::cuda
