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
    context.launch(rows <= kFewRows ? streamed_ : tiled_, launch.grid, launch.block.threads(),
                   launch.block.shared_bytes, launch.params);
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
    Grid grid;
    BlockShape block;
  };

  Plan plan(int rows, ScratchLayout& layout) const {
    const bool few = rows <= kFewRows;
    ProjectParams params = {input_, {}, {}, rows, 0, 1};
    for (size_t i = 0; i < kMaxProjectParts; ++i) {
      params.first_work[i + 1] = params.first_work[i];
      if (i >= parts_.size()) continue;
      const PackedMatrix& weight = parts_[i].weight;
      params.parts[i] = parts_[i];
      params.first_work[i + 1] += few ? weight.strips : divide_up(weight.strips, 2);
      params.stage_bytes = std::max(params.stage_bytes, few ? streamed_stage_bytes(weight) : tiled_stage_bytes(weight));
    }

    const int work = params.first_work[kMaxProjectParts], row_tiles = divide_up(rows, kTileTokens);
    const auto& [weight, output] = parts_[0];
    const BlockShape block = few ? streamed_shape(work * heads_, weight.row_tiles(), params.stage_bytes)
                                 : tiled_shape(work, row_tiles * heads_, rows, params.stage_bytes);
    const int across = divide_up(work, block.warps);
    if (!few) params.splits = column_splits(across * row_tiles * heads_, weight.row_slabs());

    // No one warp sees the whole of an operand's block that lies across two heads.
    if (params.splits > 1 || (heads_ > 1 && output.operand && weight.rows % kOperandBlock != 0)) {
      for (size_t i = 0; i < parts_.size(); ++i) {
        params.parts[i].output = layout.floats(size_t(params.splits) * rows, parts_[i].output.width);
      }
    }
    return {params, few ? Grid(work, heads_) : Grid(across, row_tiles, heads_ * params.splits), block};
  }

  Device* device_;
  Rows input_;
  int heads_;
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
