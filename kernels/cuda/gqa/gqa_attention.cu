// GQA: output[column] = sum over t of softmax(scale * query[column] . key[t]) value[t].
//
// A slot of the paged cache holds a float16 key and then its value for each key head. A block serves columns that read
// one key head of one sequence; params.h names the terms. It copies their keys and values in two stages with cp.async,
// so that each is read once for all columns. Columns lie along an mma's m: scores = Q K^T stay in registers, become
// weights under an online softmax, and are the A operand of output = P V.
//
// The kernel for rows takes one row: its four warps have the same 16 columns and 16 keys each of a stage. The kernel
// for bands takes a prompt's neighbouring rows: its warps have 16 columns each and the same 32 keys. Where blocks would
// be few, split-KV also divides the keys, and gqa_merge_splits merges the results.
//
// The cache's bandwidth bounds the kernel for rows, and the tensor cores the one for bands.
#include "kernels/cuda/attention/rope.cuh"
#include "kernels/cuda/gqa/results.cuh"

namespace octavo::cuda {
namespace {

using Params = GqaParams;
constexpr int kWarps = Params::kWarps, kThreads = Params::kThreads, kWarpColumns = Params::kWarpColumns;
// An mma's k. A page holds whole tiles of this many keys.
constexpr int kTile = 16;

// Column c is row c / item_heads and head c % item_heads of these.
struct WorkItem {
  int first_row, rows, first_head, heads, key_head;
  int sequence, first_position;
  int split, splits, first_key, end_key;

  // False if the column is empty.
  OCTAVO_DEVICE bool locate(const Params& p, int column, size_t& row, int& head) const {
    const int row_offset = column / p.item_heads, head_offset = column - row_offset * p.item_heads;
    row = first_row + row_offset;
    head = first_head + head_offset;
    return row_offset < rows && head_offset < heads;
  }
};

template <int kWidth, bool kBands>
class StageCopier {
 public:
  static constexpr int kStageKeys = Params::stage_keys(kBands), kStride = Params::pair_stride(kWidth);

  OCTAVO_DEVICE StageCopier(const Params& p, const WorkItem& item) : p_(p), item_(item) { look_up(item.first_key); }

  // Stages go in order. Keys past the end become zeros, since the cache may hold NaN there.
  OCTAVO_DEVICE void start(uint32_t stage, int first) {
    constexpr int kPairThreads = 4 * kWidth / 16, kPassKeys = kThreads / kPairThreads;
    const int own_key = threadIdx.x / kPairThreads, own_byte = threadIdx.x % kPairThreads * 16;
    const uint8_t* base = reinterpret_cast<const uint8_t*>(p_.cache) + item_.key_head * 4 * kWidth + own_byte;
    const size_t slot_bytes = p_.key_heads * 4 * kWidth;
#pragma unroll
    for (int key = 0; key < kStageKeys; key += kPassKeys) {
      copy_async_or_zero(stage + (key + own_key) * kStride + own_byte,
                         base + (slots_[key / kTile] + key % kTile + own_key) * slot_bytes,
                         first + key + own_key < item_.end_key);
    }
    commit_copies();
    look_up(first + kStageKeys);
  }

 private:
  // A stage ahead, so that no copy waits for the page table.
  OCTAVO_DEVICE void look_up(int first) {
#pragma unroll
    for (int tile = 0; tile < kStageKeys / kTile; tile++) {
      const int key = first + tile * kTile;
      slots_[tile] = key < item_.end_key ? p_.table.slot(item_.sequence, key) : 0;
    }
  }

  const Params& p_;
  const WorkItem& item_;
  int slots_[kStageKeys / kTile];
};

// A warp's 16 columns. Arrays of two are for columns lane / 4 and lane / 4 + 8, of which a lane holds values. An octet
// is eight adjacent values or keys.
template <int kWidth>
struct Columns {
  static constexpr int kSteps = kWidth / kTile, kStride = Params::pair_stride(kWidth);
  // Weights are exp2(score - maximum + kExponentOffset), clear of float16's subnormals.
  static constexpr float kExponentOffset = 12;

