// embed, project and project_heads on a GPU.
#include "native/cuda/ops/product_plan.h"

namespace octavo::cuda {
namespace {

using namespace products;

static_assert(Project::kMaxParts == kMaxProjectParts);

class Projection {
 public:
  Projection(Device& device, const Buffer& input, const std::vector<Project::Part>& parts)
      : device_(&device),
        input_(rows_of(input)),
        heads_(parts[0].weight.groups),
        meetings_(device.shared<Meetings>().all),
        streamed_(device.context().function("project_streamed", kBlockSharedBytes)),
        tiled_(device.context().function("project_tiled", kBlockSharedBytes)),
        sum_splits_(device.context().function("sum_splits")) {
    int most_rows = input.rows;
    for (const auto& [weight, output] : parts) {
      parts_.push_back({packed(weight), rows_of(output)});
      most_rows = std::min(most_rows, output.rows);
    }
    reserve_for_all_rows(device, most_rows, [&](int rows, ScratchLayout& layout) { plan(rows, layout); });
  }

  void launch(int rows, const Extent& extent) const {
    ScratchLayout layout(device_->scratch());
    Plan launch = plan(rows, layout);
    const bool sums_follow = layout.bytes() > 0;
    skip_rows(launch.params.input, extent);
    for (size_t i = 0; i < parts_.size() && !sums_follow; ++i) skip_rows(launch.params.parts[i].output, extent);
    Context& context = device_->context();
    context.launch(rows <= kFewRows ? streamed_ : tiled_, launch.shape.grid, launch.shape.block.threads(),
                   launch.shape.block.shared_bytes, launch.params);
    if (!sums_follow) return;

    SumSplitsParams sums = {{}, {}, rows, launch.params.splits};
    int widest = 0;
    for (size_t i = 0; i < parts_.size(); ++i) {
      sums.sums[i] = launch.params.parts[i].output;
      sums.outputs[i] = parts_[i].output;
      skip_rows(sums.outputs[i], extent);
      widest = std::max(widest, parts_[i].output.width);
    }
    constexpr int kThreads = 256;
    context.launch(sum_splits_, Grid(divide_up(widest, kThreads), rows, parts_.size()), kThreads, 0, sums);
  }

 private:
  struct Plan {
    ProjectParams params;
    LaunchShape shape;
  };

  LaunchShape plan_tiled(ProjectParams& params) const {
    for (size_t i = 0; i < kMaxProjectParts; ++i) {
      params.first_work[i + 1] = params.first_work[i];
      if (i >= parts_.size()) continue;
      params.first_work[i + 1] += divide_up(parts_[i].weight.strips, 2);
      params.stage_bytes = std::max(params.stage_bytes, tiled_stage_bytes(parts_[i].weight));
    }
    const int pairs = params.first_work[kMaxProjectParts], row_tiles = divide_up(params.rows, kTileTokens);
    const BlockShape block = tiled_shape(pairs, row_tiles * heads_, params.rows, params.stage_bytes);
    const int across = divide_up(pairs, block.warps);
    params.splits = column_splits(across * row_tiles * heads_, parts_[0].weight.row_slabs());
    return {Grid(across, row_tiles, heads_ * params.splits), block};
  }

  Plan plan(int rows, ScratchLayout& layout) const {
    ProjectParams params = {input_, {}, {}, rows, 0, {}, 1};
    std::ranges::copy(parts_, params.parts);
    const LaunchShape shape =
        rows <= kFewRows ? plan_streamed(params, parts_.size(), heads_, meetings_) : plan_tiled(params);

    const auto& [weight, output] = parts_[0];
    // No one warp sees the whole of an operand's block that lies across two heads.
    if (params.splits > 1 || (heads_ > 1 && output.operand && weight.rows % kOperandBlock != 0)) {
      for (size_t i = 0; i < parts_.size(); ++i) {
        params.parts[i].output = layout.floats(size_t(params.splits) * rows, parts_[i].output.width);
      }
    }
    return {params, shape};
  }

  Device* device_;
  Rows input_;
  int heads_;
  Meeting* meetings_;
  std::vector<ProjectParams::Part> parts_;
  Function streamed_, tiled_, sum_splits_;
};

}  // namespace

Kernel prepare(Device& device, const Project& op) {
  return [op, projection = Projection(device, op.input, op.parts)](const Extent& extent) {
    projection.launch(op.rows(extent), extent);
  };
}

Kernel prepare(Device& device, const ProjectHeads& op) {
  return [projection = Projection(device, op.input, {{op.weight, op.output}})](const Extent& extent) {
    projection.launch(extent.rows, extent);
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
