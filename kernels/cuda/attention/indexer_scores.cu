// The indexer's scan: score(row, t) = sum over heads j of weight[j] * relu(rope(query[j]) . key[t]).
//
// Keys are 128 float16 values in the paged cache. A warp keeps all of one row's queries in registers, as B operands
// with heads along n, and streams 16-key tiles straight from global memory into A operands, one tile ahead. Both take
// the width in the same shuffled order, so that a lane's loads are 16 bytes each. In decode a block's warps share a
// row, and memory bounds the speed. In prefill they take neighbouring rows through the same tiles, which L1 then
// serves, and the tensor cores bound it. FP8 keys are widened in registers, and a key's scale multiplies its score.
//
// Scores are stored as score_order gives them, with 0 up to the end of the last tile. A key's score does not depend on
// the warp or lane that made it, so equal keys tie and all ranks agree.
#include <type_traits>

#include "kernels/cuda/attention/fp8.cuh"
#include "kernels/cuda/attention/params.h"
#include "kernels/cuda/attention/rope.cuh"
#include "kernels/cuda/operand.cuh"
#include "kernels/score_order.h"

namespace octavo::cuda {
namespace {

constexpr int kWarps = IndexerParams::kScoreWarps;
// Of each span of the width, a lane holds eight adjacent values.
constexpr int kLaneValues = 8, kSpan = 4 * kLaneValues, kSpans = kIndexWidth / kSpan;
static_assert(kQkRopeDim == 2 * kSpan && IndexerParams::kChunkKeys == 8);

// Eight heads. `weights` are those of the two of which a lane holds results, and undo the queries' scaling.
struct Group {
  uint4 queries[kSpans];
  float2 weights;
};

// Where a lane's values of a span start. Sixteen bytes of codes are two spans' worth, so those are adjacent.
template <bool kFp8>
OCTAVO_DEVICE int column_of(int span, int lane) {
  return kFp8 ? span / 2 * 2 * kSpan + (lane % 4 * 2 + span % 2) * kLaneValues : span * kSpan + lane % 4 * kLaneValues;
}

template <bool kFp8>
OCTAVO_DEVICE Group load_group(const IndexerParams& p, size_t row, int head, int lane) {
  float values[kSpans][kLaneValues] = {}, weight = 0;
  if (head < p.heads) {
    weight = p.head_weights[row * p.heads + head];
#pragma unroll
    for (int span = 0; span < kSpans; span++) {
      load_floats(values[span], p.queries + (row * p.heads + head) * kIndexWidth + column_of<kFp8>(span, lane));
    }
  }
  const float* cos_sin = p.cos_sin + row * kQkRopeDim;
  if (p.is_neox && kFp8) {
#pragma unroll
    for (int i = 0; i < 2 * kLaneValues; i++) {
      float& value = values[i / kLaneValues][i % kLaneValues];
      const float2 by = load_pair(cos_sin + 2 * (column_of<kFp8>(0, lane) % kSpan + i));
      value = value * by.x + __shfl_xor_sync(kAllLanes, value, 2) * (lane % 4 < 2 ? -by.y : by.y);
    }
  } else if (p.is_neox) {
#pragma unroll
    for (int i = 0; i < kLaneValues; i++) {
      apply_rope(values[0][i], values[1][i], load_pair(cos_sin + 2 * (column_of<kFp8>(0, lane) + i)));
    }
  } else if (p.cos_sin) {
#pragma unroll
    for (int i = 0; i < 2 * kLaneValues; i += 2) {
      const int span = i / kLaneValues, at = i % kLaneValues;
      apply_rope(values[span][at], values[span][at + 1], load_pair(cos_sin + column_of<kFp8>(span, lane) + at));
    }
  }

  float largest = 0;
#pragma unroll
  for (int i = 0; i < kSpans * kLaneValues; i++)
    largest = fmaxf(largest, fabsf(values[i / kLaneValues][i % kLaneValues]));
  const OperandScale narrowing(warp_max<4>(largest));
  Group group;
#pragma unroll
  for (int span = 0; span < kSpans; span++) {
    const auto pair = [&](int i) { return narrowing.narrow(values[span][i], values[span][i + 1]); };
    group.queries[span] = {pair(0), pair(2), pair(4), pair(6)};
  }
  weight *= narrowing.scale;
  group.weights = {__shfl_sync(kAllLanes, weight, lane % 4 * 8), __shfl_sync(kAllLanes, weight, lane % 4 * 8 + 4)};
  return group;
}

// Warps that share a row each prepare some of its groups, and exchange them.
template <bool kFp8, int kGroups>
OCTAVO_DEVICE void load_groups(const IndexerParams& p, size_t row, int warp, int lane, Group (&groups)[kGroups]) {
  __shared__ uint4 queries[kGroups][kSpans][kWarpSize];
  __shared__ float2 weights[kGroups][kWarpSize];
  if (!p.warps_share_row) {
#pragma unroll
    for (int g = 0; g < kGroups; g++) groups[g] = load_group<kFp8>(p, row, g * kGroupColumns + lane / 4, lane);
    return;
  }
#pragma unroll 1
  for (int g = warp; g < kGroups; g += kWarps) {
    const Group group = load_group<kFp8>(p, row, g * kGroupColumns + lane / 4, lane);
#pragma unroll
    for (int span = 0; span < kSpans; span++) queries[g][span][lane] = group.queries[span];
    weights[g][lane] = group.weights;
  }
  __syncthreads();
#pragma unroll
  for (int g = 0; g < kGroups; g++) {
#pragma unroll
    for (int span = 0; span < kSpans; span++) groups[g].queries[span] = queries[g][span][lane];
    groups[g].weights = weights[g][lane];
  }
}

// A lane's values of keys lane / 4 and lane / 4 + 8.
struct Tile {
  uint4 keys[2][kSpans];