  Half2 queries[kSteps][4];
  float score_scale[2];
  int last_key[2];
  float sums[2 * kSteps][4] = {};
  float maximum[2] = {-FLT_MAX, -FLT_MAX}, total[2] = {};

  // Each query gets a power of two of its own, so that float16 holds it.
  OCTAVO_DEVICE Columns(const Params& p, const WorkItem& item, int first_column, int lane) {
#pragma unroll
    for (int i = 0; i < 2; i++) {
      size_t row;
      int head;
      float2 values[2 * kSteps] = {};
      if (item.locate(p, first_column + lane / 4 + 8 * i, row, head)) {
        const float* query = p.queries + (row * p.heads.count + head) * kWidth + lane % 4 * 2;
#pragma unroll
        for (int octet = 0; octet < 2 * kSteps; octet++) values[octet] = load_pair(query + 8 * octet);
      }
      float largest = 0;
#pragma unroll
      for (const float2 pair : values) largest = fmaxf(largest, fmaxf(fabsf(pair.x), fabsf(pair.y)));
      const OperandScale narrowing(warp_max<4>(largest));
#pragma unroll
      for (int octet = 0; octet < 2 * kSteps; octet++) {
        queries[octet / 2][octet % 2 * 2 + i] = narrowing.narrow(values[octet].x, values[octet].y);
      }
      constexpr float kLog2E = 1.44269504f;
      score_scale[i] = narrowing.scale * (p.scale * kLog2E);
      last_key[i] = item.first_position + static_cast<int>(row) - item.first_row;
    }
  }

  // Attends to kTiles tiles of keys from `first` on, which lie at `pairs` in shared memory.
  template <int kTiles>
  OCTAVO_DEVICE void add_keys(uint32_t pairs, int first, int lane) {
    float scores[2 * kTiles][4] = {};
    const uint32_t keys = pairs + (lane % 8 + lane / 16 * 8) * kStride + lane / 8 % 2 * 16;
#pragma unroll
    for (int step = 0; step < kSteps; step++) {
#pragma unroll
      for (int tile = 0; tile < kTiles; tile++) {
        Half2 fragment[4];
        load_matrices(fragment, keys + tile * kTile * kStride + 2 * kTile * step);
        mma(scores[2 * tile], queries[step], fragment[0], fragment[1]);
        mma(scores[2 * tile + 1], queries[step], fragment[2], fragment[3]);
      }
    }
    weigh(scores, first + lane % 4 * 2);

    const uint32_t values = pairs + lane % 16 * kStride + 2 * kWidth + lane / 16 * 16;
#pragma unroll
    for (int tile = 0; tile < kTiles; tile++) {
      const float *low = scores[2 * tile], *high = scores[2 * tile + 1];
      const Half2 weights[] = {pack_halves(low[0], low[1]), pack_halves(low[2], low[3]), pack_halves(high[0], high[1]),
                               pack_halves(high[2], high[3])};
#pragma unroll
      for (int step = 0; step < kSteps; step++) {
        Half2 fragment[4];
        load_matrices_transposed(fragment, values + tile * kTile * kStride + 2 * kTile * step);
        mma(sums[2 * step], weights, fragment[0], fragment[1]);
        mma(sums[2 * step + 1], weights, fragment[2], fragment[3]);
      }
    }
  }

