// What the matmul kernels' launch plans share.
#pragma once

#include <algorithm>

#include "generated/cuda_ops.h"
#include "kernels/cuda/matmul/params.h"
#include "kernels/cuda/operand.h"
#include "native/cuda/kernel_table.h"

namespace octavo::cuda::matmul {

constexpr int kLanes = 32;

// A matrix as the kernels see it.
PackedMatrix packed(const Matrix& matrix);
// The same for one that may be offloaded. Its tiles then lie where an `ExpertPlace` says.
PackedMatrix packed_experts(const Matrix& matrix);
// Of its exponents and mantissas.
size_t scale_bytes(const Matrix& matrix);

inline Rows rows_of(const Buffer& buffer) {
  return {buffer.as<uint8_t>(), static_cast<uint32_t>(buffer.row_bytes), buffer.width,
          buffer.format == Format::kOperand};
}

// Lays buffers out in scratch memory. With no memory, it only measures.
class ScratchLayout {
 public:
  explicit ScratchLayout(uint8_t* scratch) : base_(reinterpret_cast<uintptr_t>(scratch)) {}

  size_t bytes() const { return bytes_; }

  template <typename T>
  T* array(size_t count) {
    T* data = reinterpret_cast<T*>(base_ + bytes_);
    bytes_ += (count * sizeof(T) + 255) / 256 * 256;
    return data;
  }

  Rows floats(size_t rows, int width) { return {array<uint8_t>(rows * 4 * width), 4u * width, width, false}; }

  Rows operands(size_t rows, int width) {
    const uint32_t row_bytes = operand_row_size(width);
    return {array<uint8_t>(rows * row_bytes), row_bytes, width, true};
  }

 private:
  uintptr_t base_;
  size_t bytes_ = 0;
};

// Reserves what `plan(rows, layout)` lays out for any number of rows, since fewer rows can need more.
template <typename Plan>
void reserve_for_all_rows(Device& device, int max_rows, const Plan& plan) {
  for (int rows = 1; rows <= std::min(max_rows, kMaxLaunchRows); ++rows) {
    ScratchLayout layout(nullptr);
    plan(rows, layout);
    device.reserve_scratch(layout.bytes());
  }
}

struct BlockShape {
  int warps, shared_bytes;

  int threads() const { return warps * kLanes; }
};

// For `blocks` GEMV blocks that each sum `tiles` tiles, with a multiple of `warp_groups` warps. As many warps
// as let every block start at once, so long as each has three tiles over which to spread its fixed costs.
inline BlockShape gemv_shape(const Target& target, int blocks, int tiles, int stage_bytes, int warp_groups = 1) {
  // 128 registers a thread.
  constexpr int kResidentWarps = 16;
  const int warp_bytes = gemv_warp_bytes(stage_bytes), together = divide_up(blocks, target.multiprocessors);
  const int fitting = (target.multiprocessor_shared_bytes / together - target.reserved_shared_bytes()) / warp_bytes;
  const int most = std::min({fitting, kResidentWarps / together, kMaxMatmulWarps}) / warp_groups;
  const int warps = warp_groups * std::max(1, std::min(most, tiles / 3));
  return {warps, warps * warp_bytes};
}

// Scratch memory would not keep its zeros from one launch to the next. Launches follow one another, so all share these.
struct Arrivals {
  // One for each warp of a split-K grid, and enough for a MoE 32,768 wide that combines in its down GEMM.
  int count;
  uint32_t* counts;

  explicit Arrivals(Device& device)
      : count(std::max(device.target().multiprocessors * kMaxMatmulWarps, 1024)),
        counts(static_cast<uint32_t*>(device.allocate(count * sizeof(uint32_t)))) {}
};

struct LaunchShape {
  Grid grid;
  BlockShape block;
};

inline MatmulParams matmul_params(const Rows& input, int rows) {
  MatmulParams params = {};
  params.input = input, params.rows = rows;
  return params;
}

// Completes `params`, whose input, rows and first `parts` parts are given, for matmul_gemv.
inline LaunchShape plan_gemv(const Target& target, MatmulParams& params, int parts, int heads) {
  for (int i = 0; i < kMaxMatmulParts; ++i) {
    const PackedMatrix& weight = params.parts[i].weight;
    params.first_work[i + 1] = params.first_work[i] + (i < parts ? weight.strips : 0);
    if (i < parts) params.stage_bytes = std::max(params.stage_bytes, gemv_stage_bytes(weight));
  }
  const int strips = params.first_work[kMaxMatmulParts], tiles = params.parts[0].weight.row_tiles();
  return {Grid(strips, heads), gemv_shape(target, strips * heads, tiles, params.stage_bytes)};
}

inline void launch_gemv(Device& device, const Function& function, LaunchShape shape, MatmulParams params) {
  double bytes = 0;
  for (const MatmulParams::Part& part : params.parts) bytes += double(part.weight.strip_bytes) * part.weight.strips;
  const int resident = divide_up(shape.grid.x * shape.grid.y, device.target().multiprocessors);
  const Grid grid = device.prefetcher().with_spare_blocks(shape.grid, resident, Prefetcher::gemv(bytes * shape.grid.y),
                                                          params.prefetch);
  device.context().launch(function, grid, shape.block.threads(), shape.block.shared_bytes, params);
}

// For `repeats` times `pairs` pairs of strips in a GEMM. Wide blocks share their inputs among more warps, and
// narrow ones reach more multiprocessors.
inline BlockShape gemm_shape(const Target& target, int pairs, int repeats, int rows, int stage_bytes) {
  int warps = kMaxMatmulWarps;
  const auto shared_bytes = [&] { return gemm_input_bytes(rows) + 2 * warps * stage_bytes; };
  if (divide_up(pairs, warps) * repeats < target.multiprocessors) warps /= 2;
  while (shared_bytes() > target.block_shared_bytes) warps /= 2;
  warps = divide_up(pairs, divide_up(pairs, warps));
  return {warps, shared_bytes()};
}

// Into how many splits to divide `steps` steps along K, so that `blocks` blocks fill the GPU.
inline int k_splits(const Target& target, int blocks, int steps) {
  constexpr int kMinSteps = 4;
  return std::max(1, std::min(target.multiprocessors / blocks, steps / kMinSteps));
}

}  // namespace octavo::cuda::matmul
