// selection[row] = the slots of the top-k of a row's scores, in order of position, with ties to the lower position.
//
// A block takes a row. Radix selection finds the cut, ten bits a pass, and stops once a bin is wanted whole; then each
// warp counts and lists what reaches the cut in its own stretch. Only integers are counted, so the result is exact and
// the same on every run.
//
// A long row is first reduced to its top-k runs of eight scores, ranked by their maxima. No key outside them can be
// kept, since each of those runs has a key that beats it. That leaves 41,000 of 200,000 scores to read, and L1 holds
// them between passes. Latency bounds the speed.
#include "kernels/cuda/attention/params.h"
#include "kernels/cuda/ptx.cuh"

namespace octavo::cuda {
namespace {

constexpr int kDigitBits = 10, kBins = 1 << kDigitBits, kMostThreads = 1024, kQuad = 4;
constexpr int kRunQuads = SelectParams::kRunKeys / kQuad;
static_assert(kBins == kWarpSize * kWarpSize);

// The values to select from, four at a time. Zeros pad the end, and lose every tie by their position.
struct Values {
  const uint32_t* values;
  const int32_t* runs;  // if not null, only these runs of the values
  int count;            // even

  OCTAVO_DEVICE int quads() const { return divide_up(count, kQuad); }

  OCTAVO_DEVICE int first_of(int quad) const {
    return runs ? runs[quad / kRunQuads] * SelectParams::kRunKeys + quad % kRunQuads * kQuad : quad * kQuad;
  }

  OCTAVO_DEVICE void load(int quad, uint32_t (&orders)[kQuad]) const {
    const uint4 loaded = *reinterpret_cast<const uint4*>(values + first_of(quad));
    const bool whole = (quad + 1) * kQuad <= count;
    orders[0] = loaded.x, orders[1] = loaded.y, orders[2] = whole ? loaded.z : 0, orders[3] = whole ? loaded.w : 0;
  }
};

// Everything above `order` is kept, and the first `ties` that equal it.
struct Cut {
  uint32_t order;
  int ties;
};

struct Shared {
  int histograms[2][kBins];
  int bin_totals[kWarpSize];               // of each 32 bins
  int above[kWarpSize], equal[kWarpSize];  // in each warp's stretch
};

OCTAVO_DEVICE int inclusive_scan(int value, int lane) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int earlier = __shfl_up_sync(kAllLanes, value, distance);
    if (lane >= distance) value += earlier;
  }
  return value;
}

// Which of 32 counts holds the `wanted`th item from the top. Takes the counts above it from `wanted`.
OCTAVO_DEVICE int find_holder(const int* counts, int& wanted, int lane) {
  const int count = counts[kWarpSize - 1 - lane], above = inclusive_scan(count, lane) - count;
  const int holder = __popc(__ballot_sync(kAllLanes, above < wanted)) - 1;
  wanted -= __shfl_sync(kAllLanes, above, holder);
  return kWarpSize - 1 - holder;
}

OCTAVO_DEVICE void clear(int* histogram) {
  for (int bin = threadIdx.x; bin < kBins; bin += blockDim.x) histogram[bin] = 0;
}

OCTAVO_DEVICE Cut find_cut(const Values& values, int wanted, Shared& shared) {
  const int lane = threadIdx.x % kWarpSize;
  uint32_t prefix = 0, known = 0;
  clear(shared.histograms[0]);
  __syncthreads();
#pragma unroll 1
  for (int pass = 0; known != ~0u; pass++) {
    const int shift = max(32 - (pass + 1) * kDigitBits, 0);
    int* histogram = shared.histograms[pass & 1];
#pragma unroll 4
    for (int quad = threadIdx.x; quad < values.quads(); quad += blockDim.x) {
      uint32_t orders[kQuad];
      values.load(quad, orders);
#pragma unroll
      for (const uint32_t order : orders) {
        if ((order & known) == prefix) atomicAdd(&histogram[(order >> shift) % kBins], 1);
      }
    }
    __syncthreads();
    for (int bin = threadIdx.x; bin < kBins; bin += blockDim.x) {
      const int total = __reduce_add_sync(kAllLanes, histogram[bin]);
      if (lane == 0) shared.bin_totals[bin / kWarpSize] = total;
    }
    clear(shared.histograms[~pass & 1]);
    __syncthreads();
    int bin = find_holder(shared.bin_totals, wanted, lane) * kWarpSize;
    bin += find_holder(histogram + bin, wanted, lane);
    prefix |= static_cast<uint32_t>(bin) << shift;
    known |= (kBins - 1u) << shift;
    if (histogram[bin] == wanted) break;
  }
  return {prefix, wanted};
}

