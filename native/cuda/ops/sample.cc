#include "generated/cuda_ops.h"
#include "native/cuda/collectives.h"
#include "native/program/sample_problem.h"

namespace octavo::cuda {

Kernel prepare(Device& device, const PickOutputs& op) {
  const PickOutputsParams params{op.step.as<int32_t>(), op.input.as<uint8_t>(), op.output.as<uint8_t>(),
                                 op.results ? op.results->as<uint32_t>() : nullptr,
                                 static_cast<int>(op.output.row_bytes)};
  return [&context = device.context(), function = device.context().function("pick_outputs"),
          params](const Extent& extent) { context.launch(function, extent.outputs, kPickThreads, 0, params); };
}

Kernel prepare(Device& device, const Sample& op) {
  Exchange& exchange = device.shared<Collectives>().exchange();
  const sampler::Problem problem = problem_of(op, device.tp_group());
  if (problem.vocabulary > kMaxSampledTokens) {
    throw std::runtime_error("a GPU samples from at most " + std::to_string(kMaxSampledTokens) + " tokens");
  }
  const size_t blocks = std::min(exchange.message_blocks(), op.logits.rows);
  device.reserve_scratch(blocks * (sizeof(sampler::Progress) + problem.tokens * (sizeof(float) + sizeof(int32_t))));
  return [&device, &exchange, problem, blocks](const Extent& extent) {
    SampleParams params{};
    params.problem = problem;
    params.paused = reinterpret_cast<sampler::Progress*>(device.scratch());
    params.values = reinterpret_cast<float*>(params.paused + blocks);
    params.uses = reinterpret_cast<int32_t*>(params.values + blocks * problem.tokens);
    exchange.sample(params, extent.outputs);
  };
}

}  // namespace octavo::cuda
