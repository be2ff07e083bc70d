#include <algorithm>
#include <stdexcept>

#include "generated/cuda_ops.h"
#include "native/cuda/collectives.h"

namespace octavo::cuda {
namespace {

size_t bytes_of(const Device& device, const Matrix& matrix) { return device.matrix_bytes(matrix); }
size_t bytes_of(const Device&, const Buffer& buffer) { return buffer.rows * buffer.row_bytes; }

// The first `budget` bytes of the weights that the operations before the next all-reduce are sure to read.
NextWeights next_weights(const Device& device, size_t budget) {
  NextWeights next{};
  const auto add = [&](const auto& weight) {
    const size_t bytes = std::min(bytes_of(device, weight), budget);
    if (bytes == 0 || next.count == NextWeights::kMaxRanges) return;
    next.ranges[next.count++] = {static_cast<const uint8_t*>(weight.data), static_cast<uint32_t>(bytes)};
    budget -= bytes;
  };
  for (const Operation& operation : device.following()) {
    if (scope_of(operation) == Scope::kAllReduce) break;
    std::visit([&](const auto& op) { op.for_each_prefetched(add); }, operation);
  }
  return next;
}

}  // namespace

RowKernel<AllReduceRmsNorm> prepare(Device& device, const AllReduceRmsNorm& op) {
  if (spans_of(op.residual.width) > kTwoShotChannels)
    throw std::runtime_error("a row is too large for the ranks' receive buffers");
  // The weights must outlast, in the cache, whatever else is read before they are used.
  const size_t budget = std::min<size_t>(device.options().prefetch_bytes, device.target().l2_bytes / 4);
  return [&collectives = device.shared<Collectives>(), next = next_weights(device, budget)](const AllReduceRmsNorm& op,
                                                                                            const Extent& extent) {
    AllReduceParams params{};
    params.partial = op.partial ? op.partial->as<float>() : nullptr;
    params.residual = op.residual.as<float>();
    params.weight = op.weight.as<float>();
    params.output = op.output.as<uint8_t>();
    params.exact_output = op.exact_output ? op.exact_output->as<float>() : nullptr;
    params.width = op.residual.width;
    params.epsilon = op.epsilon;
    params.accumulate = op.accumulate;
    params.next = next;
    collectives.all_reduce_rms_norm(params, extent.rows);
  };
}

}  // namespace octavo::cuda