// chosen[i] = the index of the ith of the best `wanted` values.
OCTAVO_DEVICE void list_best(const Values& values, int wanted, Shared& shared, int32_t* chosen) {
  const Cut cut = find_cut(values, wanted, shared);
  const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  const int stretch = divide_up(values.quads(), blockDim.x) * kWarpSize;
  const int first = warp * stretch, end = min(first + stretch, values.quads());
  uint32_t orders[kQuad];

  int above = 0, equal = 0;
#pragma unroll 4
  for (int quad = first + lane; quad < end; quad += kWarpSize) {
    values.load(quad, orders);
#pragma unroll
    for (const uint32_t order : orders) above += order > cut.order, equal += order == cut.order;
  }
  above = __reduce_add_sync(kAllLanes, above), equal = __reduce_add_sync(kAllLanes, equal);
  if (lane == 0) shared.above[warp] = above, shared.equal[warp] = equal;
  __syncthreads();
  above = __reduce_add_sync(kAllLanes, lane < warp ? shared.above[lane] : 0);
  equal = __reduce_add_sync(kAllLanes, lane < warp ? shared.equal[lane] : 0);

  for (int base = first; base < end; base += kWarpSize) {
    // One scan carries both counts, a half-word each.
    constexpr int kEqual = 1 << 16;
    const int quad = base + lane;
    int counts = 0;
    if (quad < end) {
      values.load(quad, orders);
#pragma unroll
      for (const uint32_t order : orders) counts += order > cut.order ? 1 : order == cut.order ? kEqual : 0;
    }
    const unsigned through = inclusive_scan(counts, lane), before = through - counts;
    if (counts != 0) {
      int ties = equal + before / kEqual, place = above + before % kEqual + min(ties, cut.ties);
      const int index = values.first_of(quad);
#pragma unroll
      for (int i = 0; i < kQuad; i++) {
        if (orders[i] > cut.order || (orders[i] == cut.order && ties++ < cut.ties)) chosen[place++] = index + i;
      }
    }
    const unsigned total = __shfl_sync(kAllLanes, through, kWarpSize - 1);
    above += total % kEqual, equal += total / kEqual;
  }
  __syncthreads();
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kMostThreads) top_keys(const SelectParams p) {
  __shared__ Shared shared;
  const Row row = p.rows[p.first_row + blockIdx.x * p.row_stride];
  if (row.position < p.top_k) return;
  uint32_t* scores = p.scores_of(blockIdx.x);
  int32_t* runs = reinterpret_cast<int32_t*>(scores + p.stride + p.stride / SelectParams::kRunKeys);
  int32_t* selection = p.selection + static_cast<size_t>(blockIdx.x) * p.top_k;
  const int count = divide_up(row.position + 1, kTileKeys) * kTileKeys;

  const bool by_runs = p.by_runs(row.position + 1);
  Values values =
      by_runs ? Values{scores + p.stride, nullptr, count / SelectParams::kRunKeys} : Values{scores, nullptr, count};
#pragma unroll 1
  for (int rounds = by_runs ? 2 : 1; rounds > 0; rounds--) {
    list_best(values, p.top_k, shared, rounds == 2 ? runs : selection);
    values = {scores, runs, p.top_k * SelectParams::kRunKeys};
  }
  for (int i = threadIdx.x; i < p.top_k; i += blockDim.x) selection[i] = p.table.slot(row.sequence, selection[i]);
}

// A block copies a row.
extern "C" __global__ void collect_selections(const CollectSelectionsParams p) {
  if (p.rows[blockIdx.x].position < p.top_k) return;
  const int32_t* from = p.gathered + blockIdx.x % p.ranks * p.run_words + size_t{blockIdx.x / p.ranks} * p.top_k;
  int32_t* to = p.selection + size_t{blockIdx.x} * p.top_k;
#pragma unroll 4
  for (int i = threadIdx.x; i < p.top_k; i += CollectSelectionsParams::kThreads) to[i] = __ldg(from + i);
}

}  // namespace octavo::cuda
