// An MLP or a MoE layer for many rows: a grouped GEMM (gemm.cuh) over the batches of moe_batches.cuh.
//
//   gate_up_gemm   hidden[slot, unit] = silu(gate x) * up x, with a warp's two strips being the gate's and the up's
//   down_gemm      expert_outputs[slot] = sum over the expert's units of down hidden[slot, unit]
//
// Grid: (a batch's strips, batches). The dense unit's batches come first; its slots are the rows themselves, and its
// sums go straight to the output. In decode, each block of the first launch finds its own batch, and in the second, the
// last block to finish some columns adds the experts up for them.
#include "kernels/cuda/matmul/gemm.cuh"
#include "kernels/cuda/matmul/last_block.cuh"
#include "kernels/cuda/matmul/moe_batches.cuh"

namespace octavo::cuda {
namespace {

// The grid covers the most batches that there could be. One that does not exist has no units.
OCTAVO_DEVICE ExpertBatch find_batch(const MoeParams& params, Kind& kind) {
  const int routed = blockIdx.y - params.dense_batches, first = blockIdx.y * kGemmTokens;
  kind = routed < 0 ? Kind::kDense : Kind::kRouted;
  if (routed < 0) return {0, 1, first, min(params.rows - first, kGemmTokens)};
  return routed < *params.work_count ? params.batches[routed] : ExpertBatch{};
}

OCTAVO_DEVICE void multiply_down(const MoeParams& params, Kind kind, const ExpertBatch& batch) {
  const PackedMatrix down = params.matrix_of(kind, Role::kDown, batch.first_unit);
  const Rows hidden = params.hidden[kind];
  const int in_slice = (blockIdx.x * warp_count() + warp_index()) * 2 * kStripRows,
            column = params.first_column + in_slice;
  const unsigned strip = batch.first_unit * down.strips + column / kStripRows;

  const GemmJob job = {.matrices = {&down, &down},
                       .strips = {strip, strip + 1},
                       .has_strips = in_slice < params.expert_outputs.width,
                       .tokens = batch.slots,
                       .input_width = hidden.width,
                       .first_run = 0,
                       .first_slab = 0,
                       .end_slab = down.row_slabs(),
                       .units = batch.units,
                       .input_bytes = gemm_input_bytes(params.rows),
                       .stage_bytes = params.stage_bytes};
  GemmSums sums = {};
  Gemm(job, hidden, [&](int token) { return batch.first_slot + token; }).run(sums);
  if (!job.has_strips) return;

  Rows output = kind == Kind::kDense ? params.output : params.expert_outputs;
  output.operand = false;
  const int first = kind == Kind::kDense ? column : in_slice;
  store_gemm_sums(output, batch.first_slot, batch.slots, first, kStripRows, sums[0]);
  store_gemm_sums(output, batch.first_slot, batch.slots, first + kStripRows, kStripRows, sums[1]);
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kMaxMatmulWarps* kWarpSize, 1) gate_up_gemm(const MoeParams params) {
  await_previous_launch();
  const int routed = blockIdx.y - params.dense_batches;
  const bool searches = params.arrivals && routed >= 0;
  const BatchFinder finder(params, shared_bytes + kTokenAddressBytes, blockIdx.x == 0);
  Kind kind = Kind::kRouted;
  const ExpertBatch batch = searches ? finder.find(routed) : find_batch(params, kind);
  const PackedMatrix gate = params.matrix_of(kind, Role::kGate, batch.first_unit),
                     up = params.matrix_of(kind, Role::kUp, batch.first_unit);
  // An expert's units are consecutive, and so are their strips.
  const int strips = batch.units * gate.strips, local = blockIdx.x * warp_count() + warp_index();
  if (int(blockIdx.x * warp_count()) >= strips) return;
  const unsigned strip = batch.first_unit * gate.strips + local;
  if (kind == Kind::kRouted && blockIdx.x == 0 && threadIdx.x == 0)
    count_choices_of(params, batch.first_unit, batch.slots);

  const GemmJob job = {.matrices = {&gate, &up},
                       .strips = {strip, strip},
                       .has_strips = local < strips,
                       .tokens = batch.slots,
                       .input_width = params.input.width,
                       .first_run = 0,
                       .first_slab = 0,
                       .end_slab = gate.row_slabs(),
                       .units = 1,
                       .input_bytes = gemm_input_bytes(params.rows),
                       .stage_bytes = params.stage_bytes};
  GemmSums sums = {};
  Gemm(job, params.input, [&](int token) {
    if (searches) return finder.row_of(token);
    return kind == Kind::kDense ? batch.first_slot + token : params.slot_rows[batch.first_slot + token];
  }).run(sums);
  if (!job.has_strips) return;

  scale_gemm_sums(sums[0], params.matrices[kind][Role::kGate].strip_mantissa(strip));
  const float down_mantissa = params.down_mantissa(kind, strip);
  scale_gemm_sums(sums[1], params.matrices[kind][Role::kUp].strip_mantissa(strip) * down_mantissa);
#pragma unroll
  for (int group = 0; group < kTokenGroups; ++group) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      sums[0][group][i] = swiglu(sums[0][group][i], sums[1][group][i], params.limits[kind], down_mantissa);
  }
  Rows hidden = params.hidden[kind];
  hidden.operand = true;
  store_gemm_sums(hidden, batch.first_slot, batch.slots, local * kStripRows, kStripRows, sums[0]);
}

extern "C" __global__ void __launch_bounds__(kMaxMatmulWarps* kWarpSize, 1) down_gemm(const MoeParams params) {
  await_previous_launch();
  Kind kind;
  const ExpertBatch batch = find_batch(params, kind);
  if (batch.units > 0) multiply_down(params, kind, batch);
  if (!params.arrivals) return;

  // With no batch at all, the output must still be written.
  const unsigned batches = max(params.dense_batches + *params.work_count, 1);
  if (blockIdx.y >= batches || !is_last_block(params.arrivals + blockIdx.x, batches)) return;
  constexpr int kRowsAtOnce = 4;
  const int quads = warp_count() * 2 * kStripRows / 4, quad = blockIdx.x * quads + threadIdx.x % quads;
  if (4 * quad >= params.expert_outputs.width) return;
#pragma unroll 1
  for (int row = threadIdx.x / quads * kRowsAtOnce; row < params.rows; row += blockDim.x / quads * kRowsAtOnce)
    moe_sum<kRowsAtOnce>(params, row, quad);
}

}  // namespace octavo::cuda
