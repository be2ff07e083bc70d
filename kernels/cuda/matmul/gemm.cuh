// The GEMM, for many rows: a block multiplies up to 64 tokens by two strips for each of its warps, a slab at a time.
//
// Inputs are shared, in two stages. The warp that fetches 8 tokens also gives them one scale, and leaves them in
// fragment order. Weights are each warp's own: it decodes a slab into registers, and the next is on its way into the
// same shared memory during the 128 mma that use it. There is one barrier a slab. The tensor cores bound it when the
// tokens are many, and memory bandwidth when they are few, since groups of 8 tokens that do not exist are skipped.
#pragma once

#include "kernels/cuda/matmul/fragments.cuh"

namespace octavo::cuda {

struct GemmJob {
  // The warp's two strips, counted through all groups. They have the same number of runs.
  const PackedMatrix* matrices[2];
  unsigned strips[2];
  bool has_strips;

  // The rest is the same for the whole block. It sums over `units` consecutive groups, whose inputs lie side by side
  // from `first_run` on, and over slabs [first_slab, end_slab) of each.
  int tokens;
  int input_width, first_run;
  int first_slab, end_slab, units;
  int input_bytes, stage_bytes;
};

using GemmSums = float[2][kTokenGroups][4];

class Gemm {
 public:
  // `row_of(token)` gives a token's row of `input`. The whole block calls.
  template <typename RowOf>
  OCTAVO_DEVICE Gemm(const GemmJob& job, const Rows& input, RowOf row_of)
      : job_(job), groups_(divide_up(job.tokens, kMaxGemvRows)), runs_(job.matrices[0]->runs) {
    for (int token = threadIdx.x; token < kGemmTokens; token += blockDim.x) {
      token_rows()[token] = input.row(row_of(min(token, job.tokens - 1)));
    }
    __syncthreads();
  }

  OCTAVO_DEVICE void run(GemmSums& sums) const {
    Step step = {0, job_.first_slab};
    fetch_weights(step);
    fetch_inputs(step, 0);
#pragma unroll 1
    for (int stage = 0; step.unit < job_.units; stage ^= 1) {
      const Step next =
          step.slab + 1 < job_.end_slab ? Step{step.unit, step.slab + 1} : Step{step.unit + 1, job_.first_slab};
      wait_for_copies<0>();
      __syncwarp();
      rescale_inputs(stage);
      SlabFragments weights[2];
      float2 weight_scales[2];
      if (job_.has_strips) {
        weight_scales[0] = decode_weights(step, 0, weights[0]);
        weight_scales[1] = decode_weights(step, 1, weights[1]);
      }
      __syncwarp();
      if (next.unit < job_.units) fetch_weights(next);
      // Past this, this stage's inputs are ready, and no warp still reads the other's.
      __syncthreads();
      if (next.unit < job_.units) fetch_inputs(next, stage ^ 1);
      if (job_.has_strips) multiply(stage, weights, weight_scales, sums);
      step = next;
    }
  }

 private:
  struct Step {
    int unit, slab;
  };

  OCTAVO_DEVICE static const uint8_t** token_rows() { return reinterpret_cast<const uint8_t**>(shared_bytes); }

  OCTAVO_DEVICE static uint8_t* group_stage(int stage, int group) {
    return shared_bytes + kTokenAddressBytes + (2 * group + stage) * kGroupBytes;
  }

  // Where a quarter of a lane's run lies. The XOR swizzle spreads a token's 16 quarters, which arrive together, over
  // the banks.
  OCTAVO_DEVICE static Words<4>* quarter_of(uint8_t* group, unsigned lane, unsigned quarter) {
    return reinterpret_cast<Words<4>*>(group) + quarter * kWarpSize + (lane ^ 2 * quarter);
  }

  OCTAVO_DEVICE static float2* scales_of(uint8_t* group) { return reinterpret_cast<float2*>(group + kGroupValueBytes); }

  OCTAVO_DEVICE uint8_t* weight_stage(int which) const {
    return shared_bytes + job_.input_bytes + (2 * warp_index() + which) * job_.stage_bytes;
  }

  OCTAVO_DEVICE int runs_in(Step step) const { return min(runs_ - step.slab * kSlabRuns, kSlabRuns); }

  OCTAVO_DEVICE void fetch_weights(Step step) const {
    if (!job_.has_strips) return;
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const PackedMatrix& matrix = *job_.matrices[which];
      const unsigned strip = job_.strips[which] + step.unit * matrix.strips;
      const unsigned offset = (step.slab >> 1) * matrix.tile_bytes() + (step.slab & 1) * matrix.slab_bytes();
      const uint8_t* from = matrix.strip_tiles(strip) + offset;
      const uint32_t to = shared_address(weight_stage(which));
      if (lane_index() == 0) copy_async(to + job_.stage_bytes - kStripRows, matrix.strip_exponents(strip));
      const int mine = 16 * lane_index(), bytes = runs_in(step) * matrix.run_bytes + matrix.header_bytes;
      // One round covers a slab of any quantized type.
      constexpr int kRound = 5 * kWarpCopyBytes;
#pragma unroll 1
      for (int at = mine; at - mine < bytes; at += kRound) fetch_up_to<kRound>(to + at, from + at, bytes - at);
      // With few tokens a step is shorter than the way to memory, so the two slabs after this start for the L2 cache.
      const int ahead = bytes + kCacheLineBytes * lane_index();
      if (ahead < min(3 * bytes, int(matrix.strip_bytes - offset))) prefetch_line(from + ahead);
    }
  }

