// The feed-forward layer for 1 to 8 rows, in two launches of the form of streamed.cuh.
//
//   gate_up_streamed   hidden[row, unit] = (the row's weight for the unit) * silu(gate x) * up x
//   down_streamed      output[row] = sum over units of down hidden[row, unit]
//
// An expert is computed for all rows at once, in the place of the first choice that names it, and the rows that did not
// choose it get zeros. So it is read once, and the second launch is one product whose columns are all units'.
#include "kernels/cuda/matmul/choices.cuh"
#include "kernels/cuda/matmul/streamed.cuh"

namespace octavo::cuda {
namespace {

OCTAVO_DEVICE unsigned hidden_column(const FeedForwardParams& params, int choice, int unit) {
  const int dense = params.matrices[Kind::kDense][Role::kGate].rows;
  return dense + (choice * params.most_units + unit) * params.matrices[Kind::kRouted][Role::kGate].rows;
}

OCTAVO_DEVICE DownTile down_tile(const PackedMatrix& down, int unit, int tile, unsigned column) {
  const int runs = min(down.runs - tile * kTileRuns, kTileRuns);
  return {.tiles = down.strip_tiles(unit * down.strips) + tile * down.tile_bytes(),
          .exponents = down.strip_exponents(unit * down.strips),
          .strip_bytes = unsigned(down.strip_bytes),
          .column = column + tile * kTileRuns * kRunWeights,
          .bytes = uint16_t(runs * down.run_bytes + down.head_bytes),
          .runs = uint16_t(runs),
          .type = down.type};
}

// One warp lists the second launch's work.
OCTAVO_DEVICE void list_down_tiles(const FeedForwardParams& params) {
  const PackedMatrix &dense = params.matrices[Kind::kDense][Role::kDown],
                     &routed = params.matrices[Kind::kRouted][Role::kDown];
  int total = dense.row_tiles();
#pragma unroll 1
  for (int tile = lane_index(); tile < total; tile += kWarpSize) params.down_tiles[tile] = down_tile(dense, 0, tile, 0);

  const int choices = params.rows * params.used;
#pragma unroll 1
  for (int first = 0; first < choices; first += kWarpSize) {
    const int choice = first + lane_index(), expert = choice < choices ? params.chosen[choice] : -1;
    UnitRange units = units_of(params, expert);
    for (int earlier = 0; earlier < min(choice, choices) / params.used * params.used; ++earlier) {
      if (params.chosen[earlier] == expert) units.count = 0;
    }
    const int tiles = units.count * routed.row_tiles(), place = take_places(tiles, total);
#pragma unroll 1
    for (int i = 0; i < tiles; ++i) {
      const int unit = i / routed.row_tiles();
      params.down_tiles[place + i] =
          down_tile(routed, units.first + unit, i % routed.row_tiles(), hidden_column(params, choice, unit));
    }
  }
  if (lane_index() == 0) *params.work_count = total;
}

// A strip of a unit, and what it means to the lane's token.
struct GateUpJob {
  Kind kind;
  unsigned strip, column;
  int input_row;
  float weight;
};

// False where this rank has no such unit, or an earlier choice has it.
OCTAVO_DEVICE bool find_routed_job(const FeedForwardParams& params, unsigned index, GateUpJob& job) {
  const unsigned strips = params.matrices[Kind::kRouted][Role::kGate].strips, place = index / strips;
  const int choice = place / params.most_units, unit = place % params.most_units, expert = params.chosen[choice];
  const UnitRange units = units_of(params, expert);
  if (unit >= units.count) return false;

  const int row = lane_index() / 4, end = row < params.rows ? (row + 1) * params.used : 0;
  int found = -1;
#pragma unroll 1
  for (int other = row * params.used + lane_index() % 4; other < end; other += 4) {
    if (params.chosen[other] == expert) found = other;
  }
  const unsigned choosers = __ballot_sync(kAllLanes, found >= 0);
  const int first_row = (__ffs(choosers) - 1) / 4;
  if (choice >= (first_row + 1) * params.used) return false;

  const unsigned local = index % strips;
  // The other rows' sums are dropped, so their lanes may as well share the first one's loads.
  job = {Kind::kRouted, (units.first + unit) * strips + local, hidden_column(params, choice, unit) + local * kStripRows,
         choosers >> 4 * row & 15 ? row : first_row, found >= 0 ? params.weights[found] : 0};
  return true;
}

struct DownSource {
  const DownTile* list;
  int stage_bytes;

