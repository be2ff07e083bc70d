// Merges the partial results of gqa_attention's split-KV. A thread takes four values of one head; latency bounds it.
#include "kernels/cuda/gqa/results.cuh"

namespace octavo::cuda {

extern "C" __global__ void __launch_bounds__(GqaParams::kThreads) gqa_merge_splits(const GqaParams p) {
  await_previous_launch();
  const int row = blockIdx.x, splits = p.row_splits[row], width = p.heads.width;
  const int column = 4 * (blockIdx.y * GqaParams::kThreads + threadIdx.x);
  const int head = column / width, value = column % width;
  if (splits < 2 || head >= p.heads.count) return;
  const size_t first = partial_index(p, row, head);
  const Mean mean = merge_means(p.partial_means + first * width + value, width, p.partial_log_sums + first, 1, splits);
  store_mean(p, row, head, value, mean.values);
}

}  // namespace octavo::cuda
