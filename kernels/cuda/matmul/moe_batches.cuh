// MoE dispatch and combine: sorting the rows' choices into batches of one expert each, and adding the experts' results
// up again. In decode the GEMMs do both themselves; for more rows, moe_dispatch.cu does.
#pragma once

#include "kernels/cuda/matmul/moe_units.cuh"

namespace octavo::cuda {

// Finds one batch, for at most kMaxDecodingRows rows. Batches go by expert, and a batch's slots by row, so all blocks
// agree. Those that `record` leave what they found for the down GEMM.
class BatchFinder {
 public:
  OCTAVO_DEVICE BatchFinder(const MoeParams& params, uint8_t* shared, bool records)
      : params_(params),
        search_(*reinterpret_cast<BatchSearch*>(shared)),
        counts_(reinterpret_cast<int*>(&search_ + 1)),
        records_(records) {}

  // The whole block calls. A batch that does not exist has no units.
  OCTAVO_DEVICE ExpertBatch find(int index) const {
    count_choices(records_ && index == 0);
    if (threadIdx.x < kWarpSize) locate(index);
    __syncthreads();
    const int expert = search_.expert;
    if (expert < 0) return {};
    const UnitRange units = units_of(params_, expert);
    const int skipped = search_.skipped;
    const ExpertBatch batch = {units.first, units.count, search_.first_slot + skipped,
                               min(counts_[expert] - skipped, kGemmTokens)};
    for (int row = threadIdx.x; row < params_.rows; row += blockDim.x) {
      int found = -1;
      for (int choice = row * params_.used; choice < (row + 1) * params_.used; ++choice) {
        if (params_.chosen[choice] == expert) found = choice;
      }
      search_.row_choices[row] = found;
    }
    __syncthreads();
    if (threadIdx.x < kWarpSize) list_rows(batch, skipped);
    if (records_ && threadIdx.x == 0) params_.batches[index] = batch;
    __syncthreads();
    return batch;
  }

  OCTAVO_DEVICE int row_of(int token) const { return search_.rows[token]; }

 private:
  // counts_[expert] = how many rows chose it, or 0 where this rank has no part of it.
  OCTAVO_DEVICE void count_choices(bool marks_absent) const {
    for (int expert = threadIdx.x; expert < params_.experts; expert += blockDim.x) counts_[expert] = 0;
    __syncthreads();
#pragma unroll 4
    for (int choice = threadIdx.x; choice < params_.rows * params_.used; choice += blockDim.x) {
      const int expert = params_.chosen[choice];
      if (units_of(params_, expert).count > 0)
        atomicAdd(counts_ + expert, 1);
      else if (marks_absent)
        params_.choice_slots[choice] = -1;
    }
    __syncthreads();
  }

  // One warp, in which each lane takes some consecutive experts.
  OCTAVO_DEVICE void locate(int index) const {
    const int each = divide_up(params_.experts, kWarpSize), first = threadIdx.x * each;
    const int end = min(first + each, params_.experts);
    int slots = 0, batches = 0, all_slots = 0, all_batches = 0;
    for (int expert = first; expert < end; ++expert) {
      slots += counts_[expert];
      batches += divide_up(counts_[expert], kGemmTokens);
    }
    int slot = exclusive_scan(slots, all_slots), batch = exclusive_scan(batches, all_batches);
    if (threadIdx.x == 0 && index >= all_batches) search_.expert = -1;
    if (threadIdx.x == 0 && records_ && index == 0) *params_.work_count = all_batches;
    if (index < batch || index >= batch + batches) return;
    int expert = first;
    for (; index >= batch + divide_up(counts_[expert], kGemmTokens); ++expert) {
      slot += counts_[expert];
      batch += divide_up(counts_[expert], kGemmTokens);
    }
    search_.expert = expert, search_.first_slot = slot, search_.skipped = (index - batch) * kGemmTokens;
  }

  // One warp.
  OCTAVO_DEVICE void list_rows(const ExpertBatch& batch, int skipped) const {
    for (int first = 0, before = -skipped; first < params_.rows; first += kWarpSize) {
      const int row = first + threadIdx.x, choice = row < params_.rows ? search_.row_choices[row] : -1;
      const unsigned choosers = __ballot_sync(kAllLanes, choice >= 0);
      const int token = before + __popc(choosers & ((1u << threadIdx.x) - 1));
      before += __popc(choosers);
      if (choice < 0 || token < 0 || token >= batch.slots) continue;
      search_.rows[token] = row;
      if (records_) params_.choice_slots[choice] = batch.first_slot + token;
    }
  }

  const MoeParams& params_;
  BatchSearch& search_;
  int* counts_;
  bool records_;
};

// output[row] (+)= sum over its choices of weight * expert_outputs[slot], in the order in which it chose them, for four
// of the slice's columns and up to kRows rows from `first_row` on. Many loads are on their way at once.
template <int kRows>
OCTAVO_DEVICE void moe_sum(const MoeParams& params, int first_row, int quad) {
  constexpr int kChoices = 8;
  const auto output_of = [&](int i) {
    return reinterpret_cast<float4*>(params.output.row(first_row + i)) + params.first_column / 4 + quad;
  };
  float4 totals[kRows];
#pragma unroll
  for (int i = 0; i < kRows; ++i)
    totals[i] = params.dense_batches > 0 && first_row + i < params.rows ? __ldcg(output_of(i)) : float4{};
#pragma unroll 1
  for (int first = 0; first < params.used; first += kChoices) {
    float4 parts[kRows * kChoices];
    float weights[kRows * kChoices];
#pragma unroll
    for (int at = 0; at < kRows * kChoices; ++at) {
      const int row = first_row + at / kChoices, place = first + at % kChoices, choice = row * params.used + place;
      const int slot = row < params.rows && place < params.used ? params.choice_slots[choice] : -1;
      weights[at] = slot >= 0 ? params.weights[choice] : 0;
      parts[at] =
          slot >= 0 ? __ldcg(reinterpret_cast<const float4*>(params.expert_outputs.row(slot)) + quad) : float4{};
    }
#pragma unroll
    for (int at = 0; at < kRows * kChoices; ++at) {
      float4& total = totals[at / kChoices];
      total = {fmaf(weights[at], parts[at].x, total.x), fmaf(weights[at], parts[at].y, total.y),
               fmaf(weights[at], parts[at].z, total.z), fmaf(weights[at], parts[at].w, total.w)};
    }
  }
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    if (first_row + i < params.rows) *output_of(i) = totals[i];
  }
}

}  // namespace octavo::cuda
