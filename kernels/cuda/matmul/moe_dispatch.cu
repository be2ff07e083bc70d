// Before and after the grouped GEMMs of a MoE prefill: sorting the rows' choices by expert, and adding the experts'
// results up.
//
// Integer atomics decide the order of an expert's rows, which changes from launch to launch. No result depends on it: a
// token's sums are the same in any column of an mma, and a row adds its experts in the order in which it chose them.
#include "kernels/cuda/matmul/moe_batches.cuh"

namespace octavo::cuda {

// A counting sort in one block. Lanes have counters of their own, `1 << counter_shift` for each expert, so the
// choices cause no bank conflicts. Latency bounds it.
extern "C" __global__ void __launch_bounds__(1024) moe_sort(const MoeParams params) {
  await_previous_launch();
  extern __shared__ int counts[];
  int* const counters = counts + params.experts;
  const int choices = params.rows * params.used, shift = params.counter_shift;
  const int lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize, warps = blockDim.x / kWarpSize;
  const auto counter_of = [&](int expert) { return counters + (expert << shift) + (lane & ((1 << shift) - 1)); };
  const bool owns_counter = lane < 1 << shift;

  for (int i = threadIdx.x; i < params.experts << shift; i += blockDim.x) counters[i] = 0;
  __syncthreads();
#pragma unroll 4
  for (int choice = threadIdx.x; choice < choices; choice += blockDim.x) {
    const int expert = params.chosen[choice];
    if (units_of(params, expert).count > 0) atomicAdd(counter_of(expert), 1);
  }
  __syncthreads();
  for (int expert = warp; expert < params.experts; expert += warps) {
    const int count = __reduce_add_sync(kAllLanes, owns_counter ? *counter_of(expert) : 0);
    if (lane == 0) counts[expert] = count;
  }
  __syncthreads();

  // Each count becomes the expert's first slot.
  if (threadIdx.x < kWarpSize) {
    int slots = 0, batches = 0;
    for (int first = 0; first < params.experts; first += kWarpSize) {
      const int expert = first + threadIdx.x, count = expert < params.experts ? counts[expert] : 0;
      const int slot = exclusive_scan(count, slots);
      ExpertBatch* batch = params.batches + exclusive_scan(divide_up(count, kGemmTokens), batches);
      const UnitRange units = units_of(params, expert);
      for (int done = 0; done < count; done += kGemmTokens) {
        *batch++ = {units.first, units.count, slot + done, min(count - done, kGemmTokens)};
      }
      if (count > 0) counts[expert] = slot;
    }
    if (threadIdx.x == 0) *params.work_count = batches;
  }
  __syncthreads();
  // And each counter its own first slot.
  for (int expert = warp; expert < params.experts; expert += warps) {
    int slots = counts[expert];
    const int slot = exclusive_scan(owns_counter ? *counter_of(expert) : 0, slots);
    if (owns_counter) *counter_of(expert) = slot;
  }
  __syncthreads();

  for (int choice = threadIdx.x; choice < choices; choice += blockDim.x) {
    const int expert = params.chosen[choice];
    const int slot = units_of(params, expert).count > 0 ? atomicAdd(counter_of(expert), 1) : -1;
    params.choice_slots[choice] = slot;
    if (slot >= 0) params.slot_rows[slot] = choice / params.used;
  }
}

// Grid: (the slice's columns, four for each thread; rows). The bandwidth of the L2 cache, which a slice is sized to
// fit, bounds it.
extern "C" __global__ void moe_combine(const MoeParams params) {
  await_previous_launch();
  const int quad = blockIdx.x * blockDim.x + threadIdx.x;
  if (4 * quad < params.expert_outputs.width) moe_sum<1>(params, blockIdx.y, quad);
}

}  // namespace octavo::cuda
