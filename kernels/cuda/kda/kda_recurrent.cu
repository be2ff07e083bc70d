// KDA a position at a time, with all that surrounds it: the convolutions, the norms and both gates.
//
//   S = diag(exp g) S;  S += b k (v - S^T k)^T;  output = rms(S^T q) * norm * sigmoid(gate)
//
// Block (run, head) holds S in registers, in float32. A warp has a strip of 16 values, and a lane 4 of those for every
// eighth key, so warps need no barrier between positions. It first replays the inputs that the last run left pending,
// stores S where the run commits, and goes on through the drafts. Positions go through shared memory eight at a time.
//
// For one stream the trips to memory bound it, and in a batch DRAM does, since each S is read and written once.
#include "kernels/cuda/kda/rows.cuh"
#include "kernels/cuda/prefetch.cuh"

namespace octavo::cuda {
namespace {

constexpr int kTile = kKdaWarps, kKeyLanes = 8, kValueLanes = kWarpSize / kKeyLanes, kLaneKeys = kKdaDim / kKeyLanes;
static_assert(kKdaWarps * kKdaStrip == kKdaDim && 4 * kValueLanes == kKdaStrip);

struct Tile {
  // By KdaInput. All but the values are in the order of `place_of`.
  alignas(16) float lines[kTile][KdaLineMaker::kKinds][kKdaDim];
  alignas(16) float outputs[kTile][kKdaDim];
  float betas[kTile];
};

// So that a lane reads four of its keys at once.
OCTAVO_DEVICE int place_of(int key) { return key / 32 * 32 + key % kKeyLanes * 4 + key / kKeyLanes % 4; }

class Strip {
 public:
  OCTAVO_DEVICE explicit Strip(int dim)
      : dim_(dim),
        key_lane_(threadIdx.x % kWarpSize / kValueLanes),
        first_value_(threadIdx.x / kWarpSize * kKdaStrip + threadIdx.x % kValueLanes * 4) {}

  OCTAVO_DEVICE void load(const float* state) {
#pragma unroll
    for (int i = 0; i < kLaneKeys; i++) cells_[i] = state && holds(i) ? load_quad(state + offset_of(i)) : float4{};
  }

  OCTAVO_DEVICE void store(float* state) const {
#pragma unroll
    for (int i = 0; i < kLaneKeys; i++) {
      if (holds(i)) *reinterpret_cast<float4*>(state + offset_of(i)) = cells_[i];
    }
  }

  OCTAVO_DEVICE void advance(Tile& tile, int place, bool has_output) {
    float keys[kLaneKeys], factors[kLaneKeys];
    read(tile.lines[place][kKdaKey], keys);
    read(tile.lines[place][kKdaForget], factors);
#pragma unroll
    for (int i = 0; i < kLaneKeys; i++)
      cells_[i] = {cells_[i].x * factors[i], cells_[i].y * factors[i], cells_[i].z * factors[i],
                   cells_[i].w * factors[i]};
    const float4 recalled = times(keys),
                 v = *reinterpret_cast<const float4*>(tile.lines[place][kKdaValue] + first_value_);
    const float beta = tile.betas[place];
    const float4 delta = {(v.x - recalled.x) * beta, (v.y - recalled.y) * beta, (v.z - recalled.z) * beta,
                          (v.w - recalled.w) * beta};
#pragma unroll
    for (int i = 0; i < kLaneKeys; i++) cells_[i] = add_scaled(cells_[i], delta, keys[i]);
    if (!has_output) return;
    read(tile.lines[place][kKdaQuery], factors);
    const float4 output = times(factors);
    if (key_lane_ == 0) *reinterpret_cast<float4*>(tile.outputs[place] + first_value_) = output;
  }

 private:
  OCTAVO_DEVICE bool holds(int i) const { return i * kKeyLanes < dim_ && first_value_ < dim_; }
  OCTAVO_DEVICE int offset_of(int i) const {
    return first_value_ / kKdaStrip * kKdaStrip * dim_ + threadIdx.x % kWarpSize * 4 + i * kKeyLanes * kKdaStrip;
  }

  OCTAVO_DEVICE void read(const float* line, float (&values)[kLaneKeys]) const {
#pragma unroll
    for (int i = 0; i < kLaneKeys; i += 4) {
      const float4 four = *reinterpret_cast<const float4*>(line + i * kKeyLanes + key_lane_ * 4);
      values[i] = four.x, values[i + 1] = four.y, values[i + 2] = four.z, values[i + 3] = four.w;
    }
  }

  static OCTAVO_DEVICE float4 add_scaled(float4 sum, float4 a, float b) {
    return {fmaf(a.x, b, sum.x), fmaf(a.y, b, sum.y), fmaf(a.z, b, sum.z), fmaf(a.w, b, sum.w)};
  }

  // S^T factors, for the lane's values.
  OCTAVO_DEVICE float4 times(const float (&factors)[kLaneKeys]) const {
    float4 sum = {};
#pragma unroll
    for (int i = 0; i < kLaneKeys; i++) sum = add_scaled(sum, cells_[i], factors[i]);
    const auto total = [](float value) { return warp_sum<kKeyLanes, kValueLanes>(value); };
    return {total(sum.x), total(sum.y), total(sum.z), total(sum.w)};
  }

