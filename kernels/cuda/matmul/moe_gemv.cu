// An MLP or a MoE layer for 1 to 8 rows, in two launches of the GEMV of gemv.cuh.
//
//   gate_up_gemv   hidden[row, unit] = (the row's weight for the unit) * silu(gate x) * up x
//   down_gemv      output[row] = sum over units of down hidden[row, unit]
//
// An expert is computed for all rows at once, in the place of the first choice that names it, and the rows that did not
// choose it get zeros. So it is read once, and the second launch is one matmul whose columns are all units'. With
// no experts, matmul_gemv serves for it.
#include "kernels/cuda/matmul/gemv.cuh"
#include "kernels/cuda/matmul/moe_units.cuh"

namespace octavo::cuda {
namespace {

// `shift` is how far the unit's tiles lie from their place in the whole matrix.
OCTAVO_DEVICE DownTile down_tile(const PackedMatrix& down, int64_t shift, int unit, int tile, unsigned column) {
  const int64_t strips = unit * down.strips;
  return {shift + strips * down.strip_bytes + tile * down.tile_bytes(), strips * kStripRows,
          column / kRunWeights + tile * kTileRuns, unsigned(min(down.runs - tile * kTileRuns, kTileRuns))};
}

// One warp lists the second launch's work.
OCTAVO_DEVICE void list_down_tiles(const MoeParams& params) {
  const PackedMatrix &dense = params.matrices[Kind::kDense][Role::kDown],
                     &routed = params.matrices[Kind::kRouted][Role::kDown];
  int total = dense.row_tiles();
#pragma unroll 1
  for (int tile = lane_index(); tile < total; tile += kWarpSize)
    params.down_tiles[tile] = down_tile(dense, 0, 0, tile, 0);

  const int choices = params.rows * params.used;
#pragma unroll 1
  for (int first = 0; first < choices; first += kWarpSize) {
    const int choice = first + lane_index(), expert = choice < choices ? params.chosen[choice] : -1;
    UnitRange units = units_of(params, expert);
    if (units.count > 0) count_choices_of(params, units.first, 1);
    const int64_t shift =
        params.matrix_of(Kind::kRouted, Role::kDown, units.count ? units.first : 0).tiles - routed.tiles;
    for (int earlier = 0; earlier < min(choice, choices) / params.used * params.used; ++earlier) {
      if (params.chosen[earlier] == expert) units.count = 0;
    }
    const int tiles = units.count * routed.row_tiles(), place = exclusive_scan(tiles, total);
#pragma unroll 1
    for (int i = 0; i < tiles; ++i) {
      const int unit = i / routed.row_tiles();
      params.down_tiles[place + i] =
          down_tile(routed, shift, units.first + unit, i % routed.row_tiles(), params.hidden_column(choice, unit));
    }
  }
  if (lane_index() == 0) *params.work_count = total;
}

// A strip of a unit, and what it means to the lane's token.
struct GateUpJob {
  Kind kind;
  int first_unit;
  unsigned strip, column;
  int input_row;
  float weight;
};

// False where this rank has no such unit, or an earlier choice has it.
OCTAVO_DEVICE bool find_routed_job(const MoeParams& params, unsigned index, GateUpJob& job) {
  const unsigned strips = params.matrices[Kind::kRouted][Role::kGate].strips, place = index / strips;
  const int choice = place / params.max_units, unit = place % params.max_units, expert = params.chosen[choice];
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
  job = {Kind::kRouted,
         units.first,
         (units.first + unit) * strips + local,
         params.hidden_column(choice, unit) + local * kStripRows,
         choosers >> 4 * row & 15 ? row : first_row,
         found >= 0 ? params.weights[found] : 0};
  return true;
}

// The listed tiles of the block's strip.
struct DownSource {
  static constexpr bool kHasExponents = true;

  const DownTile* list;
  const uint8_t *tiles, *exponents;

