// The parameters of mla_exchange.cu. An *item* is one head of one row, numbered row * max_heads + head.
#pragma once

#include "kernels/cuda/attention/params.h"
#include "kernels/cuda/collectives/params.h"

namespace octavo::cuda {

struct MlaExchangeParams : MessageParams {
  static constexpr int kWarps = 12, kThreads = 32 * kWarps, kMaxMessageItems = 4;
  // Of 16 bytes: a query and its scale, or a result, its scales and its log-sum.
  static constexpr int kItemVectors = kKeyWidth / 8 + 1;

  int items, message_items, max_heads, own_heads;
  bool has_rope;  // if not, that part of a query travels as zeros

  const float *q_absorbed, *q_rope;  // [row, own head]
  float *all_absorbed, *all_rope;    // [row, shard, head]

  const Row* rows;
  const int32_t* selection;
  Selection selected;
  PageTable table;
  KeyShard shard;
  // What MlaParams takes for the rank's own keys.
  Row* own_rows;
  int32_t *own_selection, *counts;

  const uint8_t* results;  // an operand: [row, shard, head]
  const float* log_sums;
  uint8_t* output;  // an operand: [row, own head]
};

}  // namespace octavo::cuda
