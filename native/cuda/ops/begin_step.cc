#include "generated/cuda_ops.h"
#include "kernels/cuda/attention/params.h"
#include "native/program/attention.h"

namespace octavo::cuda {

Kernel prepare(Device& device, const BeginStep& op) {
  return [&device, op, function = device.context().function("begin_step")](const Extent& extent) {
    const BeginStepParams params{.step = op.step.as<StepHeader>(),
                                 .rows = op.paging.rows.as<Row>(),
                                 .table = page_table_of(op.paging),
                                 .earlier = earlier_samples_of(op),
                                 .token_cache = op.token_cache.as<int32_t>(),
                                 .frequencies = op.frequencies.as<float>(),
                                 .cos_sin = op.cos_sin.as<float>(),
                                 .launched_rows = extent.rows,
                                 .pairs = op.frequencies.width,
                                 .shards = key_shard_of(op.shards).count,
                                 .own_table = op.shards ? page_table_of(*op.shards) : page_table_of(op.paging)};
    const int blocks = 1 + divide_up(extent.rows * params.pairs, BeginStepParams::kThreads);
    device.context().launch(function, blocks, BeginStepParams::kThreads, 0, params);
  };
}

}  // namespace octavo::cuda
