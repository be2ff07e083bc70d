// Which rows, heads and keys a block of `mla_attention` serves, and how it writes its results. Terms are in params.h.
#pragma once

#include <cfloat>

#include "kernels/cuda/attention/params.h"
#include "kernels/cuda/attention/softmax.cuh"
#include "kernels/cuda/operand.cuh"

namespace octavo::cuda {

constexpr int kWarpLatent = kKvLoraRank / MlaParams::kWarps, kWarpRope = kQkRopeDim / MlaParams::kWarps;
// On the way out, each half of a warp takes a column, and a lane takes this many of its values.
constexpr int kLaneValues = 8, kColumnLanes = kWarpLatent / kLaneValues;

// The rows in the band that starts at `first`, if one does. A decoding row, alone in its sequence, starts none.
OCTAVO_DEVICE int band_length(const MlaParams& p, int first) {
  const int offset = static_cast<int>(threadIdx.x % kWarpSize) - 1, index = first + offset;
  const Row leader = p.rows[first];
  bool follows = false;
  if (index >= 0 && index < p.row_count && offset < p.band_rows) {
    const Row row = p.rows[index];
    follows = row.sequence == leader.sequence && row.position == leader.position + offset && row.position >= 0 &&
              row.position < p.top_k;
  }
  // Lane i tests row first + i - 1, so 0b101 asks whether the row before or the row after is a neighbour.
  const unsigned lanes = __ballot_sync(kAllLanes, follows);
  return lanes & 0b101 ? __ffs(~(lanes >> 1)) - 1 : 0;
}

struct WorkItem {
  int first_row, first_head;
  int columns;  // column c is row c / item_heads and head c % item_heads, which may be past the last head
  int sequence, position;
  const int32_t* slots;  // null for dense rows
  int first_row_keys;    // each later row sees one more; 0 for padding
  int split_item, split, splits;
  int first_key, end_key;

  // False if this block has nothing to do.
  OCTAVO_DEVICE bool find(const MlaParams& p) {
    const int split_blocks = p.split_items * p.max_splits;
    const bool is_split = static_cast<int>(blockIdx.x) < split_blocks;
    // A prompt's last rows take longest, so they go first.
    const int item = is_split ? blockIdx.x / p.max_splits : p.split_items + p.prefetch.first_block - 1 - blockIdx.x;
    return find(p, item, is_split ? blockIdx.x - item * p.max_splits : 0);
  }

  // The same for one split of the `item`th along x.
  OCTAVO_DEVICE bool find(const MlaParams& p, int item, int wanted_split) {
    split = wanted_split;
    first_row = item * p.item_rows;
    const Row row = p.rows[first_row];
    if (split > 0 && split * MlaParams::kMinSplitKeys >= row.position + p.item_rows) return false;

    int rows = 1;
    if (p.band_rows > 1) {
      const int offset = first_row % p.band_rows, length = band_length(p, first_row - offset);
      if ((offset < length) != (p.item_rows > 1)) return false;
      if (p.item_rows > 1) rows = length;
    }
    columns = rows * p.item_heads;
    first_head = blockIdx.y * p.item_heads;
    sequence = row.sequence, position = row.position;
    const int listed = p.counts ? p.counts[first_row] : row.position >= p.top_k ? p.selected.keys_at(row.position) : -1;
    slots = listed >= 0 ? p.selection + static_cast<size_t>(first_row) * p.selected.width : nullptr;
    first_row_keys = listed >= 0 ? listed : row.position + 1;
    split_item = item * gridDim.y + blockIdx.y;
    splits = 1, first_key = 0, end_key = first_row_keys + rows - 1;
    if (item < p.split_items && end_key > MlaParams::kMinSplitKeys) {
      const int wanted = min(max(p.min_splits, divide_up(end_key, MlaParams::kLongSplitKeys)), p.max_splits);
      const int split_keys = max(divide_up(end_key, wanted * kTileKeys) * kTileKeys, MlaParams::kMinSplitKeys);
      splits = divide_up(end_key, split_keys);
      first_key = split * split_keys;
      end_key = min(end_key, first_key + split_keys);
    }
    return split < splits;
  }

