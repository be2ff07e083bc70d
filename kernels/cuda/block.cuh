// A thread block as a Group: the threads that run code which both back ends share. All of them call each function.
#pragma once

#include "kernels/cuda/ptx.cuh"

namespace octavo::cuda {

class WholeBlock {
 public:
  OCTAVO_DEVICE int thread() const { return threadIdx.x; }
  OCTAVO_DEVICE int size() const { return blockDim.x; }
  OCTAVO_DEVICE void sync() const { __syncthreads(); }

  OCTAVO_DEVICE uint64_t max(uint64_t value) const {
    return fold(value, uint64_t{0}, [](uint64_t a, uint64_t b) { return a > b ? a : b; });
  }

 protected:
  OCTAVO_DEVICE int lane() const { return threadIdx.x % kWarpSize; }
  OCTAVO_DEVICE int warp() const { return threadIdx.x / kWarpSize; }

  // A block has at most as many warps as a warp has lanes.
  static OCTAVO_DEVICE uint64_t* warp_results() {
    __shared__ uint64_t results[kWarpSize];
    return results;
  }

  template <typename T, typename Combine>
  OCTAVO_DEVICE T fold(T value, T identity, const Combine& combine) const {
    const auto fold_warp = [&](T its) {
      for (int step = kWarpSize / 2; step > 0; step /= 2) its = combine(its, __shfl_xor_sync(kAllLanes, its, step));
      return its;
    };
    T* results = reinterpret_cast<T*>(warp_results());
    value = fold_warp(value);
    if (lane() == 0) results[warp()] = value;
    sync();
    value = lane() < size() / kWarpSize ? results[lane()] : identity;
    sync();
    return fold_warp(value);
  }
};

}  // namespace octavo::cuda
