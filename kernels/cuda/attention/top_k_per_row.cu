// selection[row] = the slots of the top-k of a row's scores, in order of position, with ties to the lower position.
//
// A block takes a row. Radix select finds the threshold, a byte a pass, and stops once a bin is wanted whole; then each
// warp counts and lists what reaches the threshold in its own segment of the row. Only integers are counted, so the
// result is exact and deterministic.
//
// A long row is first reduced to its top-k chunks of eight scores, ranked by their maxima. No key outside them can be
// kept, since each of those chunks has a key that beats it. That leaves 41,000 values to search for 200,000 keys.
// Latency bounds the speed.
#include "kernels/cuda/attention/params.h"
#include "kernels/cuda/ptx.cuh"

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

OCTAVO_DEVICE int inclusive_scan(int value, int lane) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int earlier = __shfl_up_sync(kAllLanes, value, distance);
    if (lane >= distance) value += earlier;
  }
  return value;
}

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
    through = inclusive_scan(count, lane);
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

// chosen[i] = the index of the ith of the best `wanted` values.
OCTAVO_DEVICE void list_top_k(const Values& values, int wanted, Shared& shared, int32_t* chosen) {
  const Threshold threshold = find_threshold(values, wanted, shared);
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
    const unsigned through = inclusive_scan(counts, lane), before = through - counts;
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

}  // namespace

extern "C" __global__ void __launch_bounds__(IndexerParams::kMaxTopThreads, 1) top_k_per_row(const IndexerParams p) {
  __shared__ Shared shared;
  const Row row = p.rows[p.first_row + blockIdx.x * p.row_stride];
  if (row.position < p.top_k) return;
  uint32_t* scores = p.scores_of(blockIdx.x);
  uint32_t* maxima = scores + p.stride;
  int32_t* chunks = reinterpret_cast<int32_t*>(maxima + p.stride / IndexerParams::kChunkKeys);
  int32_t* selection = p.selection + static_cast<size_t>(blockIdx.x) * p.top_k;
  const int count = divide_up(row.position + 1, kTileKeys) * kTileKeys, chunk_count = count / IndexerParams::kChunkKeys;
  const bool by_chunks = p.by_chunks(row.position + 1);

  if (by_chunks && threadIdx.x < -chunk_count % unsigned{kQuad}) maxima[chunk_count + threadIdx.x] = 0;
  for (int i = threadIdx.x; i < kBins * kWarpSize / kQuad; i += blockDim.x) {
    reinterpret_cast<int4*>(shared.histogram)[i] = {};
  }
  __syncthreads();

  Values values{by_chunks ? maxima : scores, nullptr, divide_up(by_chunks ? chunk_count : count, kQuad)};
#pragma unroll 1
  for (int rounds = by_chunks ? 2 : 1; rounds > 0; rounds--) {
    list_top_k(values, p.top_k, shared, rounds == 2 ? chunks : selection);
    values = {scores, chunks, p.top_k * kChunkQuads};
  }
  for (int i = threadIdx.x; i < p.top_k; i += blockDim.x) selection[i] = p.table.slot(row.sequence, selection[i]);
}

// A block copies a row.
extern "C" __global__ void collect_selections(const CollectSelectionsParams p) {
  if (p.rows[blockIdx.x].position < p.top_k) return;
  const int32_t* from = p.gathered + blockIdx.x % p.ranks * p.rank_words + size_t{blockIdx.x / p.ranks} * p.top_k;
  int32_t* to = p.selection + size_t{blockIdx.x} * p.top_k;
#pragma unroll 4
  for (int i = threadIdx.x; i < p.top_k; i += CollectSelectionsParams::kThreads) to[i] = __ldg(from + i);
}

}  // namespace octavo::cuda