  // The row and head of a column. False if it has none.
  OCTAVO_DEVICE bool locate(const MlaParams& p, int column, size_t& row, int& head) const {
    const int offset = column / p.item_heads;
    row = first_row + offset;
    head = first_head + column - offset * p.item_heads;
    return column < columns && head < p.heads;
  }

  // A split's means of a column, and the column's log-sums.
  OCTAVO_DEVICE uint4* partial(const MlaParams& p, int its_split, int column, int first_value) const {
    const size_t index = (split_item * p.max_splits + its_split) * (p.item_rows * p.item_heads) + column;
    return reinterpret_cast<uint4*>(p.partial_outputs + index * kKvLoraRank + first_value);
  }
  OCTAVO_DEVICE float* log_sums(const MlaParams& p, int column) const {
    return p.partial_log_sums + (split_item * (p.item_rows * p.item_heads) + column) * p.max_splits;
  }

  // Over all of the column's keys.
  OCTAVO_DEVICE void store_log_sum(const MlaParams& p, int column, float log_sum) const {
    size_t row;
    int head;
    if (p.log_sums && locate(p, column, row, head)) p.log_sums[row * p.heads + head] = log_sum;
  }

  // The two lanes that hold an operand's block call together.
  OCTAVO_DEVICE void store(const MlaParams& p, int column, int first_value, const float (&values)[kLaneValues]) const {
    size_t row;
    int head;
    if (!locate(p, column, row, head)) return;
    const int width = p.heads * kKvLoraRank;
    store_operand(p.output + row * operand_row_size(width), width, head * kKvLoraRank + first_value, values);
  }
};

// Means are stored as float16 at half their value, so that rounding cannot take one past the largest value.
constexpr float kNarrowing = 0.5f;

OCTAVO_DEVICE void add_means(float (&sums)[kLaneValues], uint4 halves, float weight) {
  const Half2 pairs[] = {halves.x, halves.y, halves.z, halves.w};
#pragma unroll
  for (int i = 0; i < kLaneValues / 2; i++) {
    sums[2 * i] += weight * low_half(pairs[i]);
    sums[2 * i + 1] += weight * high_half(pairs[i]);
  }
}

// A warp's share of the results: its kWarpLatent values of each column. Warps finish independently.
class ItemOutput {
 public:
  OCTAVO_DEVICE ItemOutput(const MlaParams& p, const WorkItem& item)
      : p_(p),
        item_(item),
        warp_(threadIdx.x / kWarpSize),
        lane_(threadIdx.x % kColumnLanes),
        half_(threadIdx.x % kWarpSize / kColumnLanes) {}

  OCTAVO_DEVICE void store_zeros() const {
    for (int column = half_; column < item_.columns; column += 2) item_.store(p_, column, first_value(), {});
    item_.store_log_sum(p_, threadIdx.x, minus_infinity());
  }

  // All warps have the same.
  OCTAVO_DEVICE void store_log_sum(int column, float log_sum) const {
    if (warp_ > 0) return;
    if (item_.splits == 1) return item_.store_log_sum(p_, column, log_sum);
    if (column < item_.columns) item_.log_sums(p_, column)[item_.split] = log_sum;
  }

  // `means` is this warp's values of each column in shared memory, kKeyStride apart.
  OCTAVO_DEVICE void finish(const uint8_t* means) const {
    for (int column = half_; column < item_.columns; column += 2) {
      const uint4 halves = reinterpret_cast<const uint4*>(means + column * MlaParams::kKeyStride)[lane_];
      if (item_.splits > 1) {
        *item_.partial(p_, item_.split, column, first_value()) = halves;
      } else {
        float values[kLaneValues] = {};
        add_means(values, halves, 1 / kNarrowing);
        item_.store(p_, column, first_value(), values);
      }
    }
  }

 private:
  OCTAVO_DEVICE int first_value() const { return warp_ * kWarpLatent + lane_ * kLaneValues; }

  const MlaParams& p_;
  const WorkItem& item_;
  int warp_, lane_, half_;
};

}  // namespace octavo::cuda
