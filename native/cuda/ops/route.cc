#include <stdexcept>

#include "native/cuda/ops/matmul_plan.h"

namespace octavo::cuda {
namespace {

using namespace matmul;

Grid logits_grid(const Target& target, Form form, const RouteParams& params) {
  const RouteTile tile = form == Form::kFusedGemm ? kBatchRouteTile : kPromptRouteTile;
  const int across = divide_up(params.experts, tile.experts), down = divide_up(params.rows, tile.rows);
  // A prompt's blocks have four warps, so a multiprocessor needs several to keep its schedulers busy.
  const int together = form == Form::kFusedGemm ? 1 : 4;
  return Grid(across, down,
              k_splits(target, divide_up(across * down, together), divide_up(params.hidden, RouteTile::kColumns)));
}

RouteParams params_of(const Route& op, uint32_t* arrivals) {
  return {.tokens = op.rows.as<Row>(),
          .input = op.input.as<float>(),
          .weight = op.weight.as<float>(),
          .bias = op.bias ? op.bias->as<float>() : nullptr,
          .logits = nullptr,
          .arrivals = arrivals,
          .chosen = op.experts.as<int32_t>(),
          .weights = op.weights.as<float>(),
          .rows = 0,
          .hidden = op.input.width,
          .experts = op.weight.rows,
          .used = op.experts.width,
          .groups = op.groups,
          .groups_used = op.groups_used,
          .splits = 0,
          .top_k_warps = 0,
          .scale = op.scale,
          .softmax = op.gate == RouterGate::kSoftmax,
          .normalize = op.normalize,
          .prefetch = {}};
}

RouteParams plan(const Target& target, Form form, RouteParams params, int rows, ScratchLayout& layout) {
  params.rows = rows;
  params.splits = form == Form::kGemv ? 1 : logits_grid(target, form, params).z;
  params.logits = layout.array<float>(size_t(params.splits) * rows * params.experts);
  return params;
}

}  // namespace

RowKernel<Route> prepare(Device& device, const Route& op) {
  const Target& target = device.target();
  const KernelChoices choices(device, "route");
  uint32_t* arrivals = device.shared<Arrivals>().counts;
  const RouteParams fixed = params_of(op, arrivals);
  const int warp_bytes = fixed.choice_words() * sizeof(uint32_t);
  if (fixed.hidden % 4 != 0) throw std::runtime_error("on a GPU, the router's width must be a multiple of 4");
  if (kMaxGemvRows * warp_bytes > choices[1].plan.shared_bytes) {
    throw std::runtime_error("this GPU's shared memory is too small to route among " + std::to_string(fixed.experts) +
                             " experts");
  }
  reserve_for_all_rows(device, op.input.rows, [&](int rows, ScratchLayout& layout) {
    plan(target, choices[rows].plan.form, fixed, rows, layout);
  });

  return [=, &device](const Route& op, const Extent& extent) {
    const KernelChoice& choice = choices[extent.rows];
    const Form form = choice.plan.form;
    ScratchLayout layout(device.scratch());
    RouteParams params = plan(target, form, params_of(op, arrivals), extent.rows, layout);
    Context& context = device.context();
    if (form == Form::kGemv) {
      const int warps = std::min(divide_up(params.hidden, 4 * kRouteLoads * kLanes), kMaxRouteWarps);
      const int blocks = divide_up(params.experts, kRouteExperts);
      const Grid grid =
          device.prefetcher().with_spare_blocks(blocks, 1, Prefetcher::route(extent.rows), params.prefetch);
      return context.launch(choice.kernels[0], grid, warps * kLanes, std::min(warps, kMaxGemvRows) * warp_bytes,
                            params);
    }
    const Grid grid = logits_grid(target, form, params);
    if (form == Form::kFusedGemm) {
      params.top_k_warps = std::min(kBatchRouteTile.rows, choice.plan.shared_bytes / warp_bytes);
      const int bytes = std::max(kBatchRouteTile.shared_bytes(), params.top_k_warps * warp_bytes);
      return context.launch(choice.kernels[0], grid, kBatchRouteTile.threads(), bytes, params);
    }
    constexpr int kWarps = 4;
    context.launch(choice.kernels[0], grid, kPromptRouteTile.threads(), kPromptRouteTile.shared_bytes(), params);
    context.launch(choice.kernels[1], divide_up(extent.rows, kWarps), kWarps * kLanes, kWarps * warp_bytes, params);
  };
}

}  // namespace octavo::cuda