  int dim_, key_lane_, first_value_;
  float4 cells_[kLaneKeys];
};

OCTAVO_DEVICE void fill_tile(const KdaHead& h, const KdaLineMaker& maker, int first, int end, Tile& tile) {
  const float beta = first + static_cast<int>(threadIdx.x) < end ? h.beta(first + threadIdx.x) : 0;
  maker.make<kTile>(h, first, first, end, [&](int place, const Channels& values) {
    if (first + place >= end) return;
    float* line = tile.lines[place][maker.kind()];
#pragma unroll
    for (int i = 0; i < kKdaLaneChannels; i++) {
      line[maker.kind() == kKdaValue ? lane_channel() + i : place_of(lane_channel() + i)] =
          maker.kind() == kKdaForget ? __expf(values[i]) : values[i];
    }
  });
  if (threadIdx.x < kTile) tile.betas[threadIdx.x] = sigmoid(beta);
}

// The history at the commit, which is read before anything may overwrite it.
struct History {
  static constexpr int kRounds = divide_up((kKdaMaxTaps - 1) * kKdaConvolved, kKdaWarps);

  Channels lines[kRounds];

  template <typename Visit>
  OCTAVO_DEVICE void for_each(const KdaParams& p, const Visit& visit) {
#pragma unroll
    for (int round = 0; round < kRounds; round++) {
      const int line = round * kKdaWarps + threadIdx.x / kWarpSize;
      if (line < (p.taps - 1) * kKdaConvolved) visit(line, lines[round]);
    }
  }
};

OCTAVO_DEVICE void keep_pending(const KdaHead& h, const KdaParams& p) {
  for (int position = max(h.run.commit, h.run.position) + threadIdx.x / kWarpSize; position < h.end();
       position += kKdaWarps) {
    Channels values[kKdaBeta];
    const float beta = h.beta(position);
#pragma unroll
    for (int kind = 0; kind < kKdaBeta; kind++) load_channels(p, values[kind], h.input(kind, position));
#pragma unroll
    for (int kind = 0; kind < kKdaBeta; kind++) store_channels(p, values[kind], h.pending(kind, position));
    if (lane_channel() == 0) *h.pending(kKdaBeta, position) = beta;
  }
}

OCTAVO_DEVICE void run_head(const KdaHead& h, const KdaParams& p, const KdaLineMaker& maker) {
  __shared__ Tile tile;
  const int warp = threadIdx.x / kWarpSize;
  Strip strip(p.dim);
  strip.load(h.source());
  History history;
  history.for_each(p, [&](int line, Channels& values) { load_channels(p, values, h.history(h.run.commit, line)); });
  if (h.run.commit == h.run.from && h.source() != h.state()) strip.store(h.state());

  for (int first = h.run.from; first < h.end(); first += kTile) {
    const int end = min(first + kTile, h.end());
    const bool finishes = first + warp >= h.run.position && first + warp < end;
    Channels gates;
    if (finishes) load_gates(h, p, first + warp, gates);
    fill_tile(h, maker, first, end, tile);
    __syncthreads();
#pragma unroll 1
    for (int position = first; position < end; position++) {
      strip.advance(tile, position - first, position >= h.run.position);
      float* snapshot = h.snapshot(position + 1);
      if (snapshot) copy_history(h, p, position + 1, snapshot);
#pragma unroll 1
      for (float* to = position + 1 == h.run.commit ? h.state() : nullptr; to || snapshot; to = nullptr) {
        strip.store(to ? to : snapshot);
        if (!to) snapshot = nullptr;
      }
    }
    __syncthreads();
    if (finishes) finish_position(h, p, first + warp, tile.outputs[warp], gates);
  }
  history.for_each(
      p, [&](int line, Channels& values) { store_channels(p, values, h.state() + p.matrix_floats() + line * p.dim); });
  keep_pending(h, p);
}

// The runs' blocks share the launch's rows, and a lane looks at each.
OCTAVO_DEVICE unsigned find_padding(const KdaParams& p, int first) {
  const int row = first + threadIdx.x % kWarpSize;
  return __ballot_sync(kAllLanes, row < p.end_row - p.first_row && p.rows[row].position < 0);
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kKdaThreads, 1) kda_recurrent(const __grid_constant__ KdaParams p) {
  if (prefetched_instead(p.prefetch)) return;
  const int head = blockIdx.y;
  const KdaLineMaker maker(p, head);
  await_previous_launch();
  Run run = p.slice(blockIdx.x);
  // From the last warp down, since the first ones have the most to do.
  const int first = blockIdx.x * kKdaThreads + (kKdaWarps - 1 - threadIdx.x / kWarpSize) * kWarpSize;
  for (int rows = first; rows < p.end_row - p.first_row; rows += p.run_count * kKdaThreads) {
    for (unsigned lanes = find_padding(p, rows); lanes; lanes &= lanes - 1)
      store_output(p, rows + __ffs(lanes) - 1, head, {});
  }
  if (p.is_chunked(run)) run = slice_of(run, run.first_row + run.commit - run.position, p.end_row);
  if (run.row_count > 0) run_head({p, run, head}, p, maker);
}

extern "C" __global__ void __launch_bounds__(kMapRunsThreads) map_runs(const MapRunsParams p) {
  await_previous_launch();
  const int index = blockIdx.x * kMapRunsThreads + threadIdx.x;
  if (index < p.count) p.map.map(index);
}

}  // namespace octavo::cuda
