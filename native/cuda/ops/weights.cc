// Loading weights: the host repacks a piece into one pinned buffer while the pieces before it are on their way.
#include <algorithm>
#include <bit>
#include <cmath>
#include <thread>

#include "native/cuda/experts/expert_store.h"
#include "native/cuda/ops/matmul_plan.h"

namespace octavo::cuda {
namespace {

// Below this, a thread costs more to start than it saves.
constexpr size_t kBytesPerThread = 512 << 10;
constexpr unsigned kMaxThreads = 8;

size_t strip_count(const Matrix& matrix) { return size_t(matrix.groups) * divide_up(matrix.rows, kStripRows); }

// The power of two in a tensor scale, as packed.h splits it.
int exponent_of(float scale) { return std::clamp(std::ilogb(scale), -64, 64); }

class Uploads {
 public:
  explicit Uploads(Device& device)
      : context_(device.context()),
        threads_(std::clamp(std::thread::hardware_concurrency() / device.tp_group().size(), 1u, kMaxThreads)) {
    for (Stage& stage : stages_) stage.sent = context_.create_event();
  }

  void send(const Matrix& matrix, const MatrixPiece& piece) {
    const PackedMatrix layout = matmul::packed_experts(matrix);
    const size_t rows = matrix.rows, group_rows = std::min(rows, piece.rows);
    const size_t group_strips = divide_up(group_rows, kStripRows), strips = piece.rows / group_rows * group_strips;
    const size_t tile_bytes = strips * layout.strip_bytes, exponent_bytes = strips * kStripRows;
    Stage& stage = stages_[pieces_++ % std::size(stages_)];
    if (stage.buffer.data) OCTAVO_CUDA(cuEventSynchronize, stage.sent);
    context_.reserve(stage.buffer, std::bit_ceil(tile_bytes + exponent_bytes));
    auto* staged = static_cast<uint8_t*>(stage.buffer.data);

    parallel_for(strips, tile_bytes, [&](size_t strip) {
      const size_t in_group = strip % group_strips * kStripRows, row = strip / group_strips * group_rows + in_group;
      const int exponent = matrix.scaled ? exponent_of(piece.scales[(piece.first_row + row) / rows]) : 0;
      pack_strip(layout, piece.blocks + row * matrix.file_row_bytes(),
                 std::min<size_t>(kStripRows, group_rows - in_group), exponent, staged + strip * layout.strip_bytes,
                 staged + tile_bytes + strip * kStripRows);
    });

    const unsigned first = piece.first_row / rows * layout.strips + piece.first_row % rows / kStripRows;
    const CUstream stream = context_.stream();
    if (matrix.offloaded) {
      for (size_t done = 0; done < strips; done += group_strips)
        ExpertStore::of(matrix).write_strips(matrix, first + done, group_strips, staged + done * layout.strip_bytes);
    } else {
      OCTAVO_CUDA(cuMemcpyHtoDAsync, address(layout.strip_tiles(first)), staged, tile_bytes, stream);
    }
    OCTAVO_CUDA(cuMemcpyHtoDAsync, address(layout.strip_exponents(first)), staged + tile_bytes, exponent_bytes, stream);
    OCTAVO_CUDA(cuEventRecord, stage.sent, stream);
  }

 private:
  struct Stage {
    PinnedBuffer buffer;
    CUevent sent = nullptr;
  };

  template <typename Pack>
  void parallel_for(size_t strips, size_t bytes, const Pack& pack) const {
    const size_t shares = std::clamp<size_t>(bytes / kBytesPerThread, 1, threads_);
    const auto pack_share = [&](size_t share) {
      for (size_t strip = strips * share / shares; strip < strips * (share + 1) / shares; ++strip) pack(strip);
    };
    std::vector<std::jthread> others;
    for (size_t share = 1; share < shares; ++share) others.emplace_back(pack_share, share);
    pack_share(0);
  }

  Context& context_;
  unsigned threads_;
  Stage stages_[3];
  size_t pieces_ = 0;
};

}  // namespace

PackedMatrix matmul::packed(const Matrix& matrix) {
  if (matrix.offloaded) throw std::runtime_error("only fused_moe's routed experts can be offloaded");
  return packed_experts(matrix);
}

PackedMatrix matmul::packed_experts(const Matrix& matrix) {
  const RunLayout layout = layout_of(matrix.type);
  const size_t strip_bytes = kStripRows * matrix.file_row_bytes();
  const auto* tiles = static_cast<const uint8_t*>(matrix.data);
  const uint8_t* exponents = tiles + (matrix.offloaded ? 0 : strip_count(matrix) * strip_bytes);
  const auto* mantissas = reinterpret_cast<const float*>(exponents + strip_count(matrix) * kStripRows);
  return {.tiles = tiles,
          .exponents = exponents,
          .mantissas = matrix.scaled ? mantissas : nullptr,
          .type = matrix.type,
          .rows = matrix.rows,
          .strips = divide_up(matrix.rows, kStripRows),
          .runs = matrix.cols / kRunWeights,
          .run_bytes = layout.run_bytes(),
          .header_bytes = layout.header_bytes(),
          .strip_bytes = static_cast<int32_t>(strip_bytes)};
}

size_t matmul::scale_bytes(const Matrix& matrix) {
  return strip_count(matrix) * kStripRows + matrix.scaled * matrix.groups * sizeof(float);
}

size_t Device::matrix_bytes(const Matrix& matrix) const {
  return strip_count(matrix) * kStripRows * matrix.file_row_bytes() + matmul::scale_bytes(matrix);
}

void Device::fill(const Matrix& matrix, const MatrixPiece& piece) {
  shared<Uploads>().send(matrix, piece);
  if (!matrix.scaled || piece.first_row > 0) return;
  std::vector<float> mantissas;
  for (const float scale : piece.scales) mantissas.push_back(std::ldexp(scale, -exponent_of(scale)));
  upload(const_cast<float*>(matmul::packed_experts(matrix).mantissas), mantissas.data(), piece.scales.size_bytes());
}

}  // namespace octavo::cuda
