#include <algorithm>
#include <stdexcept>

#include "native/cuda/collectives.h"
#include "native/cuda/ops.h"
#include "native/cuda/ops/next_weights.h"

namespace octavo::cuda {

Kernel prepare(Device& device, const ReduceNorm& op, std::span<const Operation> following) {
  if (spans_of(op.residual.width) > kTwoShotChannels) throw std::runtime_error("a row outgrows the ranks' inboxes");
  ReduceNormParams params{};
  params.partial = op.partial ? op.partial->as<float>() : nullptr;
  params.residual = op.residual.as<float>();
  params.weight = op.weight.as<float>();
  params.output = op.output.as<uint8_t>();
  params.exact_output = op.exact_output ? op.exact_output->as<float>() : nullptr;
  params.width = op.residual.width;
  params.epsilon = op.epsilon;
  params.accumulate = op.accumulate;
  // The weights must outlast, in the cache, whatever else is read before their turn.
  params.next = next_weights(following, std::min(device.options().prefetch_bytes, device.l2_bytes() / 4));
  return [&collectives = device.shared<Collectives>(), fixed = params](const Extent& extent) {
    collectives.reduce_norm(from_row(fixed, extent.first_row), extent.rows);
  };
}

}  // namespace octavo::cuda
