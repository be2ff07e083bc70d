// The parameters of the GQA kernels, and the sizes that the host plans their launches by.
#pragma once

#include "kernels/head_groups.h"
#include "kernels/paging.h"

namespace octavo::cuda {

struct GqaStoreParams {
  static constexpr int kWarps = 4, kThreads = 32 * kWarps;

  // The queries, the keys or the values.
  struct Part {
    const float* input;
    const float* bias;    // from this rank's first head on, or null
    const float* weight;  // of the norm, or null
  };

  const Row* rows;
  const float* cos_sin;
  Part queries, keys, values;
  float* output;
  uint16_t* cache;
  int width, rope_dim, heads, key_heads;
  float epsilon;
  bool is_neox;
};

// A block serves a *work item*: up to `item_heads` query heads of one key head, in up to `item_rows` rows of one
// sequence. These are its *columns*. It takes all of their keys or, under split-KV, one *split* of them.
struct GqaParams {
  static constexpr int kWarps = 4, kThreads = 32 * kWarps, kWarpColumns = 16, kMaxItemRows = 32;
  // A multiple of both kernels' stages.
  static constexpr int kMinSplitKeys = 128;

  // A key and its value. 16 bytes of padding put the eight rows of an ldmatrix in different banks.
  static constexpr int pair_stride(int width) { return 4 * width + 16; }
  static constexpr int stage_keys(bool bands) { return bands ? 32 : 64; }
  static constexpr int shared_bytes(int width, bool bands) { return 2 * stage_keys(bands) * pair_stride(width); }

  const Row* rows;
  PageTable table;
  const float* queries;
  const uint16_t* cache;
  uint8_t* output;
  HeadGroups heads;
  int key_heads;
  float scale;
  int row_count;

  // If so, the kernel for bands serves the rows that have a neighbour in their sequence, and the other the rest.
  bool has_bands;
  int item_rows, item_heads;
  int head_items;  // the work items of one key head in one row

  // The first `split_items` along x, which are the first `split_rows` rows, get `max_splits` blocks each.
  int split_items, split_rows, max_splits;
  float* partial_means;     // [split row, head, split, width]
  float* partial_log_sums;  // [split row, head, split]
  int32_t* row_splits;      // [split row]: how many splits there are to merge, if more than one
};

}  // namespace octavo::cuda