  OCTAVO_DEVICE void load(const uint8_t* cache, size_t first_slot, int lane) {
    const uint16_t* first =
        reinterpret_cast<const uint16_t*>(cache) + (first_slot + lane / 4) * kIndexWidth + lane % 4 * kLaneValues;
#pragma unroll
    for (int i = 0; i < 2 * kSpans; i++) {
      const int half = i / kSpans, span = i % kSpans;
      keys[half][span] = *in_global(reinterpret_cast<const uint4*>(first + half * 8 * kIndexWidth + span * kSpan));
    }
  }

  // The score of key lane / 4 + lane % 2 * 8.
  template <int kGroups>
  OCTAVO_DEVICE float score(const Group (&groups)[kGroups], int lane) const {
    float sums[2] = {};
#pragma unroll
    for (const Group& group : groups) {
      float products[4] = {};
#pragma unroll
      for (int span = 0; span < kSpans; span++) {
        const uint4 low = keys[0][span], high = keys[1][span], query = group.queries[span];
        mma(products, low.x, high.x, low.y, high.y, query.x, query.y);
        mma(products, low.z, high.z, low.w, high.w, query.z, query.w);
      }
#pragma unroll
      for (int i = 0; i < 4; i++) {
        sums[i / 2] = fmaf(i % 2 ? group.weights.y : group.weights.x, fmaxf(products[i], 0), sums[i / 2]);
      }
    }
    const bool odd = lane % 2;
    const float half = (odd ? sums[1] : sums[0]) + __shfl_xor_sync(kAllLanes, odd ? sums[0] : sums[1], 1);
    return half + __shfl_xor_sync(kAllLanes, half, 2);
  }
};

struct Fp8Tile {
  uint4 codes[2][kSpans / 2];
  float scale;  // of the key that this lane scores

  OCTAVO_DEVICE void load(const uint8_t* cache, size_t first_slot, int lane) {
    constexpr Fp8Layout kLayout{kIndexWidth};
    const uint8_t* tile = cache + kLayout.tile_at(first_slot);
#pragma unroll
    for (int i = 0; i < kSpans; i++) {
      const uint8_t* key = tile + kLayout.codes_at(lane / 4 + i / 2 * 8);
      codes[i / 2][i % 2] = *in_global(reinterpret_cast<const uint4*>(key + column_of<true>(i % 2 * 2, lane)));
    }
    scale = *in_global(reinterpret_cast<const float*>(tile + kLayout.scales_at(lane / 4 + lane % 2 * 8)));
  }

