// Work that follows from several blocks' results is done by the last of them to finish, in the same launch. Nobody
// waits. A count wraps to zero with its last arrival, ready for the next launch. The last must read the others' results
// past the L1 cache.
#pragma once

#include "kernels/cuda/ptx.cuh"

namespace octavo::cuda {

// A whole warp calls, after its stores.
OCTAVO_DEVICE bool is_last_warp(uint32_t* count, unsigned expected) {
  __threadfence();
  __syncwarp();
  const bool last = threadIdx.x % kWarpSize == 0 && atomicInc(count, expected - 1) == expected - 1;
  if (!__any_sync(kAllLanes, last)) return false;
  __threadfence();
  __syncwarp();
  return true;
}

// A whole block calls, after its stores.
OCTAVO_DEVICE bool is_last_block(uint32_t* count, unsigned expected) {
  // The barrier orders every thread's stores before the first thread's fence.
  __syncthreads();
  bool last = false;
  if (threadIdx.x == 0) {
    __threadfence();
    last = atomicInc(count, expected - 1) == expected - 1;
    __threadfence();
  }
  return __syncthreads_or(last);
}

}  // namespace octavo::cuda