  // Runs past the row's end become zeros. This closes the step's group of copies.
  OCTAVO_DEVICE void fetch_inputs(Step step, int stage) const {
    const unsigned lane = lane_index(), runs = runs_in(step);
    const unsigned first_run = job_.first_run + step.unit * runs_ + step.slab * kSlabRuns;
    const unsigned piece = lane % 16,
                   values = 2 * operand_value_index(first_run * kRunWeights + 8 * min(piece, 4 * runs - 1));
    const unsigned scales = operand_scales_offset(job_.input_width) + 8 * (first_run + min(lane % 4, runs - 1));
#pragma unroll 1
    for (int group = warp_index(); group < groups_; group += warp_count()) {
      const uint8_t* const* rows = token_rows() + group * kMaxGemvRows;
      uint8_t* to = group_stage(stage, group);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const unsigned token = 2 * i + lane / 16;
        copy_async_or_zero(shared_address(quarter_of(to, 4 * token + piece / 4, piece % 4)), rows[token] + values,
                           piece / 4 < runs);
      }
      copy_async_pair_or_zero(shared_address(scales_of(to) + lane), rows[lane / 4] + scales, lane % 4 < runs);
    }
    commit_copies();
  }

  OCTAVO_DEVICE static void load_run(uint8_t* group, InputRun& run) {
#pragma unroll
    for (int i = 0; i < 4; ++i) run.set_quarter(i, *quarter_of(group, lane_index(), i));
    run.scales = scales_of(group)[lane_index()];
  }

  // Afterwards a lane's `scales` are those of the two tokens whose sums it holds.
  OCTAVO_DEVICE void rescale_inputs(int stage) const {
#pragma unroll 1
    for (int group = warp_index(); group < groups_; group += warp_count()) {
      uint8_t* at = group_stage(stage, group);
      if (!__any_sync(kAllLanes, needs_rescale(scales_of(at)[lane_index()]))) {
        scales_of(at)[lane_index()] = {kUsualScale, kUsualScale};
        continue;
      }
      InputRun run[1];
      load_run(at, run[0]);
      scales_of(at)[lane_index()] = of_summed_tokens(rescale_runs(run));
#pragma unroll
      for (int i = 0; i < 4; ++i) *quarter_of(at, lane_index(), i) = run[0].quarter(i);
    }
  }

  // Returns the row scales.
  OCTAVO_DEVICE float2 decode_weights(Step step, int which, SlabFragments& weights) const {
    const PackedMatrix& matrix = *job_.matrices[which];
    const uint8_t* stage = weight_stage(which);
    const uint8_t* slab = stage + (step.slab & 1 ? matrix.header_bytes : 0);
    const uint8_t* headers = stage + (step.slab & 1 ? 0 : matrix.slab_bytes());
    with_type(matrix.type, [&](auto tag) {
      constexpr TensorType kType = decltype(tag)::value;
      weights.read<kType>(slab, read_headers<kType>(headers, lane_index()), runs_in(step), lane_index());
    });
    return row_scales(stage + job_.stage_bytes - kStripRows);
  }

  OCTAVO_DEVICE void multiply(int stage, const SlabFragments (&weights)[2], const float2 (&weight_scales)[2],
                              GemmSums& sums) const {
#pragma unroll
    for (int group = 0; group < kTokenGroups; ++group) {
      if (group >= groups_) break;
      InputRun input;
      load_run(group_stage(stage, group), input);
      float parts[2][4] = {};
#pragma unroll
      for (int step = 0; step < kSlabSteps; ++step) {
        weights[0].multiply(step, input.pairs, parts[0]);
        weights[1].multiply(step, input.pairs, parts[1]);
      }
      add_scaled(sums[0][group], parts[0], input.scales, weight_scales[0]);
      add_scaled(sums[1][group], parts[1], input.scales, weight_scales[1]);
    }
  }

  const GemmJob& job_;
  int groups_, runs_;
};

OCTAVO_DEVICE void scale_gemm_sums(float (&sums)[kTokenGroups][4], float factor) {
#pragma unroll
  for (int i = 0; i < 4 * kTokenGroups; ++i) sums[i / 4][i % 4] *= factor;
}

// Stores one of a warp's strips, as `store_sums` does.
OCTAVO_DEVICE void store_gemm_sums(const Rows& output, int first_row, int tokens, int column, int columns,
                                   const float (&sums)[kTokenGroups][4]) {
#pragma unroll
  for (int group = 0; group < kTokenGroups; ++group) {
    const int first = group * kMaxGemvRows;
    if (first >= tokens) break;
    store_sums(output, first_row + first, tokens - first, column, columns, sums[group]);
  }
}

}  // namespace octavo::cuda