  template <int kGroups>
  OCTAVO_DEVICE float score(const Group (&groups)[kGroups], int lane) const {
    Tile tile;
#pragma unroll
    for (int i = 0; i < 2 * kSpans; i++) {
      const uint4 words = codes[i / kSpans][i % kSpans / 2];
      const uint32_t low = i % 2 ? words.z : words.x, high = i % 2 ? words.w : words.y;
      tile.keys[i / kSpans][i % kSpans] = {widen_codes<0, 1>(low), widen_codes<2, 3>(low), widen_codes<0, 1>(high),
                                           widen_codes<2, 3>(high)};
    }
    // relu makes zero of a key that holds NaN, in any format.
    return tile.score(groups, lane) * fmaxf(scale * kFp8Gain, 0);
  }
};

template <bool kFp8, int kGroups>
OCTAVO_DEVICE void indexer_scores(const IndexerParams& p) {
  const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  const int slice_row = p.warps_share_row ? blockIdx.x : blockIdx.x * kWarps + warp;
  if (slice_row >= p.slice_rows) return;
  const int row_index = p.first_row + slice_row * p.row_stride;
  const Row row = p.row(row_index);
  const int count = p.shard.keys_of(row.position + 1);
  const int blocks = min(gridDim.y, divide_up(count, IndexerParams::kMinBlockKeys));
  if (row.position < p.top_k || static_cast<int>(blockIdx.y) >= blocks) return;

  // The row's warps take its tiles round-robin.
  const int stride = (p.warps_share_row ? blocks * kWarps : blocks) * kTileKeys;
  int first = (p.warps_share_row ? blockIdx.y * kWarps + warp : blockIdx.y) * kTileKeys;
  const int skipped = p.shard.page_shift ? 0 : p.shard.position_of(0, row.position + 1);
  const auto slot_of = [&](int key) { return key < count ? p.key_table.slot(row.sequence, skipped + key) : 0; };
  std::conditional_t<kFp8, Fp8Tile, Tile> next;
  if (first < count) next.load(p.cache, slot_of(first), lane);
  int next_slot = slot_of(first + stride);
  Group groups[kGroups];
  load_groups<kFp8>(p, row_index, warp, lane, groups);

  uint32_t* scores = p.scores_of(slice_row);
  const bool by_chunks = p.by_chunks(count);
  for (; first < count; first += stride) {
    const auto tile = next;
    if (first + stride < count) next.load(p.cache, next_slot, lane);
    next_slot = slot_of(first + 2 * stride);

    const int key = first + lane / 4 + lane % 2 * 8;
    const float score = tile.score(groups, lane);
    uint32_t order = key < count ? score_order(__float_as_uint(score)) : 0;
    if (lane % 4 < 2) scores[key] = order;
    if (by_chunks) {
#pragma unroll
      for (int distance = 4; distance < kWarpSize; distance *= 2) {
        order = max(order, __shfl_xor_sync(kAllLanes, order, distance));
      }
      if (lane < 2) scores[p.stride + key / IndexerParams::kChunkKeys] = order;
    }
  }
}

}  // namespace

#define OCTAVO_INDEXER_SCORES(name, fp8, groups)                                                                      \
  extern "C" __global__ void __launch_bounds__(IndexerParams::kScoreThreads) name##_##groups(const IndexerParams p) { \
    await_previous_launch();                                                                                          \
    indexer_scores<fp8, groups>(p);                                                                                   \
  }
OCTAVO_INDEXER_SCORES(indexer_scores, false, 1)
OCTAVO_INDEXER_SCORES(indexer_scores, false, 4)
OCTAVO_INDEXER_SCORES(indexer_scores, false, 8)
OCTAVO_INDEXER_SCORES(indexer_scores_fp8, true, 4)
OCTAVO_INDEXER_SCORES(indexer_scores_fp8, true, 8)

}  // namespace octavo::cuda
