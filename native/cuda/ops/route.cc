#include <stdexcept>

#include "native/cuda/ops/product_plan.h"

namespace octavo::cuda {
namespace {

using namespace products;

Grid logits_grid(const RouteParams& params) {
  const RouteTile tile = params.rows <= kMostDecodingRows ? kBatchRouteTile : kPromptRouteTile;
  const int across = divide_up(params.experts, tile.experts), down = divide_up(params.rows, tile.rows);
  return Grid(across, down, column_splits(across * down, divide_up(params.hidden, RouteTile::kColumns)));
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
          .choosers = 0,
          .scale = op.scale,
          .softmax = op.gate == RouterGate::kSoftmax,
          .normalize = op.normalize};
}

RouteParams plan(RouteParams params, int rows, ScratchLayout& layout) {
  params.rows = rows;
  params.splits = rows <= kFewRows ? 1 : logits_grid(params).z;
  params.logits = layout.array<float>(size_t(params.splits) * rows * params.experts);
  return params;
}

}  // namespace

RowKernel<Route> prepare(Device& device, const Route& op) {
  uint32_t* arrivals = device.shared<Arrivals>().counts;
  const RouteParams fixed = params_of(op, arrivals);
  if (fixed.hidden % 4 != 0) throw std::runtime_error("on a GPU, the router's width must be a multiple of 4");
  reserve_for_all_rows(device, op.input.rows, [&](int rows, ScratchLayout& layout) { plan(fixed, rows, layout); });

  const size_t warp_bytes = fixed.choice_words() * sizeof(uint32_t);
  const Function few = device.context().function("route_few", kFewRows * warp_bytes);
  const Function logits = device.context().function("route_logits", kPromptRouteTile.shared_bytes());
  const int choosers = std::min<int>(kBatchRouteTile.rows, kBlockSharedBytes / warp_bytes);
  const size_t batch_bytes = std::max<size_t>(kBatchRouteTile.shared_bytes(), choosers * warp_bytes);
  const Function batch = device.context().function("route_batch", batch_bytes);
  const Function choose = device.context().function("route_choose", kFewRows * warp_bytes);
  return [=, &device](const Route& op, const Extent& extent) {
    ScratchLayout layout(device.scratch());
    RouteParams params = plan(params_of(op, arrivals), extent.rows, layout);
    Context& context = device.context();
    if (extent.rows <= kFewRows) {
      const int warps = std::min(divide_up(params.hidden, 4 * kRouteLoads * kLanes), kFewRows);
      return context.launch(few, params.experts, warps * kLanes, warps * warp_bytes, params);
    }
    if (extent.rows <= kMostDecodingRows) {
      params.choosers = choosers;
      return context.launch(batch, logits_grid(params), kBatchRouteTile.threads(), batch_bytes, params);
    }
    constexpr int kWarps = 4;
    context.launch(logits, logits_grid(params), kPromptRouteTile.threads(), kPromptRouteTile.shared_bytes(), params);
    context.launch(choose, divide_up(extent.rows, kWarps), kWarps * kLanes, kWarps * warp_bytes, params);
  };
}

}  // namespace octavo::cuda
