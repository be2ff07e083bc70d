#include "generated/cuda_ops.h"
#include "kernels/cuda/attention/params.h"
#include "native/cuda/collectives.h"
#include "native/program/attention.h"

namespace octavo::cuda {

Kernel prepare(Device& device, const MapGathered& op) {
  return [&context = device.context(), function = device.context().function("map_gathered"), map = problem_of(op)](
             const Extent& extent) { context.launch(function, extent.rows, kMapGatheredThreads, 0, map); };
}

Kernel prepare(Device& device, const GatherKv& op) {
  require_own_shard(op.shards, device.tp_group().rank(), device.tp_group().size());
  if (op.shards.count == 1) throw std::runtime_error("there should be several shards");
  return [&exchange = device.shared<Collectives>().exchange(), op](const Extent& extent) {
    for (const auto& [cache, pool_size, page_rows, output] : op.parts) {
      exchange.all_gather(output.data, page_rows * cache.row_bytes, gathered_pages(op, extent) * op.shards.count,
                          op.shards.count, cache.data, op.pages.as<int32_t>());
    }
  };
}

}  // namespace octavo::cuda
