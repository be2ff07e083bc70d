// Exchanges the tiles of pairs of experts, one on the GPU and one in host memory, and writes their new places.
//
// Grid: (shares of an expert, pairs). A thread reads both sides of its bytes before it writes either, so the exchange
// needs no spare memory. The link bounds it, in both directions at once: a swap costs about what one miss does.
#include "kernels/cuda/matmul/params.h"
#include "kernels/cuda/ptx.cuh"

namespace octavo::cuda {

extern "C" __global__ void __launch_bounds__(SwapExpertsParams::kThreads)
    swap_experts(const __grid_constant__ SwapExpertsParams params) {
  await_previous_launch();
  constexpr int kAtOnce = 4;
  const SwapExpertsParams::Swap& swap = params.swaps[blockIdx.y];
  auto *on_gpu = reinterpret_cast<uint4*>(swap.on_gpu), *in_host = reinterpret_cast<uint4*>(swap.in_host);
  const size_t count = swap.bytes / sizeof(uint4), stride = gridDim.x * blockDim.x;
#pragma unroll 1
  for (size_t first = blockIdx.x * blockDim.x + threadIdx.x; first < count; first += kAtOnce * stride) {
    uint4 entering[kAtOnce], leaving[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; i++) {
      if (const size_t at = first + i * stride; at < count) entering[i] = in_host[at], leaving[i] = on_gpu[at];
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; i++) {
      if (const size_t at = first + i * stride; at < count) on_gpu[at] = entering[i], in_host[at] = leaving[i];
    }
  }
  if (blockIdx.x == 0 && threadIdx.x < 2) *swap.entries[threadIdx.x] = swap.places[threadIdx.x];
}

}  // namespace octavo::cuda
