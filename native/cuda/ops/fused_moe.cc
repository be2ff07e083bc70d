// fused_moe on a GPU. Which experts the rows chose is known only there, so grids cover the most they could need.
#include <map>
#include <stdexcept>

#include "native/cuda/experts/expert_store.h"
#include "native/cuda/ops/matmul_plan.h"

namespace octavo::cuda {
namespace {

using namespace matmul;
using enum MoeParams::Kind;
using enum MoeParams::Role;

// The experts' results wait for their sum in slices that take three quarters of the L2 cache, within these bounds. The
// minimum holds a whole decoding step of GLM-5's.
constexpr int kMinSliceBytes = 48 << 20, kMaxSliceBytes = 96 << 20;
constexpr int kSliceGrain = 2 * kStripRows * kMaxMatmulWarps;

// Each distinct table of first units, uploaded once however many layers and programs use it.
class UnitTables {
 public:
  explicit UnitTables(Device& device) : device_(device) {}

  const int32_t* of(const std::vector<int32_t>& first_unit) {
    void*& table = tables_[first_unit];
    if (!table) {
      table = device_.allocate(first_unit.size() * sizeof(int32_t));
      device_.upload(table, first_unit.data(), first_unit.size() * sizeof(int32_t));
    }
    return static_cast<const int32_t*>(table);
  }

 private:
  Device& device_;
  std::map<std::vector<int32_t>, void*> tables_;
};

class MoeKernel {
 public:
  MoeKernel(Device& device, const FusedMoe& op)
      : device_(&device),
        target_(device.target()),
        choices_(device, "fused_moe"),
        arrivals_(device.shared<Arrivals>()) {
    fixed_.output.width = op.output.width;
    if (op.dense) set_matrices(kDense, *op.dense);
    if (op.routed) set_experts(*op.routed);
    Context& context = device.context();
    matmul_gemv_ = context.function("matmul_gemv", target_.block_shared_bytes);
    moe_sort_ = context.function("moe_sort", fixed_.grouping_bytes());
    moe_combine_ = context.function("moe_combine");
    reserve_for_all_rows(device, op.input.rows, [&](int rows, ScratchLayout& layout) { plan(rows, layout); });
  }

  void operator()(const FusedMoe& op, const Extent& extent) const {
    ScratchLayout layout(device_->scratch());
    MoeParams params = plan(extent.rows, layout);
    params.input = rows_of(op.input);
    params.output = rows_of(op.output);
    if (op.routed) {
      params.chosen = op.routed->experts.as<int32_t>();
      params.weights = op.routed->weights.as<float>();
    }
    if (store_) store_->bind(stored_layer_, params);
    if (choices_[extent.rows].plan.form == Form::kGemv)
      launch_gemv(params);
    else
      launch_gemm(params);
  }

 private:
  void set_matrices(int kind, const GatedUnits& units) {
    const auto layout = kind == kRouted && store_ ? packed_experts : packed;
    fixed_.matrices[kind][kGate] = layout(units.gate);
    fixed_.matrices[kind][kUp] = layout(units.up);
    fixed_.matrices[kind][kDown] = layout(units.down);
    fixed_.limits[kind] = units.limit.value_or(INFINITY);
  }

  void set_experts(const FusedMoe::Routed& routed) {
    if (routed.gate.offloaded) {
      store_ = &ExpertStore::of(routed.gate);
      stored_layer_ = store_->layer_of({routed.gate, routed.up, routed.down}, routed.first_unit);
    }
    set_matrices(kRouted, routed);
    fixed_.first_unit = device_->shared<UnitTables>().of(routed.first_unit);
    fixed_.experts = routed.first_unit.size() - 1;
    fixed_.used = routed.experts.width;
    fixed_.counter_shift = 5;
    while (fixed_.counter_shift > 0 && fixed_.grouping_bytes() > target_.block_shared_bytes) fixed_.counter_shift--;
    for (int expert = 0; expert < fixed_.experts; ++expert) {
      const int units = routed.first_unit[expert + 1] - routed.first_unit[expert];
      fixed_.max_units = std::max(fixed_.max_units, units);
      held_experts_ += units > 0;
    }
  }

  const PackedMatrix& matrix(int kind, int role) const { return fixed_.matrices[kind][role]; }

  int stage_bytes(int (*of)(const PackedMatrix&), int role) const {
    return std::max(of(matrix(kDense, role)), of(matrix(kRouted, role)));
  }

  int max_batches(int rows) const {
    const int choices = rows * fixed_.used;
    return std::min({choices, held_experts_ + choices / kGemmTokens, held_experts_ * divide_up(rows, kGemmTokens)});
  }

  MoeParams plan(int rows, ScratchLayout& layout) const {
    MoeParams params = fixed_;
    const int choices = rows * params.used, hidden = params.output.width;
    const int dense_width = matrix(kDense, kGate).rows, expert_width = params.max_units * matrix(kRouted, kGate).rows;
    params.rows = rows;
    params.work_count = layout.array<int32_t>(1);
    if (choices_[rows].plan.form == Form::kGemv) {
      params.hidden[0] = layout.operands(rows, params.hidden_column(choices, 0));
      params.down_tiles = layout.array<DownTile>(down_tiles(choices * params.max_units));
      return params;
    }
    params.dense_batches = dense_width > 0 ? divide_up(rows, kGemmTokens) : 0;
    params.hidden[kDense] = layout.operands(rows, dense_width);
    params.hidden[kRouted] = layout.operands(choices, expert_width);
    params.batches = layout.array<ExpertBatch>(max_batches(rows));
    params.slot_rows = layout.array<int32_t>(choices);
    params.choice_slots = layout.array<int32_t>(choices);
    const int slice_bytes = std::clamp(target_.l2_bytes / 4 * 3, kMinSliceBytes, kMaxSliceBytes);
    const int fitting = choices > 0 ? slice_bytes / sizeof(float) / choices / kSliceGrain * kSliceGrain : hidden;
    params.expert_outputs = layout.floats(choices, std::min(hidden, std::max(fitting, kSliceGrain)));
    return params;
  }

