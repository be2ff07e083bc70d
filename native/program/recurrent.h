// What the two back ends' operations on recurrent state and residual streams have in common.
#pragma once

#include "generated/ops.h"
#include "kernels/hyper_gates.h"
#include "kernels/kda.h"

namespace octavo {

inline RunMap problem_of(const MapRuns& op) {
  return {op.step.as<StepHeader>(), op.rows.as<Row>(), op.runs.as<Run>(), op.committed.as<int32_t>()};
}

// How many entries of `runs` a launch has to look at.
inline int runs_in(const Buffer& runs, const Extent& extent) {
  return std::min({runs.rows, extent.runs, extent.first_row + extent.rows});
}

inline KdaProblem problem_of(const Kda& op, const Extent& extent) {
  const size_t first_channel = size_t(op.first_head) * op.head_dim;
  const auto taps_of = [&](int kind) { return op.convolutions[kind].taps.row<float>(first_channel); };
  return {.step = op.step.as<StepHeader>(),
          .runs = op.runs.as<Run>(),
          .rows = op.rows.as<Row>(),
          .inputs = {op.queries.as<float>(), op.keys.as<float>(), op.values.as<float>(), op.forget.as<float>()},
          .beta = op.beta.as<float>(),
          .gate = op.gate.as<float>(),
          .output = op.output.as<uint8_t>(),
          .first_row = extent.first_row,
          .end_row = extent.first_row + extent.rows,
          .convolutions = {taps_of(kKdaQuery), taps_of(kKdaKey), taps_of(kKdaValue)},
          .rates = op.rates.as<float>() + op.first_head,
          .forget_bias = op.forget_bias.as<float>() + first_channel,
          .norm = op.norm.as<float>(),
          .state = op.state.as<float>(),
          .snapshots = op.snapshots ? op.snapshots->as<float>() : nullptr,
          .pending = op.pending.as<float>(),
          .heads = op.heads,
          .dim = op.head_dim,
          .taps = op.taps,
          .pending_positions = op.pending.width / (op.heads * 4 * (op.head_dim + 1)),
          .gate_bound = op.gate_bound,
          .epsilon = op.epsilon};
}

// The kernels leave the norm out where it has no weight.
inline AllReduceRmsNorm without_norm(const AllReduceSum& op) {
  AllReduceRmsNorm whole{};
  whole.partial = op.partial;
  whole.residual = op.output;
  return whole;
}

inline HyperGates gates_of(const HyperNorm& op) {
  if (!op.gates) return {nullptr, nullptr, op.count, 0, 0};
  return {op.gates->base.as<float>(), op.gates->scale.as<float>(), op.count, op.gates->iterations,
          op.gates->sum_epsilon};
}

}  // namespace octavo