  // From scores to weights, in place. This lane's first score is of `own_key`.
  template <int kOctets>
  OCTAVO_DEVICE void weigh(float (&scores)[kOctets][4], int own_key) {
    float highest[] = {maximum[0], maximum[1]};
#pragma unroll
    for (int at = 0; at < 4 * kOctets; at++) {
      const int i = at / 2 % 2, key = own_key + at / 4 * 8 + at % 2;
      float& score = scores[at / 4][at % 4];
      score = key <= last_key[i] ? score * score_scale[i] : minus_infinity();
      highest[i] = fmaxf(highest[i], score);
    }
    if (__any_sync(kAllLanes, highest[0] > maximum[0] || highest[1] > maximum[1])) {
#pragma unroll
      for (int i = 0; i < 2; i++) {
        const float new_maximum = warp_max<4>(highest[i]), decay = fast_exp2(maximum[i] - new_maximum);
        maximum[i] = new_maximum;
        total[i] *= decay;
#pragma unroll
        for (auto& sum : sums) sum[2 * i] *= decay, sum[2 * i + 1] *= decay;
      }
    }
#pragma unroll
    for (int at = 0; at < 4 * kOctets; at++) {
      float& score = scores[at / 4][at % 4];
      score = fast_exp2(score - maximum[at / 2 % 2] + kExponentOffset);
      total[at / 2 % 2] += score;
    }
  }

