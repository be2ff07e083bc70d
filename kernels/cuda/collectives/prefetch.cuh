// Memory is idle while ranks wait for each other, so spare blocks of the launch bring the next weights into the L2
// cache. They only give hints: they wait for nothing, and no result depends on them.
#pragma once

#include "kernels/cuda/collectives/params.h"
#include "kernels/cuda/ptx.cuh"

namespace octavo::cuda {

// The spare blocks are the grid's rows from `first_y` on. Together they sweep each range in address order.
OCTAVO_DEVICE void prefetch_weights(const NextWeights& next, unsigned first_y) {
  const unsigned thread = ((blockIdx.y - first_y) * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x;
  const unsigned threads = (gridDim.y - first_y) * gridDim.x * blockDim.x;
#pragma unroll 1
  for (int i = 0; i < next.count; i++) {
    const auto [data, bytes] = next.ranges[i];
#pragma unroll 1
    for (unsigned at = thread * kCacheLineBytes; at < bytes; at += threads * kCacheLineBytes) prefetch_line(data + at);
  }
}

}  // namespace octavo::cuda
