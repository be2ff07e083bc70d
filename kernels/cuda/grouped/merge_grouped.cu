// Merges the parts that attend_grouped cut a row's keys into. A thread takes four values of one head; latency bounds
// it.
#include "kernels/cuda/grouped/results.cuh"

namespace octavo::cuda {

extern "C" __global__ void __launch_bounds__(AttendGroupedParams::kThreads) merge_grouped(const AttendGroupedParams p) {
  const int row = blockIdx.x, parts = p.row_parts[row], width = p.heads.width;
  const int column = 4 * (blockIdx.y * AttendGroupedParams::kThreads + threadIdx.x);
  const int head = column / width, value = column % width;
  if (parts < 2 || head >= p.heads.count) return;
  const size_t first = partial_index(p, row, head);
  const Mean mean = merge_means(p.partial_means + first * width + value, width, p.partial_log_sums + first, 1, parts);
  store_mean(p, row, head, value, mean.values);
}

}  // namespace octavo::cuda
