#include "generated/cuda_ops.h"
#include "kernels/cuda/hyper/params.h"
#include "native/program/recurrent.h"

namespace octavo::cuda {
namespace {

using Params = HyperNormParams;
constexpr int kResidentBlocks = 2;

// Scratch memory would not keep its zeros from one launch to the next.
struct TileArrivals {
  uint32_t* counts;

  explicit TileArrivals(Device& device)
      : counts(static_cast<uint32_t*>(device.allocate(kMaxLaunchRows * sizeof(uint32_t)))) {}
};

}  // namespace

RowKernel<HyperNorm> prepare(Device& device, const HyperNorm& op) {
  Params base{};
  base.fn = op.gates ? op.gates->fn.as<float>() : nullptr;
  base.weight = op.weight.as<float>();
  base.arrivals = device.shared<TileArrivals>().counts;
  base.gates = gates_of(op);
  base.tile_rows = Params::kWarps;
  base.width = op.output.width;
  base.epsilon = op.epsilon;
  base.accumulate = op.accumulate;
  device.reserve_scratch(sizeof(float) * std::min(op.input.rows, kMaxLaunchRows) * base.slices() * Params::kSums);
  const Function function = device.context().function("hyper_norm", base.shared_bytes());
  return [&device, base, function](const HyperNorm& op, const Extent& extent) {
    Params p = base;
    p.input = op.input.as<float>();
    p.streams = op.streams.as<float>();
    p.mix = op.mix.as<float>();
    p.exact_output = op.exact_output ? op.exact_output->as<float>() : nullptr;
    p.output = op.output.as<uint8_t>();
    p.partials = reinterpret_cast<float*>(device.scratch());
    p.rows = extent.rows;
    // A tile's rows end one after another, so it has no more than it takes for all blocks to start at once.
    const int tiles = std::max(1, kResidentBlocks * device.target().multiprocessors / p.slices());
    p.tile_rows = std::min(Params::kWarps, divide_up(p.rows, tiles));
    const Grid grid = device.prefetcher().with_spare_blocks(Grid(p.slices(), divide_up(p.rows, p.tile_rows)),
                                                            kResidentBlocks, Prefetcher::kHyperNorm, p.prefetch);
    device.context().launch(function, grid, Params::kThreads, p.shared_bytes(), p);
  };
}

}  // namespace octavo::cuda
