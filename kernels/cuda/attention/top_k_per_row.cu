// selection[row] = the slots of the top-k of a row's scores, in order of position, with ties to the lower position.
//
// A block takes a row. Radix select finds the threshold, a byte a pass, and stops once a bin is wanted whole; then each
// warp counts and lists what reaches the threshold in its own segment of the row. Only integers are counted, so the
// result is exact and deterministic.
//
// A long row is first cut down to candidates. The maxima of its chunks of eight scores are folded into four for each
// thread, and the top-kth of those is a bound that at least top-k scores reach. Only chunks that reach it are read, and
// their scores that do go to shared memory: about 2,900 for a top-k of 2,048, whatever the length. If too many tie for
// that, the selection runs over those chunks.
//
// Where the ranks divide a row's keys, each lists its own top-k, and after an all-gather top_k_of_shards selects among
// those. That is exact, since a key in the row's top-k is in its rank's. Latency and one multiprocessor's issue rate
// bound the speed.
#include "kernels/cuda/attention/params.h"
#include "kernels/cuda/prefetch.cuh"

namespace octavo::cuda {
namespace {

constexpr int kDigitBits = 8, kBins = 1 << kDigitBits, kQuad = 4;
constexpr int kChunkQuads = IndexerParams::kChunkKeys / kQuad;
static_assert(kBins == IndexerParams::kMinTopThreads, "a thread adds up each bin");

// The values to select from, four at a time. Zeros pad the end, and lose every tie by their position.
struct Values {
  const uint32_t* values;
  const int32_t* chunks;  // if not null, only these chunks of the values
  int quads;

  OCTAVO_DEVICE unsigned first_of(unsigned quad) const {
    return chunks ? chunks[quad / kChunkQuads] * IndexerParams::kChunkKeys + quad % kChunkQuads * kQuad : quad * kQuad;
  }

