// output[row, head] = weight[head] input[row, head] for many rows, in the form of tiled.cuh.
// Grid: (pairs of strips of all parts, a pair for each warp; 64 rows at a time; heads x splits of the columns).
#include "kernels/cuda/matmul/tiled.cuh"

namespace octavo::cuda {

extern "C" __global__ void __launch_bounds__(kMaxProductWarps* kWarpSize, 1) project_tiled(const ProjectParams params) {
  const int wanted = blockIdx.x * warp_count() + warp_index();
  const int pair = min(wanted, params.first_work[kMaxProjectParts] - 1), index = part_of(params, pair);
  const PackedMatrix weight = params.parts[index].weight;
  const int head = blockIdx.z / params.splits, split = blockIdx.z % params.splits, first_row = blockIdx.y * kTileTokens;
  const int local = 2 * (pair - params.first_work[index]);
  const unsigned strip = head * weight.strips + local;
  const bool has_second = local + 1 < weight.strips;

  const TiledJob job = {.matrices = {&weight, &weight},
                        .strips = {strip, strip + has_second},
                        .has_strips = wanted == pair,
                        .tokens = min(params.rows - first_row, kTileTokens),
                        .input_width = params.input.width,
                        .first_run = head * weight.runs,
                        .first_slab = weight.row_slabs() * split / params.splits,
                        .end_slab = weight.row_slabs() * (split + 1) / params.splits,
                        .units = 1,
                        .input_bytes = tiled_input_bytes(params.rows),
                        .stage_bytes = params.stage_bytes};
  TiledSums sums = {};
  TiledProduct(job, params.input, [&](int token) { return first_row + token; }).run(sums);
  if (!job.has_strips) return;

  const Rows output = params.parts[index].output;
#pragma unroll
  for (int which = 0; which < 2; ++which) {
    if (which == 1 && !has_second) break;
    const int first = (local + which) * kStripRows;
    store_tiled_sums(output, split * params.rows + first_row, job.tokens, head * weight.rows + first,
                     weight.rows - first, sums[which]);
  }
}

// output = the splits' sums, added in order. Grid: (columns, rows, parts).
extern "C" __global__ void sum_splits(const SumSplitsParams params) {
  const Rows sums = params.sums[blockIdx.z], output = params.outputs[blockIdx.z];
  const int column = blockIdx.x * blockDim.x + threadIdx.x;
  if (column / kOperandBlock >= operand_blocks(output.width)) return;
  float total[1] = {};
  for (int split = 0; split < params.splits && column < output.width; ++split) {
    total[0] += reinterpret_cast<const float*>(sums.row(split * params.rows + blockIdx.y))[column];
  }
  uint8_t* row = output.row(blockIdx.y);
  if (output.operand)
    store_operand(row, output.width, column, total);
  else if (column < output.width)
    reinterpret_cast<float*>(row)[column] = total[0];
}

}  // namespace octavo::cuda
