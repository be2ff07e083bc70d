// The exchanges around attention to a sharded cache (decode context parallelism).
//
//   mla_gather_queries   every rank of a group gets all of its heads' queries, as float16 with a scale for each head
//   mla_merge_shards     output[head] = sum over shards of 2^log_sum[shard] result[shard] / sum of 2^log_sum[shard]
//
// Between them, mla_attention.cu attends to the rank's own keys for all those heads. A message holds a few items, a
// warp moves one item to or from one peer, and a rank sends to itself too, so that all heads are rounded alike. Further
// blocks of the first kernel, one a row, pick the rank's own keys out of the selection. With few rows the link's
// latency bounds the speed, and with many its bandwidth.
#include <cfloat>

#include "kernels/cuda/attention/mla_exchange.h"
#include "kernels/cuda/attention/rope.cuh"
#include "kernels/cuda/attention/softmax.cuh"
#include "kernels/cuda/collectives/signal_buffers.cuh"
#include "kernels/cuda/operand.cuh"
#include "kernels/cuda/prefetch.cuh"

namespace octavo::cuda {
namespace {

using Params = MlaExchangeParams;

constexpr int kVectorValues = 8, kLatentVectors = kKvLoraRank / kVectorValues, kLastVector = Params::kItemVectors - 1;
// A lane has the vectors lane, lane + 32 and, while there are any, lane + 64.
constexpr int kLaneVectors = 3;

OCTAVO_DEVICE int lane() { return threadIdx.x % kWarpSize; }
OCTAVO_DEVICE int vector_of(int part) { return part * kWarpSize + lane(); }

struct Item {
  // `at` is its first vector in the message.
  int at, row, head;
};

// Warps take the message's items, `ways` times each: visit(item, way).
template <typename Visit>
OCTAVO_DEVICE void for_each_item(const Params& p, int message, int ways, const Visit& visit) {
  const int first = message * p.message_items, count = min(p.message_items, p.items - first);
#pragma unroll 1
  for (int task = threadIdx.x / kWarpSize; task < count * ways; task += Params::kWarps) {
    const int index = task % count, item = first + index;
    visit(Item{index * Params::kItemVectors, item / p.max_heads, item % p.max_heads}, task / count);
  }
}

// Among all of the group's heads and rows.
OCTAVO_DEVICE size_t column_of(const Params& p, const Item& item, int shard) {
  return (size_t(item.row) * p.peers.count + shard) * p.max_heads + item.head;
}

template <typename Float>
OCTAVO_DEVICE Float* values_of(Float* absorbed, Float* rope, size_t column, int vector) {
  return vector < kLatentVectors ? absorbed + column * kKvLoraRank + vector * kVectorValues
                                 : rope + column * kQkRopeDim + (vector - kLatentVectors) * kVectorValues;
}

OCTAVO_DEVICE void widen(uint4 words, float (&values)[kVectorValues]) {
  const Half2 pairs[] = {words.x, words.y, words.z, words.w};
#pragma unroll
  for (int i = 0; i < kVectorValues; i += 2)
    values[i] = low_half(pairs[i / 2]), values[i + 1] = high_half(pairs[i / 2]);
}

OCTAVO_DEVICE void send_query(const Params& p, const Item& item, uint4* to) {
  float values[kLaneVectors][kVectorValues] = {}, largest = 0;
  const size_t column = size_t(item.row) * p.own_heads + item.head;
#pragma unroll
  for (int part = 0; part < kLaneVectors; part++) {
    if (item.head < p.own_heads && vector_of(part) < (p.has_rope ? kLastVector : kLatentVectors))
      load_floats(values[part], values_of(p.q_absorbed, p.q_rope, column, vector_of(part)));
#pragma unroll
    for (const float value : values[part]) largest = fmaxf(largest, fabsf(value));
  }
  const OperandScale narrowing(warp_max(largest));
#pragma unroll
  for (int part = 0; part < kLaneVectors; part++) {
    const auto pair = [&](int i) { return narrowing.narrow(values[part][i], values[part][i + 1]); };
    const int vector = vector_of(part);
    const uint32_t first = vector == kLastVector ? __float_as_uint(narrowing.scale) : pair(0);
    if (vector <= kLastVector) store_relaxed(to + vector, {first, pair(2), pair(4), pair(6)});
  }
}

OCTAVO_DEVICE void receive_query(const Params& p, size_t column, const uint4* from) {
  uint4 words[kLaneVectors];
#pragma unroll
  for (int part = 0; part < kLaneVectors; part++) words[part] = load_relaxed(from + min(vector_of(part), kLastVector));
  const float scale = __uint_as_float(__shfl_sync(kAllLanes, words[kLaneVectors - 1].x, kWarpSize - 1));
#pragma unroll
  for (int part = 0; part < kLaneVectors; part++) {
    if (vector_of(part) >= kLastVector) break;
    float v[kVectorValues];
    widen(words[part], v);
    auto* to = reinterpret_cast<float4*>(values_of(p.all_absorbed, p.all_rope, column, vector_of(part)));
    to[0] = {v[0] * scale, v[1] * scale, v[2] * scale, v[3] * scale};
    to[1] = {v[4] * scale, v[5] * scale, v[6] * scale, v[7] * scale};
  }
}

// A thread takes neighbouring entries of the selection, so their order stays.
OCTAVO_DEVICE void pick_own_keys(const Params& p, size_t index) {
  __shared__ int warp_counts[Params::kWarps];
  const Row row = p.rows[index];
  if (threadIdx.x == 0) p.own_rows[index] = {row.token, p.shard.keys_of(row.position + 1) - 1, row.sequence, 0};
  if (row.position < p.selected.max_keys()) {
    if (threadIdx.x == 0) p.counts[index] = -1;
    return;
  }
  const int keys = p.selected.keys_at(row.position);
  const int each = divide_up(keys, Params::kThreads), first = threadIdx.x * each, end = min(first + each, keys);
  const auto own_slot = [&](int key) {
    const int32_t* listed = p.selection + index * p.selected.width;
    return p.shard.own_slot(p.selected.slot(listed, p.table, row.sequence, row.position, key));
  };
  int count = 0;
#pragma unroll 6
  for (int i = first; i < end; i++) count += own_slot(i) >= 0;
  const int through = inclusive_scan(count), warp = threadIdx.x / kWarpSize;
  if (lane() == kWarpSize - 1) warp_counts[warp] = through;
  __syncthreads();
  int place = __reduce_add_sync(kAllLanes, lane() < warp ? warp_counts[lane()] : 0) + through - count;
#pragma unroll 6
  for (int i = first; i < end; i++) {
    const int slot = own_slot(i);
    if (slot >= 0) p.own_selection[index * p.selected.max_keys() + place++] = slot;
  }
  if (threadIdx.x == Params::kThreads - 1) p.counts[index] = place;
}

// A head's values, and its scales, lie together in an operand.
OCTAVO_DEVICE void send_result(const Params& p, const Item& item, int shard, uint4* to) {
  constexpr int kScaleVectors = kLastVector - kLatentVectors;
  const int width = p.peers.count * p.max_heads * kKvLoraRank, head = shard * p.max_heads + item.head;
  const uint8_t* row = p.results + size_t(item.row) * operand_row_size(width);
  const uint4* values = reinterpret_cast<const uint4*>(row) + head * kLatentVectors;
  const uint4* scales = reinterpret_cast<const uint4*>(row + operand_scales_offset(width)) + head * kScaleVectors;
  const uint4 log_sum{__float_as_uint(p.log_sums[column_of(p, item, shard)])};
  const uint4 words[] = {values[vector_of(0)], values[vector_of(1)], lane() < kScaleVectors ? scales[lane()] : log_sum};
#pragma unroll
  for (int part = 0; part < kLaneVectors; part++) {
    if (vector_of(part) <= kLastVector) store_relaxed(to + vector_of(part), words[part]);
  }
}

// A warp takes half of the head's values. A shard with no keys has a log-sum of minus infinity, and weighs nothing.
OCTAVO_DEVICE void merge_results(const Params& p, const SignalBuffers& signals, const Item& item, int half) {
  constexpr int kAtOnce = 4;
  const int column = vector_of(half) * kVectorValues;
  float sums[kVectorValues] = {}, maximum = -FLT_MAX, total = 0;
#pragma unroll 1
  for (int first = 0; first < p.peers.count; first += kAtOnce) {
    uint4 words[kAtOnce];
    float scales[kAtOnce], log_sums[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; i++) {
      const uint4* from = signals.from(min(first + i, p.peers.count - 1)) + item.at;
      const auto real_at = [&](int vector, int word) {
        return __uint_as_float(load_relaxed(reinterpret_cast<const uint32_t*>(from + vector) + word));
      };
      words[i] = load_relaxed(from + operand_value_index(column) / kVectorValues);
      scales[i] = real_at(kLatentVectors, column / kOperandBlock);
      log_sums[i] = real_at(kLastVector, 0);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; i++) {
      if (first + i >= p.peers.count) break;
      const float higher = fmaxf(maximum, log_sums[i]);
      const float decay = fast_exp2(maximum - higher), weight = fast_exp2(log_sums[i] - higher);
      maximum = higher;
      total = total * decay + weight;
      float values[kVectorValues];
      widen(words[i], values);
#pragma unroll
      for (int at = 0; at < kVectorValues; at++) sums[at] = sums[at] * decay + values[at] * (scales[i] * weight);
    }
  }
  const float inverse = total > 0 ? __fdividef(1, total) : 0;
#pragma unroll
  for (float& sum : sums) sum *= inverse;
  const int width = p.own_heads * kKvLoraRank;
  store_operand(p.output + size_t(item.row) * operand_row_size(width), width, item.head * kKvLoraRank + column, sums);
}

}  // namespace

// After a failed wait these pass on stale values, which nothing indexes with, and the step fails.
extern "C" __global__ void __launch_bounds__(Params::kThreads) mla_gather_queries(const __grid_constant__ Params p) {
  await_previous_launch();
  if (prefetched_instead(p.prefetch)) return;
  if (blockIdx.x >= p.blocks) return pick_own_keys(p, blockIdx.x - p.blocks);
  const auto send = [&](const SignalBuffers& signals, int message) {
    for_each_item(p, message, p.peers.count,
                  [&](Item item, int peer) { send_query(p, item, signals.to(peer) + item.at); });
  };
  const auto receive = [&](const SignalBuffers& signals, int message) {
    for_each_item(p, message, p.peers.count, [&](Item item, int peer) {
      receive_query(p, column_of(p, item, peer), signals.from(peer) + item.at);
    });
  };
  exchange_messages(p, send, receive);
}

extern "C" __global__ void __launch_bounds__(Params::kThreads) mla_merge_shards(const __grid_constant__ Params p) {
  await_previous_launch();
  if (prefetched_instead(p.prefetch)) return;
  const auto send = [&](const SignalBuffers& signals, int message) {
    for_each_item(p, message, p.peers.count,
                  [&](Item item, int peer) { send_result(p, item, peer, signals.to(peer) + item.at); });
  };
  const auto receive = [&](const SignalBuffers& signals, int message) {
    for_each_item(p, message, 2, [&](Item item, int half) {
      if (item.head < p.own_heads) merge_results(p, signals, item, half);
    });
  };
  exchange_messages(p, send, receive);
}

}  // namespace octavo::cuda
