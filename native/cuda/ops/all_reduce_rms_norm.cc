#include <stdexcept>

#include "generated/cuda_ops.h"
#include "native/cuda/collectives.h"
#include "native/program/recurrent.h"

namespace octavo::cuda {

RowKernel<AllReduceRmsNorm> prepare(Device& device, const AllReduceRmsNorm& op) {
  if (spans_of(op.residual.width) > kTwoShotChannels)
    throw std::runtime_error("a row is too large for the ranks' receive buffers");
  return [&collectives = device.shared<Collectives>()](const AllReduceRmsNorm& op, const Extent& extent) {
    AllReduceParams params{};
    params.partial = op.partial ? op.partial->as<float>() : nullptr;
    params.residual = op.residual.as<float>();
    params.weight = op.weight.as<float>();
    params.output = op.output.as<uint8_t>();
    params.exact_output = op.exact_output ? op.exact_output->as<float>() : nullptr;
    params.width = op.residual.width;
    params.epsilon = op.epsilon;
    params.accumulate = op.accumulate;
    collectives.all_reduce_rms_norm(params, extent.rows);
  };
}

RowKernel<AllReduceSum> prepare(Device& device, const AllReduceSum& op) {
  return [kernel = prepare(device, without_norm(op))](const AllReduceSum& op, const Extent& extent) {
    kernel(without_norm(op), extent);
  };
}

}  // namespace octavo::cuda
