// output[row, head] = weight[head] input[row, head] for many rows, by the GEMM of gemm.cuh.
// Grid: (pairs of strips of all parts, a pair for each warp; 64 rows at a time; heads x split-K).
#include "kernels/cuda/matmul/gemm.cuh"
#include "kernels/cuda/matmul/last_block.cuh"

namespace octavo::cuda {
namespace {

// One split's sums lie as its lanes hold them: [group, strip, lane].
constexpr int kSplitQuads = kSplitKPartialFloats / 4;

OCTAVO_DEVICE void store_partials(float4* lane_sums, int groups, const GemmSums& sums) {
#pragma unroll
  for (int at = 0; at < 2 * kTokenGroups; ++at) {
    const float (&four)[4] = sums[at % 2][at / 2];
    if (at < 2 * groups) lane_sums[at * kWarpSize] = {four[0], four[1], four[2], four[3]};
  }
}

// In the order of the splits, whichever came last. Each round is a trip to the L2 cache, so it asks for many at once.
OCTAVO_DEVICE void reduce_split_k(const float4* lane_sums, int splits, int groups, GemmSums& sums) {
  constexpr int kSplits = 8, kQuads = 4;
#pragma unroll
  for (int first = 0; first < 2 * kTokenGroups; first += kQuads) {
    float4 totals[kQuads] = {};
#pragma unroll 1
    for (int split = 0; split < splits && first < 2 * groups; split += kSplits) {
      float4 parts[kSplits * kQuads];
#pragma unroll
      for (int i = 0; i < kSplits * kQuads; ++i) {
        const int its_split = split + i / kQuads, at = first + i % kQuads;
        const bool exists = its_split < splits && at < 2 * groups;
        parts[i] = exists ? __ldcg(lane_sums + its_split * kSplitQuads + at * kWarpSize) : float4{};
      }
#pragma unroll
      for (int i = 0; i < kSplits * kQuads; ++i) {
        float4& total = totals[i % kQuads];
        total = {total.x + parts[i].x, total.y + parts[i].y, total.z + parts[i].z, total.w + parts[i].w};
      }
    }
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      float (&four)[4] = sums[(first + i) % 2][(first + i) / 2];
      four[0] = totals[i].x, four[1] = totals[i].y, four[2] = totals[i].z, four[3] = totals[i].w;
    }
  }
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kMaxMatmulWarps* kWarpSize, 1) matmul_gemm(const MatmulParams params) {
  await_previous_launch();
  const int wanted = blockIdx.x * warp_count() + warp_index();
  const int pair = min(wanted, params.first_work[kMaxMatmulParts] - 1), index = part_of(params, pair);
  const PackedMatrix weight = params.parts[index].weight;
  const int head = blockIdx.z / params.splits, split = blockIdx.z % params.splits, first_row = blockIdx.y * kGemmTokens;
  const int local = 2 * (pair - params.first_work[index]);
  const unsigned strip = head * weight.strips + local;
  const bool has_second = local + 1 < weight.strips;

  const GemmJob job = {.matrices = {&weight, &weight},
                       .strips = {strip, strip + has_second},
                       .has_strips = wanted == pair,
                       .tokens = min(params.rows - first_row, kGemmTokens),
                       .input_width = params.input.width,
                       .first_run = head * weight.runs,
                       .first_slab = weight.row_slabs() * split / params.splits,
                       .end_slab = weight.row_slabs() * (split + 1) / params.splits,
                       .units = 1,
                       .input_bytes = gemm_input_bytes(params.rows),
                       .stage_bytes = params.stage_bytes};
  GemmSums sums = {};
  Gemm(job, params.input, [&](int token) { return first_row + token; }).run(sums);
  if (!job.has_strips) return;

  if (params.splits > 1) {
    const unsigned place = (head * gridDim.y + blockIdx.y) * params.first_work[kMaxMatmulParts] + pair;
    float4* lane_sums =
        reinterpret_cast<float4*>(params.split_k_partials) + place * params.splits * kSplitQuads + lane_index();
    const int groups = divide_up(job.tokens, kMaxGemvRows);
    store_partials(lane_sums + split * kSplitQuads, groups, sums);
    if (!is_last_warp(params.arrivals + place, params.splits)) return;
    reduce_split_k(lane_sums, params.splits, groups, sums);
  }

  const Rows output = params.parts[index].output;
#pragma unroll
  for (int which = 0; which < 2; ++which) {
    if (which == 1 && !has_second) break;
    if (const float* mantissas = params.parts[index].weight.mantissas) scale_gemm_sums(sums[which], mantissas[head]);
    const int first = (local + which) * kStripRows;
    store_gemm_sums(output, first_row, job.tokens, head * weight.rows + first, weight.rows - first, sums[which]);
  }
}

// From float32 to operands. Grid: (columns, rows).
extern "C" __global__ void cast_to_operand(const CastToOperandParams params) {
  await_previous_launch();
  const int column = blockIdx.x * blockDim.x + threadIdx.x, width = params.operands.width;
  if (column / kOperandBlock >= operand_blocks(width)) return;
  const float value[] = {column < width ? reinterpret_cast<const float*>(params.floats.row(blockIdx.y))[column] : 0};
  store_operand(params.operands.row(blockIdx.y), width, column, value);
}

}  // namespace octavo::cuda
