#include "native/cuda/ops/next_weights.h"

#include <algorithm>

#include "native/cuda/ops.h"

namespace octavo::cuda {

NextWeights next_weights(std::span<const Operation> following, size_t budget) {
  NextWeights next{};
  const auto add = [&](const void* data, size_t size) {
    const size_t bytes = std::min(size, budget);
    if (bytes == 0 || next.count == NextWeights::kMostRanges) return;
    next.ranges[next.count++] = {static_cast<const uint8_t*>(data), static_cast<uint32_t>(bytes)};
    budget -= bytes;
  };
  const auto add_matrix = [&](const Matrix& matrix) { add(matrix.data, packed_bytes(matrix)); };

  for (const Operation& operation : following) {
    if (std::holds_alternative<ReduceNorm>(operation)) break;
    if (const auto* project = std::get_if<Project>(&operation)) {
      for (const Project::Part& part : project->parts) add_matrix(part.weight);
    } else if (const auto* heads = std::get_if<ProjectHeads>(&operation)) {
      add_matrix(heads->weight);
    } else if (const auto* route = std::get_if<Route>(&operation)) {
      add(route->weight.data, route->weight.rows * route->weight.row_bytes);
    } else if (const auto* feed = std::get_if<FeedForward>(&operation); feed && feed->dense) {
      // Which routed experts it will read is not known yet.
      for (const Matrix& matrix : {feed->dense->gate, feed->dense->up, feed->dense->down}) add_matrix(matrix);
    }
  }
  return next;
}

}  // namespace octavo::cuda
