// DRAM is idle while a launch waits on latency, so its spare blocks bring later launches' weights into the L2 cache.
// They only give hints: no result depends on them.
#pragma once

#include "kernels/cuda/prefetch.h"
#include "kernels/cuda/ptx.cuh"

namespace octavo::cuda {

// True in a spare block, which has then done its part. Together they sweep each range in address order.
OCTAVO_DEVICE bool prefetched_instead(const Prefetch& prefetch) {
  if (blockIdx.x < prefetch.first_block) return false;
  // The launch before may still need all of DRAM's bandwidth.
  await_previous_launch();
  const unsigned thread = ((blockIdx.x - prefetch.first_block) * gridDim.y + blockIdx.y) * blockDim.x + threadIdx.x;
  const unsigned threads = (gridDim.x - prefetch.first_block) * gridDim.y * blockDim.x;
#pragma unroll 1
  for (int i = 0; i < prefetch.count; i++) {
    const auto [data, bytes] = prefetch.ranges[i];
#pragma unroll 1
    for (unsigned at = thread * prefetch.stride; at < bytes; at += threads * prefetch.stride) prefetch_line(data + at);
  }
  return true;
}

}  // namespace octavo::cuda
