// The parameters of the MLA and indexer kernels, and the sizes that the host plans their launches by.
#pragma once

#include "kernels/cuda/prefetch.h"
#include "kernels/fp8.h"
#include "kernels/pools.h"

namespace octavo::cuda {

constexpr int kKvLoraRank = 512, kQkRopeDim = 64, kKeyWidth = kKvLoraRank + kQkRopeDim, kIndexWidth = 128;

// A model without RoPE caches the latent alone.
constexpr int key_width(bool rope) { return rope ? kKeyWidth : kKvLoraRank; }

// The keys in one mma. A page holds whole tiles.
constexpr int kTileKeys = 16;
// The heads in one mma.
constexpr int kGroupColumns = 8;

struct BeginStepParams {
  static constexpr int kThreads = 256;

  const StepHeader* step;
  Row* rows;
  PageTable table;
  EarlierSamples earlier;
  int32_t* token_cache;
  const float* frequencies;
  float* cos_sin;
  int launched_rows, pairs;
  // Of a sharded cache. Without one they are 1 and `table`.
  int shards;
  PageTable own_table;
};

constexpr int kMapGatheredThreads = 128;

struct MlaStoreParams {
  static constexpr int kThreads = 128;

  const Row* rows;
  const float* cos_sin;  // null without RoPE
  float epsilon;

  const float *input, *weight;
  uint8_t* cache;
  bool fp8;

  const float *query_input, *query_weight;
  uint8_t* query_output;
  int query_width;

  const float *index_input, *index_weight, *index_bias;
  uint8_t* index_cache;  // null without an indexer
  float index_epsilon;
  bool index_is_neox, index_fp8;
  KeyShard shard;

  PoolInputs pool;  // of size 0 where each token has its own index key
  const float* ape;
  const Row* gathered_rows;  // or null
  uint8_t* gathered_cache;

  Prefetch prefetch;
};

// A block serves a *work item*: `item_heads` heads of `item_rows` rows, its *columns*, over all of their keys or, under
// split-KV, one *split* of them.
struct MlaParams {
  static constexpr int kWarps = 4, kThreads = 32 * kWarps, kMaxGroups = 3;
  // 16 bytes of padding put the eight rows of an ldmatrix in different banks.
  static constexpr int kKeyStride = 2 * kKeyWidth + 16;
  // Keys are not divided into splits shorter than the first. They are split for length alone only past the second.
  static constexpr int kMinSplitKeys = 32, kLongSplitKeys = 4096, kMaxSplits = 64;
  // mla_merge_splits gives a column this many blocks of kThreads.
  static constexpr int kMergeBlocks = 4;

  // An FP8 key's scales are those 16 bytes.
  static constexpr int key_stride(bool fp8) { return fp8 ? Fp8Layout{kKeyWidth}.row_bytes() : kKeyStride; }

  static constexpr int shared_bytes(bool fp8, int groups, int stages) {
    return stages * kTileKeys * key_stride(fp8) + 2 * groups * kThreads * 16;
  }

  const Row* rows;
  PageTable table;
  const float *cos_sin, *q_absorbed, *q_rope;
  const uint8_t* cache;
  const int32_t* selection;
  uint8_t* output;
  float scale;
  int row_count, heads;
  Selection selected;
  int top_k;  // the most keys that `selected` allows
  // For a shard of the keys: how many each row's selection lists, or -1 where it attends to all. The output is then
  // merged with the other shards', by these log-sums. Otherwise both are null.
  const int32_t* counts;
  float* log_sums;  // [row, head]

  // A *band* is the neighbouring dense rows of one sequence that follow a multiple of `band_rows`. A launch with that
  // many `item_rows` serves the bands, and one with 1 serves the other rows. 1 means that there are no bands.
  int band_rows, item_rows, item_heads;

  // The first `split_items` along x get `max_splits` blocks each, and use `min_splits` of them or more.
  int split_items, min_splits, max_splits;
  uint16_t* partial_outputs;  // [split item, split, column, latent]
  float* partial_log_sums;    // [split item, column, split]

  Prefetch prefetch;
};

// A slice of rows for the indexer: its row i is the step's row `first_row + i * row_stride`.
struct IndexerParams {
  static constexpr int kScoreWarps = 4, kScoreThreads = 32 * kScoreWarps, kMaxGroups = 8;
  static constexpr int kMinBlockKeys = 128;
  static constexpr unsigned kMinTopThreads = 256, kMaxTopThreads = 1024;
  // Scores are also kept as the maxima of chunks of this many.
  static constexpr int kChunkKeys = 8;

  // A row's scratch: `stride` scores, then their chunks' maxima, then the chunks that are chosen.
  static constexpr size_t row_words(size_t stride) { return stride + 2 * (stride / kChunkKeys); }

  // top_k_per_row holds this many candidates for each thread in shared memory: a score and a position each.
  static constexpr int kThreadCandidates = 4, kCandidateBytes = 8;

  // Whether it pays to choose among chunks first.
  constexpr bool by_chunks(int keys) const { return keys / (2 * kChunkKeys) > top_k; }
  constexpr Row row(size_t index) const { return pooled(rows[index], pool_shift); }
  constexpr uint32_t* scores_of(int slice_row) const { return scratch + slice_row * row_words(stride); }

  const Row* rows;
  PageTable table;
  // The keys that this rank scores, and where they lie in `cache`: by position, or in a sharded cache by their own
  // order.
  KeyShard shard;
  PageTable key_table;
  const float *cos_sin, *queries, *head_weights;  // the first is null without RoPE
  const uint8_t* cache;
  // With pools, every key, position and slot here is a pool's.
  int heads, top_k, pool_shift;
  bool is_neox;

  int first_row, row_stride, slice_rows;
  // Whether a block's warps share one row, or take one each.
  bool warps_share_row;
  uint32_t* scratch;
  int stride;          // a multiple of 256
  int32_t* selection;  // [the step's rows, top_k]
  // Where the ranks divide the keys: each one's best, as [slice_rows, scores or positions, shards, candidate_words].
  uint32_t* candidates;
  Prefetch prefetch;  // not indexer_scores'

  constexpr int candidate_words() const { return (top_k + 3) / 4 * 4; }
  constexpr uint32_t* candidates_of(int slice_row, int kind) const {
    return candidates + size_t(2 * slice_row + kind) * shard.count * candidate_words();
  }
};

}  // namespace octavo::cuda