  OCTAVO_DEVICE TileSpan span(int index) const {
    const DownTile tile = list[index];
    return {tile.type, tile.column / kRunWeights, tile.runs};
  }

  OCTAVO_DEVICE void fetch(int index, uint8_t* stage) const {
    const DownTile tile = list[index];
    fetch_bytes(stage, tile.tiles + size_t{blockIdx.x} * tile.strip_bytes, tile.bytes);
    fetch_exponents(stage, stage_bytes, tile.exponents + blockIdx.x * kStripRows);
  }

  OCTAVO_DEVICE float2 gains(const uint8_t* stage) const { return row_gains(stage + stage_bytes - kStripRows); }
};

}  // namespace

// Grid: one block that lists, the dense unit's strips, then each choice's units' strips. Half the warps take the gate.
extern "C" __global__ void __launch_bounds__(kMaxProductWarps* kWarpSize, 2)
    gate_up_streamed(const FeedForwardParams params) {
  if (blockIdx.x == 0) {
    if (warp_index() == 0) list_down_tiles(params);
    return;
  }
  const unsigned index = blockIdx.x - 1, dense_strips = params.matrices[Kind::kDense][Role::kGate].strips;
  GateUpJob job = {Kind::kDense, index, index * kStripRows, min(int(lane_index() / 4), params.rows - 1), 0.25f};
  if (index >= dense_strips && !find_routed_job(params, index - dense_strips, job)) return;

  float2 gains[2] = {};
  if (warp_index() == 0) {
    gains[0] = row_gains(params.matrices[job.kind][Role::kGate].strip_exponents(job.strip));
    gains[1] = row_gains(params.matrices[job.kind][Role::kUp].strip_exponents(job.strip));
  }
  const int shares = warp_count() / 2, role = warp_index() >= shares;
  const PackedMatrix matrix = params.matrices[job.kind][role];
  float sums[4] = {};
  stream_strip(matrix, job.strip, TokenInput(params.input, job.input_row, 0), warp_index() - role * shares, shares,
               params.stage_bytes, sums);
  publish_sums(sums);
  if (warp_index() > 0) return;

  float gate[4], up[4];
  total_sums(0, shares, gains[0], gate);
  total_sums(shares, shares, gains[1], up);
  // A token's weight is the sum over its four lanes.
  const float2 weights = of_summed_tokens(warp_sum<4>(job.weight));
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float weight = i % 2 ? weights.y : weights.x;
    sums[i] = weight == 0 ? 0 : weight * gated(gate[i], up[i]);
  }
  store_sums(params.hidden[0], 0, params.rows, job.column, kStripRows, sums);
}

// Grid: the output's strips.
extern "C" __global__ void __launch_bounds__(kMaxProductWarps* kWarpSize, 2)
    down_streamed(const FeedForwardParams params) {
  const TokenInput input(params.hidden[0], min(int(lane_index() / 4), params.rows - 1), 0);
  float sums[4] = {};
  stream_tiles(DownSource{params.down_tiles, params.stage_bytes}, input, warp_index(), warp_count(), *params.work_count,
               params.stage_bytes, sums);
  publish_sums(sums);
  if (warp_index() > 0) return;
  total_sums(0, warp_count(), {1, 1}, sums);
  store_sums(params.output, 0, params.rows, blockIdx.x * kStripRows, kStripRows, sums);
}

}  // namespace octavo::cuda