  // A row of kStride bytes for each column: its float32 means, and then its log-sum.
  OCTAVO_DEVICE void store_means(uint8_t* rows, int lane) const {
#pragma unroll
    for (int i = 0; i < 2; i++) {
      const float sum = warp_sum<4>(total[i]), inverse = sum > 0 ? __fdividef(1, sum) : 0;
      float* means = reinterpret_cast<float*>(rows + (lane / 4 + 8 * i) * kStride);
#pragma unroll
      for (int octet = 0; octet < 2 * kSteps; octet++) {
        reinterpret_cast<float2*>(means)[4 * octet + lane % 4] = {sums[octet][2 * i] * inverse,
                                                                  sums[octet][2 * i + 1] * inverse};
      }
      if (lane % 4 == 0) means[kWidth] = maximum[i] + __log2f(sum);
    }
  }
};

// Merges the warps that share columns, and writes the output or this split's partial result.
template <int kWidth, int kSharingWarps>
OCTAVO_DEVICE void finish(const Params& p, const WorkItem& item, const uint8_t* rows) {
  constexpr int kRowFloats = Params::pair_stride(kWidth) / 4, kWarpFloats = kWarpColumns * kRowFloats;
  const int value = 4 * threadIdx.x % kWidth;
  for (int column = 4 * threadIdx.x / kWidth; column < item.rows * p.item_heads; column += 4 * kThreads / kWidth) {
    size_t row;
    int head;
    if (!item.locate(p, column, row, head)) continue;
    const float* means = reinterpret_cast<const float*>(rows) + column * kRowFloats;
    const Mean mean = merge_means(means + value, kWarpFloats, means + kWidth, kWarpFloats, kSharingWarps);
    if (item.splits == 1) {
      store_mean(p, row, head, value, mean.values);
    } else {
      const size_t index = partial_index(p, row, head) + item.split;
      *reinterpret_cast<float4*>(p.partial_means + index * kWidth + value) = mean.values;
      if (value == 0) p.partial_log_sums[index] = mean.log_sum;
    }
  }
}

// Padding sees no key, and so comes out as zeros.
template <int kWidth, bool kBands>
OCTAVO_DEVICE void attend_item(const Params& p, const WorkItem& item) {
  using Copier = StageCopier<kWidth, kBands>;
  constexpr int kStageKeys = Copier::kStageKeys, kStride = Copier::kStride;
  static_assert(kWarps * kWarpColumns <= 2 * kStageKeys, "the stages hold the means at the end");
  extern __shared__ __align__(128) uint8_t stages[];
  const auto stage_of = [](int iteration) { return shared_address(stages) + (iteration & 1) * kStageKeys * kStride; };
  const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  const int first_column = kBands ? warp * kWarpColumns : 0, own_keys = kBands ? 0 : warp * kTile;

  Copier copier(p, item);
  if (item.first_key < item.end_key) copier.start(stage_of(0), item.first_key);
  Columns<kWidth> columns(p, item, first_column, lane);
  for (int iteration = 0, first = item.first_key; first < item.end_key; iteration++, first += kStageKeys) {
    wait_for_copies<0>();
    __syncthreads();
    if (first + kStageKeys < item.end_key) copier.start(stage_of(iteration + 1), first + kStageKeys);
    if (first_column < item.rows * p.item_heads && first + own_keys < item.end_key) {
      constexpr int kTiles = kBands ? kStageKeys / kTile : 1;
      columns.template add_keys<kTiles>(stage_of(iteration) + own_keys * kStride, first + own_keys, lane);
    }
  }
  __syncthreads();
  columns.store_means(stages + warp * kWarpColumns * kStride, lane);
  __syncthreads();
  finish<kWidth, kBands ? 1 : kWarps>(p, item, stages);
  if (kBands) __syncthreads();
}

// Whether row `index` is `offset` positions after `row` in its sequence.
OCTAVO_DEVICE bool continues(const Params& p, const Row& row, int index, int offset) {
  if (index < 0 || index >= p.row_count || row.position < 0) return false;
  const Row other = p.rows[index];
  return other.sequence == row.sequence && other.position == row.position + offset && other.position >= 0;
}

template <int kWidth, bool kBands>
OCTAVO_DEVICE void gqa_attention(const Params& p) {
  const bool is_split = static_cast<int>(blockIdx.x) < p.split_items * p.max_splits;
  // A prompt's last rows take longest, so they go first.
  const int index = is_split ? blockIdx.x / p.max_splits : p.split_items + gridDim.x - 1 - blockIdx.x;
  WorkItem item;
  item.split = is_split ? blockIdx.x - index * p.max_splits : 0;
  item.key_head = blockIdx.y / p.head_items;
  item.first_head = p.heads.start_of(item.key_head) + blockIdx.y % p.head_items * p.item_heads;
  item.heads = min(p.item_heads, p.heads.start_of(item.key_head + 1) - item.first_head);
  if (item.heads <= 0) return;

  // A band's rows may belong to several sequences, which it takes in turn.
  const int end_row = min(p.row_count, (index + 1) * p.item_rows);
  for (item.first_row = index * p.item_rows; item.first_row < end_row; item.first_row += item.rows) {
    const Row row = p.rows[item.first_row];
    item.rows = 1;
    if (kBands) {
      const int lane = threadIdx.x % kWarpSize, other = item.first_row + lane;
      item.rows = max(1, __popc(__ballot_sync(kAllLanes, other < end_row && continues(p, row, other, lane))));
    }
    const bool in_band =
        p.has_bands && (continues(p, row, item.first_row - 1, -1) || continues(p, row, item.first_row + 1, 1));
    const int keys = row.position + item.rows;
    const int split_keys =
        max(1, divide_up(keys, (is_split ? p.max_splits : 1) * Params::kMinSplitKeys)) * Params::kMinSplitKeys;
    item.splits = in_band == kBands ? max(1, divide_up(keys, split_keys)) : 0;
    if (is_split && item.split == 0 && blockIdx.y == 0 && static_cast<int>(threadIdx.x) < item.rows) {
      p.row_splits[item.first_row + threadIdx.x] = item.splits;
    }
    item.sequence = row.sequence;
    item.first_position = row.position;
    item.first_key = item.split * split_keys;
    item.end_key = min(keys, item.first_key + split_keys);
    if (item.split < item.splits) attend_item<kWidth, kBands>(p, item);
    if (!kBands) break;
  }
}

}  // namespace

#define OCTAVO_GQA(form, bands, width)                                                                    \
  extern "C" __global__ void __launch_bounds__(kThreads) gqa_attention_##form##_##width(const Params p) { \
    await_previous_launch();                                                                              \
    gqa_attention<width, bands>(p);                                                                       \
  }
OCTAVO_GQA(rows, false, 64)
OCTAVO_GQA(rows, false, 128)
OCTAVO_GQA(bands, true, 64)
OCTAVO_GQA(bands, true, 128)

}  // namespace octavo::cuda