  OCTAVO_DEVICE void load(unsigned quad, uint32_t (&orders)[kQuad]) const {
    const uint4 loaded = *reinterpret_cast<const uint4*>(values + first_of(quad));
    orders[0] = loaded.x, orders[1] = loaded.y, orders[2] = loaded.z, orders[3] = loaded.w;
  }
};

// Everything above `order` is kept, and the first `ties` that equal it.
struct Threshold {
  uint32_t order;
  int ties;
};

constexpr int kWholeBin = INT32_MAX;

// The bin that holds the threshold, and how many of its values are wanted: some, or kWholeBin.
struct ThresholdBin {
  int bin, wanted;
};

struct Shared {
  // Scores crowd into a few bins, so each lane counts in a bank of its own. Zero between passes.
  alignas(16) int histogram[kBins][kWarpSize];
  ThresholdBin threshold_bin;
  // Counts by warp.
  int above[kWarpSize], equal[kWarpSize];
};

// The sum of the counts of the warps before this one.
OCTAVO_DEVICE int sum_before(const int* counts) {
  const unsigned lane = threadIdx.x % kWarpSize;
  return __reduce_add_sync(kAllLanes, lane < threadIdx.x / kWarpSize ? counts[lane] : 0);
}

// Gives a bin's count, and zeroes it. Lanes start at different banks.
OCTAVO_DEVICE int drain(int* bin) {
  constexpr unsigned kQuads = kWarpSize / kQuad;
  int count = 0;
#pragma unroll
  for (unsigned i = 0; i < kQuads; i++) {
    int4& quad = reinterpret_cast<int4*>(bin)[(threadIdx.x ^ i) % kQuads];
    const int4 counts = quad;
    count += counts.x + counts.y + counts.z + counts.w;
    quad = {};
  }
  return count;
}

// Finds the `wanted`th value from the top in a full histogram.
OCTAVO_DEVICE ThresholdBin find_threshold_bin(Shared& shared, int wanted) {
  const int bin = kBins - 1 - static_cast<int>(threadIdx.x), lane = threadIdx.x % kWarpSize;
  int count = 0, through = 0;
  if (bin >= 0) {
    count = drain(shared.histogram[bin]);
    through = inclusive_scan(count);
    if (lane == kWarpSize - 1) shared.above[threadIdx.x / kWarpSize] = through;
  }
  __syncthreads();
  if (bin >= 0) {
    const int left = wanted - sum_before(shared.above) - (through - count);
    if (left > 0 && left <= count) shared.threshold_bin = {bin, left == count ? kWholeBin : left};
  }
  __syncthreads();
  return shared.threshold_bin;
}

OCTAVO_DEVICE Threshold find_threshold(const Values& values, int wanted, Shared& shared) {
  const int lane = threadIdx.x % kWarpSize;
  uint32_t prefix = 0, known = 0;
#pragma unroll 1
  for (int shift = 32 - kDigitBits; shift >= 0; shift -= kDigitBits) {
#pragma unroll 4
    for (int quad = threadIdx.x; quad < values.quads; quad += blockDim.x) {
      uint32_t orders[kQuad];
      values.load(quad, orders);
#pragma unroll
      for (const uint32_t order : orders) {
        if ((order & known) == prefix) atomicAdd(&shared.histogram[(order >> shift) % kBins][lane], 1);
      }
    }
    __syncthreads();
    const ThresholdBin threshold_bin = find_threshold_bin(shared, wanted);
    wanted = threshold_bin.wanted;
    prefix |= static_cast<uint32_t>(threshold_bin.bin) << shift;
    known |= (kBins - 1u) << shift;
    if (wanted == kWholeBin) break;
  }
  return {prefix, wanted};
}

// chosen[i] = the index of the ith of the values that the threshold keeps.
OCTAVO_DEVICE void list_kept(const Values& values, Threshold threshold, Shared& shared, int32_t* chosen) {
  const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  const int segment = divide_up(values.quads, blockDim.x) * kWarpSize;
  const int first = warp * segment, end = min(first + segment, values.quads);
  uint32_t orders[kQuad];

  int above = 0, equal = 0;
#pragma unroll 4
  for (int quad = first + lane; quad < end; quad += kWarpSize) {
    values.load(quad, orders);
#pragma unroll
    for (const uint32_t order : orders) above += order > threshold.order, equal += order == threshold.order;
  }
  above = __reduce_add_sync(kAllLanes, above), equal = __reduce_add_sync(kAllLanes, equal);
  if (lane == 0) shared.above[warp] = above, shared.equal[warp] = equal;
  __syncthreads();
  above = sum_before(shared.above), equal = sum_before(shared.equal);

  for (int base = first; base < end; base += kWarpSize) {
    // One scan carries both counts, a half-word each.
    constexpr int kEqual = 1 << 16;
    const int quad = base + lane;
    int counts = 0;
    if (quad < end) {
      values.load(quad, orders);
#pragma unroll
      for (const uint32_t order : orders) counts += order > threshold.order ? 1 : order == threshold.order ? kEqual : 0;
    }
    const unsigned through = inclusive_scan(counts), before = through - counts;
    if (counts != 0) {
      int ties = equal + before / kEqual, place = above + before % kEqual + min(ties, threshold.ties);
      const int index = values.first_of(quad);
#pragma unroll
      for (int i = 0; i < kQuad; i++) {
        if (orders[i] > threshold.order || (orders[i] == threshold.order && ties++ < threshold.ties))
          chosen[place++] = index + i;
      }
    }
    const unsigned total = __shfl_sync(kAllLanes, through, kWarpSize - 1);
    above += total % kEqual, equal += total / kEqual;
  }
  __syncthreads();
}

// Where this thread's `count` items go, after the earlier threads' and `total` others. `total` grows by all of them.
OCTAVO_DEVICE int place_in_block(int count, int& total, Shared& shared) {
  const unsigned lane = threadIdx.x % kWarpSize;
  const int through = inclusive_scan(count);
  if (lane == kWarpSize - 1) shared.above[threadIdx.x / kWarpSize] = through;
  __syncthreads();
  const int place = total + sum_before(shared.above) + through - count;
  total += __reduce_add_sync(kAllLanes, lane < blockDim.x / kWarpSize ? shared.above[lane] : 0);
  __syncthreads();
  return place;
}

// A value that at least `wanted` of the maxima reach. Neighbours fall in different folds, since they score alike.
OCTAVO_DEVICE uint32_t find_bound(const uint4* maxima, int quads, int wanted, Shared& shared, uint32_t* folds) {
  if (wanted > kQuad * static_cast<int>(blockDim.x)) return 0;
  uint4 most = {};
#pragma unroll 8
  for (int quad = threadIdx.x; quad < quads; quad += blockDim.x) {
    const uint4 four = maxima[quad];
    most = {max(most.x, four.x), max(most.y, four.y), max(most.z, four.z), max(most.w, four.w)};
  }
  // Each thread reads back only its own.
  reinterpret_cast<uint4*>(folds)[threadIdx.x] = most;
  return find_threshold({folds, nullptr, static_cast<int>(blockDim.x)}, wanted, shared).order;
}

// Lists the chunks that reach the bound, in order, and gives their number. A warp tests 32 neighbours at a time, and
// one lane keeps the outcome to list them.
OCTAVO_DEVICE int list_chunks(const uint32_t* maxima, int count, uint32_t bound, Shared& shared, int32_t* chunks) {
  constexpr int kAtOnce = 8;
  const int lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize, warps = blockDim.x / kWarpSize;
  const int sets = min(divide_up(count, blockDim.x * kAtOnce) * kAtOnce, kWarpSize);
  int total = 0;
#pragma unroll 1
  for (int first = warp * sets * kWarpSize; first - warp * sets * kWarpSize < count;
       first += warps * sets * kWarpSize) {
    unsigned reached = 0;
#pragma unroll 1
    for (int set = 0; set < sets && first + set * kWarpSize < count; set += kAtOnce) {
      uint32_t loaded[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; i++) loaded[i] = maxima[min(first + (set + i) * kWarpSize + lane, count - 1)];
#pragma unroll
      for (int i = 0; i < kAtOnce; i++) {
        const unsigned lanes = __ballot_sync(kAllLanes, loaded[i] >= bound);
        if (lane == set + i) reached = lanes;
      }
    }
    const int own = first + lane * kWarpSize;
    if (count - own < kWarpSize) reached &= (1u << max(count - own, 0)) - 1;
    for (int place = place_in_block(__popc(reached), total, shared); reached; reached &= reached - 1) {
      chunks[place++] = own + __ffs(reached) - 1;
    }
  }
  __syncthreads();
  return total;
}

struct Candidates {
  uint32_t* orders;
  int32_t* positions;
};

// Lists the chunks' scores that reach the bound, in order, and gives their number. If that is more than there is room
// for, it lists none.
OCTAVO_DEVICE int list_candidates(const uint32_t* scores, const int32_t* chunks, int count, uint32_t bound,
                                  Shared& shared, const Candidates& candidates) {
  constexpr int kOwn = IndexerParams::kThreadCandidates, kKeys = IndexerParams::kChunkKeys;
  static_assert(kOwn == 4 && kOwn * kKeys == 32);
  const int room = kOwn * blockDim.x;
  if (count > room) return count;
  // A thread takes neighbouring chunks, and a bit of `reached` stands for each of their scores.
  const int each = divide_up(count, blockDim.x), first = threadIdx.x * each;
  int starts[kOwn];
  unsigned reached = 0;
#pragma unroll
  for (int i = 0; i < kOwn; i++) starts[i] = chunks[min(first + i, count - 1)] * kKeys;
#pragma unroll
  for (int i = 0; i < kOwn; i++) {
    const uint4* quads = reinterpret_cast<const uint4*>(scores + starts[i]);
    const uint4 low = quads[0], high = quads[1];
    const uint32_t orders[kKeys] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
    for (int key = 0; key < kKeys; key++) {
      if (orders[key] >= bound) reached |= 1u << (i * kKeys + key);
    }
  }
  const int own = min(each, max(count - first, 0));
  if (own < kOwn) reached &= (1u << own * kKeys) - 1;

  int total = 0, place = place_in_block(__popc(reached), total, shared);
  if (total > room) return total;
  for (; reached; reached &= reached - 1) {
    const int bit = __ffs(reached) - 1, chunk = bit / kKeys;
    const int start = chunk == 0 ? starts[0] : chunk == 1 ? starts[1] : chunk == 2 ? starts[2] : starts[3];
    candidates.positions[place++] = start + bit % kKeys;
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kOwn; i++) {
    const int at = i * blockDim.x + threadIdx.x;
    candidates.orders[at] = at < total ? scores[candidates.positions[at]] : 0;
  }
  __syncthreads();
  return total;
}

OCTAVO_DEVICE void clear(Shared& shared) {
  for (int i = threadIdx.x; i < kBins * kWarpSize / kQuad; i += blockDim.x)
    reinterpret_cast<int4*>(shared.histogram)[i] = {};
}

// Lists the best top-k of the row's `keys` scores. Gives a table to look the list's entries up in, or null if they are
// the keys' own indices.
OCTAVO_DEVICE const int32_t* list_top_k(const IndexerParams& p, int keys, Shared& shared, int32_t* chosen) {
  extern __shared__ __align__(16) uint32_t candidate_words[];
  uint32_t* scores = p.scores_of(blockIdx.x);
  const int count = divide_up(keys, kTileKeys) * kTileKeys;
  Values values{scores, nullptr, count / kQuad};
  const int32_t* indices = nullptr;
  if (p.by_chunks(keys)) {
    uint32_t* maxima = scores + p.stride;
    int32_t* chunks = reinterpret_cast<int32_t*>(maxima + p.stride / IndexerParams::kChunkKeys);
    const int chunk_count = count / IndexerParams::kChunkKeys, room = IndexerParams::kThreadCandidates * blockDim.x;
    const Candidates candidates{candidate_words, reinterpret_cast<int32_t*>(candidate_words + room)};
    __syncthreads();
    // Leaving the last few maxima out can only lower the bound.
    const uint32_t bound =
        find_bound(reinterpret_cast<const uint4*>(maxima), chunk_count / kQuad, p.top_k, shared, candidates.orders);
    const int listed = list_chunks(maxima, chunk_count, bound, shared, chunks);
    const int found = list_candidates(scores, chunks, listed, bound, shared, candidates);
    values = {scores, chunks, listed * kChunkQuads};
    if (found <= room) values = {candidates.orders, nullptr, divide_up(found, kQuad)}, indices = candidates.positions;
  }
  __syncthreads();
  list_kept(values, find_threshold(values, p.top_k, shared), shared, chosen);
  return indices;
}

// A shard with fewer keys than top-k pads its list with this position, and a score of zero.
constexpr uint32_t kNoPosition = INT32_MAX;

}  // namespace

extern "C" __global__ void __launch_bounds__(IndexerParams::kMaxTopThreads, 1) top_k_per_row(const IndexerParams p) {
  await_previous_launch();
  __shared__ Shared shared;
  if (prefetched_instead(p.prefetch)) return;
  const size_t index = p.first_row + blockIdx.x * p.row_stride;
  const Row row = p.row(index);
  clear(shared);
  if (row.position < p.top_k) return;
  int32_t* selection = p.selection + index * p.top_k;
  const int keys = p.shard.keys_of(row.position + 1);
  const int32_t* indices = keys > p.top_k ? list_top_k(p, keys, shared, selection) : nullptr;
  const auto key_at = [&](int i) { return keys <= p.top_k ? i : indices ? indices[selection[i]] : selection[i]; };
  if (p.shard.count == 1) {
#pragma unroll 2
    for (int i = threadIdx.x; i < p.top_k; i += blockDim.x) selection[i] = p.table.slot(row.sequence, key_at(i));
    return;
  }
  const int own = p.shard.index * p.candidate_words();
  for (int i = threadIdx.x; i < p.candidate_words(); i += blockDim.x) {
    const int key = i < min(keys, p.top_k) ? key_at(i) : -1;
    p.candidates_of(blockIdx.x, 0)[own + i] = key < 0 ? 0 : p.scores_of(blockIdx.x)[key];
    p.candidates_of(blockIdx.x, 1)[own + i] = key < 0 ? kNoPosition : p.shard.position_of(key, row.position + 1);
  }
}

// The selection comes out by shard, and within each in order of position.
extern "C" __global__ void __launch_bounds__(IndexerParams::kMaxTopThreads, 1) top_k_of_shards(const IndexerParams p) {
  await_previous_launch();
  __shared__ Shared shared;
  if (prefetched_instead(p.prefetch)) return;
  const size_t index = p.first_row + blockIdx.x * p.row_stride;
  const Row row = p.row(index);
  clear(shared);
  if (row.position < p.top_k) return;
  int32_t* selection = p.selection + index * p.top_k;
  uint32_t* orders = p.candidates_of(blockIdx.x, 0);
  const uint32_t* positions = p.candidates_of(blockIdx.x, 1);
  const Values values{orders, nullptr, p.shard.count * p.candidate_words() / kQuad};
  __syncthreads();
  Threshold threshold = find_threshold(values, p.top_k, shared);
  if (threshold.ties != kWholeBin) {
    // Only some of the ties are wanted, so those are ranked again, by position.
    for (int i = threadIdx.x; i < values.quads * kQuad; i += blockDim.x) {
      orders[i] = orders[i] > threshold.order    ? UINT32_MAX
                  : orders[i] == threshold.order ? kNoPosition + 1 - positions[i]
                                                 : 0;
    }
    __syncthreads();
    threshold = find_threshold(values, p.top_k, shared);
  }
  list_kept(values, threshold, shared, selection);
#pragma unroll 2
  for (int i = threadIdx.x; i < p.top_k; i += blockDim.x) {
    // After a failed all-gather, padding may be chosen.
    selection[i] = p.table.slot(row.sequence, min(positions[selection[i]], row.position));
  }
}

}  // namespace octavo::cuda
