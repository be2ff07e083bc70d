// output[row, head] = weight[head] input[row, head] for 1 to 8 rows, by the GEMV of gemv.cuh.
// Grid: (the strips of all parts, heads).
#include "kernels/cuda/matmul/gemv.cuh"
#include "kernels/cuda/prefetch.cuh"

namespace octavo::cuda {

extern "C" __global__ void __launch_bounds__(kMaxMatmulWarps* kWarpSize, 2) matmul_gemv(const MatmulParams params) {
  if (prefetched_instead(params.prefetch)) return;
  const int index = part_of(params, blockIdx.x), head = blockIdx.y;
  const PackedMatrix weight = params.parts[index].weight;
  const int local = blockIdx.x - params.first_work[index];
  const unsigned strip = head * weight.strips + local;
  const RowScaleBytes scale_bytes(weight, strip);

  Rows rows = params.input;
  rows.data += params.parts[index].input_offset;
  const TokenInput input(rows, min(int(lane_index() / 4), params.rows - 1), head * weight.runs);
  float sums[4] = {};
  gemv_strip(weight, strip, input, warp_index(), warp_count(), params.stage_bytes, sums);
  store_warp_sums(sums);
  if (warp_index() > 0) return;
  reduce_warp_sums(0, warp_count(), scale_bytes.scales(), sums);
  const int first = local * kStripRows;
  store_sums(params.parts[index].output, 0, params.rows, head * weight.rows + first, weight.rows - first, sums);
}

}  // namespace octavo::cuda