  int down_tiles(int units) const {
    return matrix(kDense, kDown).row_tiles() + units * matrix(kRouted, kDown).row_tiles();
  }

  void launch(const Function& function, Grid grid, BlockShape block, const MoeParams& params) const {
    device_->context().launch(function, grid, block.threads(), block.shared_bytes, params);
  }

  void launch_gemv(const MoeParams& params) const {
    const int choices = params.rows * params.used;
    const int likely_units = params.experts ? divide_up(choices * held_experts_ * params.max_units, params.experts) : 0;
    launch_gate_up(params, likely_units);
    if (choices > 0)
      launch_listed_down(params, likely_units);
    else
      launch_dense_down(params);
  }

  void launch_gate_up(MoeParams params, int likely_units) const {
    const auto strips = [&](int units) { return matrix(kDense, kGate).strips + units * matrix(kRouted, kGate).strips; };
    const int tiles = divide_up(params.input.width, kTileRuns * kRunWeights), listers = params.used > 0;
    const unsigned likely = strips(likely_units), jobs = strips(params.rows * params.used * params.max_units);
    params.stage_bytes = std::max(stage_bytes(gemv_stage_bytes, kGate), stage_bytes(gemv_stage_bytes, kUp));
    launch(choices_[params.rows].kernels[0], listers + jobs,
           gemv_shape(target_, listers + likely, tiles, params.stage_bytes, 2), params);
  }

  void launch_dense_down(const MoeParams& params) const {
    MatmulParams down = matmul_params(params.hidden[0], params.rows);
    down.parts[0] = {matrix(kDense, kDown), params.output};
    down.parts[0].weight.mantissas = nullptr;  // gate_up_gemv has applied it
    const LaunchShape shape = plan_gemv(target_, down, 1, 1);
    matmul::launch_gemv(*device_, matmul_gemv_, shape, down);
  }

  void launch_listed_down(MoeParams params, int likely_units) const {
    params.stage_bytes = stage_bytes(gemv_stage_bytes, kDown);
    const int output_strips = params.output.width / kStripRows;
    const int tiles = down_tiles(likely_units), dense_tiles = down_tiles(0);
    BlockShape down = gemv_shape(target_, output_strips, tiles, params.stage_bytes);
    // A warp keeps to one type, so each kind gets its share of the warps, and at least one.
    if (dense_tiles > 0) {
      if (down.warps == 1) down = {2, 2 * down.shared_bytes};
      params.dense_warps = std::clamp(down.warps * dense_tiles / tiles, 1, down.warps - 1);
    }
    launch(choices_[params.rows].kernels[1], output_strips, down, params);
  }

  void launch_gemm(MoeParams params) const {
    const bool routed = params.used > 0;
    const int search_bytes = kTokenAddressBytes + sizeof(BatchSearch) + params.experts * sizeof(int32_t);
    const bool fused =
        routed && params.rows <= kMaxDecodingRows && params.expert_outputs.width == params.output.width &&
        params.output.width <= arrivals_.count * 2 * kStripRows && search_bytes <= target_.block_shared_bytes;
    if (fused) {
      params.arrivals = arrivals_.counts;
    } else if (routed) {
      launch(moe_sort_, 1, {32, params.grouping_bytes()}, params);
    }
    const int batches = params.dense_batches + max_batches(params.rows);

    params.stage_bytes = std::max(stage_bytes(gemm_stage_bytes, kGate), stage_bytes(gemm_stage_bytes, kUp));
    const int strips = std::max(matrix(kDense, kGate).strips, params.max_units * matrix(kRouted, kGate).strips);
    BlockShape gate_up = gemm_shape(target_, strips, batches, params.rows, params.stage_bytes);
    if (fused) gate_up.shared_bytes = std::max(gate_up.shared_bytes, search_bytes);
    launch(choices_[params.rows].kernels[0], Grid(divide_up(strips, gate_up.warps), batches), gate_up, params);

    params.stage_bytes = stage_bytes(gemm_stage_bytes, kDown);
    for (; params.first_column < params.output.width; params.first_column += params.expert_outputs.width) {
      params.expert_outputs.width = std::min(params.expert_outputs.width, params.output.width - params.first_column);
      const int pairs = params.expert_outputs.width / (2 * kStripRows);
      const BlockShape down = gemm_shape(target_, pairs, batches, params.rows, params.stage_bytes);
      launch(choices_[params.rows].kernels[1], Grid(divide_up(pairs, down.warps), batches), down, params);
      if (!routed || fused) continue;
      const BlockShape sum = {std::min(divide_up(params.expert_outputs.width, 4 * kLanes), 4), 0};
      launch(moe_combine_, Grid(divide_up(params.expert_outputs.width, 4 * sum.threads()), params.rows), sum, params);
    }
  }

  Device* device_;
  Target target_;
  KernelChoices choices_;
  Arrivals arrivals_;
  MoeParams fixed_ = {};
  int held_experts_ = 0;
  ExpertStore* store_ = nullptr;
  int stored_layer_ = 0;
  Function matmul_gemv_, moe_sort_, moe_combine_;
};

}  // namespace

RowKernel<FusedMoe> prepare(Device& device, const FusedMoe& op) { return MoeKernel(device, op); }

}  // namespace octavo::cuda
