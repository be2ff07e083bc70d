// output[row, head] = weight[head] input[row, head] for 1 to 8 rows, by the GEMV of gemv.cuh.
// Grid: (the strips of all parts and then the split-K ones again, heads).
#include "kernels/cuda/matmul/gemv.cuh"

namespace octavo::cuda {

extern "C" __global__ void __launch_bounds__(kMaxMatmulWarps* kWarpSize, 2) matmul_gemv(const MatmulParams params) {
  const SplitKJob job(params.split_k, blockIdx.x);
  const int index = part_of(params, job.index), head = blockIdx.y;
  const PackedMatrix weight = params.parts[index].weight;
  const int local = job.index - params.first_work[index];
  const unsigned strip = head * weight.strips + local;
  const float2 weight_scales = warp_index() == 0 ? row_scales(weight, strip) : float2{};

  const TokenInput input(params.input, min(int(lane_index() / 4), params.rows - 1), head * weight.runs);
  float sums[1][4] = {};
  gemv_strip(weight, strip, job, input, warp_index(), warp_count(), params.stage_bytes, sums[0]);
  store_warp_sums(sums[0]);
  if (warp_index() > 0) return;
  reduce_warp_sums(0, warp_count(), weight_scales, sums[0]);
  if (job.is_split && !reduce_split_k(params.split_k, job, sums)) return;
  const int first = local * kStripRows;
  store_sums(params.parts[index].output, 0, params.rows, head * weight.rows + first, weight.rows - first, sums[0]);
}

}  // namespace octavo::cuda
