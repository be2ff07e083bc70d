// embed, project and project_heads on a GPU.
#include <array>

#include "native/cuda/ops/product_plan.h"

namespace octavo::cuda {
namespace {

using namespace products;

class Projection {
 public:
  Projection(Device& device, const Buffer& input, std::span<const Project::Part> parts)
      : device_(&device),
        input_(rows_of(input)),
        heads_(parts[0].weight.groups),
        meetings_(device.shared<Meetings>().all),
        arrivals_(device.shared<Arrivals>().counts),
        choices_(device, "project"),
        narrow_rows_(device.context().function("narrow_rows")) {
    int most_rows = input.rows;
    for (const Project::Part& part : parts) {
      parts_.push_back({packed(part.weight), rows_of(part.output)});
      most_rows = std::min(most_rows, part.output.rows);
    }
    reserve_for_all_rows(device, most_rows, [&](int rows, ScratchLayout& layout) { plan(rows, layout); });
  }

  void launch(const Buffer& input, std::span<const Project::Part> parts, int rows) const {
    ScratchLayout layout(device_->scratch());
    Plan launch = plan(rows, layout);
    launch.params.input = rows_of(input);
    for (size_t i = 0; i < parts.size() && !straddles(); ++i) launch.params.parts[i].output = rows_of(parts[i].output);
    Context& context = device_->context();
    const auto [grid, block] = launch.shape;
    context.launch(choices_[rows].kernels[0], grid, block.threads(), block.shared_bytes, launch.params);
    if (!straddles()) return;

    const NarrowRowsParams narrowing = {launch.params.parts[0].output, rows_of(parts[0].output)};
    constexpr int kThreads = 256;
    context.launch(narrow_rows_, Grid(divide_up(narrowing.operands.width, kThreads), rows), kThreads, 0, narrowing);
  }

 private:
  struct Plan {
    ProjectParams params;
    LaunchShape shape;
  };

  LaunchShape plan_tiled(ProjectParams& params, ScratchLayout& layout) const {
    for (size_t i = 0; i < kMaxProjectParts; ++i) {
      params.first_work[i + 1] = params.first_work[i];
      if (i >= parts_.size()) continue;
      params.first_work[i + 1] += divide_up(parts_[i].weight.strips, 2);
      params.stage_bytes = std::max(params.stage_bytes, tiled_stage_bytes(parts_[i].weight));
    }
    const int pairs = params.first_work[kMaxProjectParts], row_tiles = divide_up(params.rows, kTileTokens);
    const BlockShape block = tiled_shape(device_->target(), pairs, row_tiles * heads_, params.rows, params.stage_bytes);
    const int across = divide_up(pairs, block.warps);
    params.splits = column_splits(device_->target(), across * row_tiles * heads_, parts_[0].weight.row_slabs());
    if (params.splits > 1) {
      params.split_sums = layout.array<float>(size_t(heads_) * row_tiles * pairs * params.splits * kSplitSumFloats);
      params.arrivals = arrivals_;
    }
    return {Grid(across, row_tiles, heads_ * params.splits), block};
  }

  // No one warp sees the whole of an operand's block that lies across two heads.
  bool straddles() const {
    const auto& [weight, output] = parts_[0];
    return heads_ > 1 && output.operand && weight.rows % kOperandBlock != 0;
  }

  Plan plan(int rows, ScratchLayout& layout) const {
    ProjectParams params = project_params(input_, rows);
    std::ranges::copy(parts_, params.parts);
    const LaunchShape shape = choices_[rows].plan.form == Form::kGemv
                                  ? plan_streamed(device_->target(), params, parts_.size(), heads_, meetings_)
                                  : plan_tiled(params, layout);
    if (straddles()) params.parts[0].output = layout.floats(rows, parts_[0].output.width);
    return {params, shape};
  }

  Device* device_;
  Rows input_;
  int heads_;
  Meeting* meetings_;
  uint32_t* arrivals_;
  std::vector<ProjectParams::Part> parts_;
  KernelChoices choices_;
  Function narrow_rows_;
};

std::array<Project::Part, 1> parts_of(const ProjectHeads& op) { return {{{.weight = op.weight, .output = op.output}}}; }

}  // namespace

RowKernel<Project> prepare(Device& device, const Project& op) {
  if (op.parts.size() > kMaxProjectParts) {
    throw std::runtime_error("a GPU projects through at most " + std::to_string(kMaxProjectParts) + " weights at once");
  }
  return [projection = Projection(device, op.input, op.parts)](const Project& op, const Extent& extent) {
    projection.launch(op.input, op.parts, extent.rows);
  };
}

RowKernel<ProjectHeads> prepare(Device& device, const ProjectHeads& op) {
  return [projection = Projection(device, op.input, parts_of(op))](const ProjectHeads& op, const Extent& extent) {
    projection.launch(op.input, parts_of(op), extent.rows);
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
