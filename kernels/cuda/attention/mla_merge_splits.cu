// output[column] = the means of split-KV's splits, weighed by their log-sum-exps.
//
// Grid: (split items x columns x kMergeBlocks, items along the heads). A warp takes 32 values of one column. Four lanes
// lie across those, and eight such sets share the splits, so every load is on its way at once and the sum's order is
// fixed. One trip to the L2 cache bounds it.
#include "kernels/cuda/attention/mla_work_item.cuh"

namespace octavo::cuda {

extern "C" __global__ void __launch_bounds__(MlaParams::kThreads) mla_merge_splits(const MlaParams p) {
  await_previous_launch();
  constexpr int kValueLanes = 4, kSplitLanes = kWarpSize / kValueLanes, kRounds = MlaParams::kMaxSplits / kSplitLanes;
  constexpr int kWarpValues = kValueLanes * kLaneValues, kBlockValues = MlaParams::kWarps * kWarpValues;
  static_assert(MlaParams::kMergeBlocks * kBlockValues == kKvLoraRank);
  const unsigned place = blockIdx.x / MlaParams::kMergeBlocks, capacity = p.item_rows * p.item_heads;
  const int column = place % capacity, lane = threadIdx.x % kWarpSize;
  const int first_value = blockIdx.x % MlaParams::kMergeBlocks * kBlockValues + threadIdx.x / kWarpSize * kWarpValues +
                          lane % kValueLanes * kLaneValues;
  WorkItem item;
  if (!item.find(p, place / capacity, 0) || item.splits == 1 || column >= item.columns) return;

  float log_sums[kRounds], maximum = -FLT_MAX;
  uint4 means[kRounds];
#pragma unroll
  for (int round = 0; round < kRounds; round++) {
    const int split = round * kSplitLanes + lane / kValueLanes;
    const bool exists = split < item.splits;
    log_sums[round] = exists ? item.log_sums(p, column)[split] : minus_infinity();
    means[round] = exists ? *item.partial(p, split, column, first_value) : uint4{};
  }
#pragma unroll
  for (const float log_sum : log_sums) maximum = fmaxf(maximum, log_sum);
  maximum = warp_max<kSplitLanes, kValueLanes>(maximum);

  float sums[kLaneValues] = {}, total = 0;
#pragma unroll
  for (int round = 0; round < kRounds; round++) {
    if (round * kSplitLanes >= item.splits) break;
    const float weight = fast_exp2(log_sums[round] - maximum);
    total += weight;
    add_means(sums, means[round], weight);
  }
  total = warp_sum<kSplitLanes, kValueLanes>(total);
  const float inverse = __fdividef(1 / kNarrowing, total);
  if (lane == 0 && first_value == 0) item.store_log_sum(p, column, maximum + __log2f(total));
#pragma unroll
  for (float& sum : sums) sum = warp_sum<kSplitLanes, kValueLanes>(sum) * inverse;
  if (lane < kValueLanes) item.store(p, column, first_value, sums);
}

}  // namespace octavo::cuda
