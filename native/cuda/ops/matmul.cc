// embed, matmul and batched_matmul on a GPU.
#include <array>

#include "native/cuda/ops/matmul_plan.h"
#include "native/program/matmul_parts.h"

namespace octavo::cuda {
namespace {

using namespace matmul;

class MatmulKernel {
 public:
  MatmulKernel(Device& device, const Buffer& input, std::span<const Matmul::Part> parts)
      : device_(&device),
        input_(rows_of(input)),
        heads_(parts[0].weight.groups),
        arrivals_(device.shared<Arrivals>().counts),
        choices_(device, "matmul"),
        cast_to_operand_(device.context().function("cast_to_operand")) {
    int max_rows = input.rows;
    for (const Matmul::Part& part : parts) {
      parts_.push_back({packed(part.weight), rows_of(part.output)});
      max_rows = std::min(max_rows, part.output.rows);
    }
    reserve_for_all_rows(device, max_rows, [&](int rows, ScratchLayout& layout) { plan(rows, layout); });
  }

  void launch(const Buffer& input, std::span<const Matmul::Part> parts, int rows) const {
    ScratchLayout layout(device_->scratch());
    Plan launch = plan(rows, layout);
    launch.params.input = rows_of(input);
    for (size_t i = 0; i < parts.size() && !straddles(); ++i) {
      launch.params.parts[i].output = rows_of(parts[i].output);
      launch.params.parts[i].input_offset = address(parts[i].own_input.value_or(input).data) - address(input.data);
    }
    Context& context = device_->context();
    const auto [grid, block] = launch.shape;
    const KernelChoice& choice = choices_[rows];
    if (choice.plan.form == Form::kGemv)
      launch_gemv(*device_, choice.kernels[0], launch.shape, launch.params);
    else
      context.launch(choice.kernels[0], grid, block.threads(), block.shared_bytes, launch.params);
    if (!straddles()) return;

    const CastToOperandParams cast = {launch.params.parts[0].output, rows_of(parts[0].output)};
    constexpr int kThreads = 256;
    context.launch(cast_to_operand_, Grid(divide_up(cast.operands.width, kThreads), rows), kThreads, 0, cast);
  }

 private:
  struct Plan {
    MatmulParams params;
    LaunchShape shape;
  };

  LaunchShape plan_gemm(MatmulParams& params, ScratchLayout& layout) const {
    for (size_t i = 0; i < kMaxMatmulParts; ++i) {
      params.first_work[i + 1] = params.first_work[i];
      if (i >= parts_.size()) continue;
      params.first_work[i + 1] += divide_up(parts_[i].weight.strips, 2);
      params.stage_bytes = std::max(params.stage_bytes, gemm_stage_bytes(parts_[i].weight));
    }
    const int pairs = params.first_work[kMaxMatmulParts], row_tiles = divide_up(params.rows, kGemmTokens);
    const BlockShape block = gemm_shape(device_->target(), pairs, row_tiles * heads_, params.rows, params.stage_bytes);
    const int across = divide_up(pairs, block.warps);
    params.splits = k_splits(device_->target(), across * row_tiles * heads_, parts_[0].weight.row_slabs());
    if (params.splits > 1) {
      params.split_k_partials =
          layout.array<float>(size_t(heads_) * row_tiles * pairs * params.splits * kSplitKPartialFloats);
      params.arrivals = arrivals_;
    }
    return {Grid(across, row_tiles, heads_ * params.splits), block};
  }

  // No one warp sees the whole of an operand's block that lies across two heads.
  bool straddles() const {
    return heads_ > 1 && parts_[0].output.operand && parts_[0].weight.rows % kOperandBlock != 0;
  }

  Plan plan(int rows, ScratchLayout& layout) const {
    MatmulParams params = matmul_params(input_, rows);
    std::ranges::copy(parts_, params.parts);
    const LaunchShape shape = choices_[rows].plan.form == Form::kGemv
                                  ? plan_gemv(device_->target(), params, parts_.size(), heads_)
                                  : plan_gemm(params, layout);
    if (straddles()) params.parts[0].output = layout.floats(rows, parts_[0].output.width);
    return {params, shape};
  }

  Device* device_;
  Rows input_;
  int heads_;
  uint32_t* arrivals_;
  std::vector<MatmulParams::Part> parts_;
  KernelChoices choices_;
  Function cast_to_operand_;
};

std::array<Matmul::Part, 1> parts_of(const BatchedMatmul& op) { return {{{op.weight, op.output, std::nullopt}}}; }

// A GEMM's warps share one input. Its stages fit its widest type, so in prefill one small float weight would leave the
// others a quarter of their warps.
std::vector<Matmul> split_for_gemm(const Matmul& op, bool by_kind) {
  std::vector<Matmul> split;
  for (const Matmul& its : split_by_input(op)) {
    for (const bool staged : {false, true}) {
      Matmul kind = its;
      std::erase_if(kind.parts, [&](const Matmul::Part& part) {
        return (by_kind && is_staged(packed(part.weight).tile_bytes())) != staged;
      });
      if (!kind.parts.empty()) split.push_back(kind);
    }
  }
  return split;
}

}  // namespace

RowKernel<Matmul> prepare(Device& device, const Matmul& op) {
  if (op.parts.size() > kMaxMatmulParts) {
    throw std::runtime_error("a GPU multiplies by at most " + std::to_string(kMaxMatmulParts) + " weights at once");
  }
  std::array<std::vector<MatmulKernel>, 2> gemms;
  for (const bool by_kind : {false, true}) {
    const std::vector<Matmul> split = split_for_gemm(op, by_kind);
    for (size_t i = 0; split.size() > 1 && i < split.size(); i++)
      gemms[by_kind].emplace_back(device, split[i].input, split[i].parts);
  }
  return [together = MatmulKernel(device, op.input, op.parts), gemms](const Matmul& op, const Extent& extent) {
    const bool by_kind = extent.rows > kMaxDecodingRows;
    if (extent.rows <= kMaxGemvRows || gemms[by_kind].empty()) return together.launch(op.input, op.parts, extent.rows);
    const std::vector<Matmul> split = split_for_gemm(op, by_kind);
    for (size_t i = 0; i < split.size(); i++) gemms[by_kind][i].launch(split[i].input, split[i].parts, extent.rows);
  };
}

RowKernel<BatchedMatmul> prepare(Device& device, const BatchedMatmul& op) {
  return [kernel = MatmulKernel(device, op.input, parts_of(op))](const BatchedMatmul& op, const Extent& extent) {
    kernel.launch(op.input, parts_of(op), extent.rows);
  };
}

Kernel prepare(Device& device, const Embed& op) {
  const EmbedParams params = {op.rows.as<Row>(), packed(op.table), op.first_token, rows_of(op.output)};
  const int threads = std::min(divide_up(params.table.runs, kLanes) * kLanes, 256);
  return [&device, params, threads, embed = device.context().function("embed")](const Extent& extent) {
    device.context().launch(embed, extent.rows, threads, 0, params);
  };
}

}  // namespace octavo::cuda
