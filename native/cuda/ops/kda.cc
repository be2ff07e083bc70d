// In prefill the three kernels of kda_chunked.cu take the long runs, a slice of rows at a time, so that the chunks stay
// in the L2 cache between them. kda_recurrent.cu takes all other rows.
#include "generated/cuda_ops.h"
#include "kernels/cuda/kda/params.h"
#include "native/program/attention.h"
#include "native/program/recurrent.h"

namespace octavo::cuda {
namespace {

constexpr int kMinSliceRows = 256;

class KdaKernel {
 public:
  KdaKernel(Device& device, const Kda& op)
      : device_(device),
        recurrent_(device.context().function("kda_recurrent")),
        prepare_(device.context().function("kda_prepare")),
        scan_(device.context().function("kda_scan")),
        finish_(device.context().function("kda_finish")) {
    const int fitting = device.target().l2_bytes / 2 / (op.heads * sizeof(KdaChunk)) * kKdaChunk;
    slice_rows_ = std::min(op.rows.rows, std::max(fitting, kMinSliceRows));
    device.reserve_scratch(KdaParams::chunk_places(slice_rows_) * op.heads * sizeof(KdaChunk));
  }

  void operator()(Kda op, const Extent& extent) const {
    if (!is_prefill(extent)) return launch(op, extent, false);
    const int each = divide_up(extent.rows, divide_up(extent.rows, slice_rows_));
    Extent slice = extent;
    for (int done = 0; done < extent.rows; done += each, slice.first_row += each, op.skip_rows(each)) {
      slice.rows = std::min(each, extent.rows - done);
      launch(op, slice, slice.rows >= kKdaMinChunkedRows);
    }
  }

 private:
  void launch(const Kda& op, const Extent& extent, bool by_chunks) const {
    Context& context = device_.context();
    KdaParams p{problem_of(op, extent), runs_in(op.runs, extent), nullptr, {}};
    if (by_chunks) {
      p.chunks = reinterpret_cast<KdaChunk*>(device_.scratch());
      const Grid chunks(KdaParams::chunk_places(extent.rows), op.heads);
      context.launch(prepare_, chunks, kKdaThreads, 0, p);
      context.launch(scan_, Grid(p.run_count, op.heads, op.head_dim / kKdaStrip), kKdaScanThreads, 0, p);
      context.launch(finish_, chunks, kKdaThreads, 0, p);
    }
    const Grid grid =
        device_.prefetcher().with_spare_blocks(Grid(p.run_count, op.heads), 1, Prefetcher::kKda, p.prefetch);
    context.launch(recurrent_, grid, kKdaThreads, 0, p);
  }

  Device& device_;
  Function recurrent_, prepare_, scan_, finish_;
  int slice_rows_;
};

}  // namespace

Kernel prepare(Device& device, const MapRuns& op) {
  return [&context = device.context(), function = device.context().function("map_runs"), op](const Extent& extent) {
    const MapRunsParams params{problem_of(op), runs_in(op.runs, extent)};
    context.launch(function, divide_up(params.count, kMapRunsThreads), kMapRunsThreads, 0, params);
  };
}

RowKernel<Kda> prepare(Device& device, const Kda& op) {
  if (op.head_dim > kKdaDim || op.taps > kKdaMaxTaps) {
    throw std::runtime_error("a KDA head is " + std::to_string(op.head_dim) + " wide with " + std::to_string(op.taps) +
                             " taps, but the CUDA kernels serve at most " + std::to_string(kKdaDim) + " and " +
                             std::to_string(kKdaMaxTaps) + "; --device cpu serves others");
  }
  return KdaKernel(device, op);
}

}  // namespace octavo::cuda
