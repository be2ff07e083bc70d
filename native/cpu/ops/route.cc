#include "generated/cpu_ops.h"
#include "kernels/cpu/router.h"
#include "native/cpu/ops/matmul_plan.h"

namespace octavo::cpu {
namespace {

constexpr int kExpertsPerTask = 16, kRowsPerTask = 16;

}  // namespace

Kernel prepare(Device& device, const Route& op) {
  const RouterRule rule{.experts = op.weight.rows,
                        .used = op.experts.width,
                        .softmax = op.gate == RouterGate::kSoftmax,
                        .bias = op.bias ? op.bias->as<float>() : nullptr,
                        .groups = op.groups,
                        .groups_used = op.groups_used,
                        .normalize = op.normalize,
                        .scale = op.scale};
  // For each row, its logits and then the workspace.
  const int stride = rule.experts + rule.workspace_floats();
  device.reserve_scratch(sizeof(float) * op.input.rows * stride);
  const auto compute_logits = OCTAVO_FOR_ISA(device.isa(), router_logits);

  return [=, &device](const Extent& extent) {
    const Rows logits{device.scratch(), stride * sizeof(float)};
    const Slices batches{extent.rows, kRowsPerTask}, slices{rule.experts, kExpertsPerTask};
    device.pool().run(batches.count() * slices.count(), [&](int task, int) {
      const Range rows = batches[task / slices.count()], experts = slices[task % slices.count()];
      compute_logits({op.input.row<float>(rows.first), rows.size(), op.weight.row<float>(experts.first), experts.size(),
                      op.input.width, logits.floats(rows.first) + experts.first, stride});
    });
    device.pool().for_each(extent.rows, kRowsPerTask, [&](int row, int) {
      int32_t* experts = op.experts.row<int32_t>(row);
      float* weights = op.weights.row<float>(row);
      if (op.rows.row<Row>(row)->position >= 0) {
        choose_experts(rule, logits.floats(row), logits.floats(row) + rule.experts, experts, weights);
      } else {
        std::fill_n(experts, rule.used, -1);
        std::fill_n(weights, rule.used, 0.0f);
      }
    });
  };
}

}  // namespace octavo::cpu