  template <TensorType kType>
  OCTAVO_DEVICE Tile tile(unsigned index) const {
    const DownTile listed = list[index];
    return {tiles + listed.tile_offset, exponents + listed.exponents_offset, listed.first_run, listed.runs};
  }
};

}  // namespace

// Grid: one block that lists if there are experts, the dense unit's strips, and each choice's units' strips.
// Half the warps take the gate.
extern "C" __global__ void __launch_bounds__(kMaxMatmulWarps* kWarpSize, 2) gate_up_gemv(const MoeParams params) {
  await_previous_launch();
  const unsigned listers = params.used > 0;
  if (blockIdx.x < listers) {
    if (warp_index() == 0) list_down_tiles(params);
    return;
  }
  const unsigned index = blockIdx.x - listers, dense_strips = params.matrices[Kind::kDense][Role::kGate].strips;
  GateUpJob job = {Kind::kDense, 0, index, index * kStripRows, min(int(lane_index() / 4), params.rows - 1), 0.25f};
  if (index >= dense_strips && !find_routed_job(params, index - dense_strips, job)) return;

  const RowScaleBytes gate_scales(params.matrices[job.kind][Role::kGate], job.strip),
      up_scales(params.matrices[job.kind][Role::kUp], job.strip);
  const float down_mantissa = params.down_mantissa(job.kind, job.strip);
  const int shares = warp_count() / 2, role = warp_index() >= shares;
  const PackedMatrix matrix = params.matrix_of(job.kind, role, job.first_unit);
  float sums[4] = {};
  gemv_strip(matrix, job.strip, TokenInput(params.input, job.input_row, 0), warp_index() - role * shares, shares,
             params.stage_bytes, sums);
  store_warp_sums(sums);
  if (warp_index() > 0) return;

  float totals[2][4];
  reduce_warp_sums(0, shares, gate_scales.scales(), totals[Role::kGate]);
  reduce_warp_sums(shares, shares, up_scales.scales(down_mantissa), totals[Role::kUp]);
  // A token's weight is the sum over its four lanes.
  const float2 weights = of_summed_tokens(warp_sum<4>(job.weight));
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float weight = i % 2 ? weights.y : weights.x;
    sums[i] = weight == 0 ? 0
                          : weight * swiglu(totals[Role::kGate][i], totals[Role::kUp][i], params.limits[job.kind],
                                            down_mantissa);
  }
  store_sums(params.hidden[0], 0, params.rows, job.column, kStripRows, sums);
}

// Grid: the output's strips.
extern "C" __global__ void __launch_bounds__(kMaxMatmulWarps* kWarpSize, 2) down_gemv(const MoeParams params) {
  await_previous_launch();
  const TokenInput input(params.hidden[0], min(int(lane_index() / 4), params.rows - 1), 0);
  float sums[4] = {};
  const bool dense = warp_index() < params.dense_warps;
  const PackedMatrix& down = params.matrices[dense ? Kind::kDense : Kind::kRouted][Role::kDown];
  DownSource source = {params.down_tiles, down.strip_tiles(blockIdx.x), down.strip_exponents(blockIdx.x)};
  pin_in_register(source.tiles), pin_in_register(source.exponents);
  const unsigned dense_tiles = params.matrices[Kind::kDense][Role::kDown].row_tiles();
  const unsigned first = dense ? warp_index() : dense_tiles + warp_index() - params.dense_warps;
  const unsigned stride = dense ? params.dense_warps : warp_count() - params.dense_warps;
  gemv_tiles(down.type, source, input, first, stride, dense ? dense_tiles : *params.work_count, params.stage_bytes,
             sums);
  store_warp_sums(sums);
  if (warp_index() > 0) return;
  reduce_warp_sums(0, warp_count(), {1, 1}, sums);
  store_sums(params.output, 0, params.rows, blockIdx.x * kStripRows, kStripRows, sums);
}

}  // namespace octavo::cuda
