#include "native/cpu/ops/products.h"

namespace octavo::cpu {
namespace {

// A batch of inputs is read again for every panel, so it should stay in the L2 cache.
constexpr size_t kBatchBytes = 512 << 10;
// A task is long enough to hide its start, and short enough that the threads finish together.
constexpr size_t kLeastTaskBytes = 32 << 10, kMostTaskBytes = 1 << 20;
constexpr int kTasksPerThread = 16;
constexpr int kRoundedPerTask = 32 << 10;

}  // namespace

Slices even_slices(int total, int limit) {
  const int count = (total + limit - 1) / limit;
  return {total, count > 1 ? (total + count - 1) / count : limit};
}

Rows round_rows(Device& device, Rows input, int count, int width, uint8_t* memory) {
  const Rows rounded{memory, rounded_bytes(width)};
  const Slices slices{count, std::max(1, kRoundedPerTask / width)};
  const auto round = OCTAVO_FOR_ISA(device.isa(), round_runs);
  device.pool().run(slices.count(), [&](int task, int) {
    for (int row = slices[task].first; row < slices[task].end; row++)
      round(input.floats(row), width, rounded.runs(row));
  });
  return rounded;
}

PackedMatrix::PackedMatrix(const Device& device, const Matrix& matrix)
    : layout_(device.isa(), matrix.type, matrix.cols),
      rows_(matrix.rows),
      cols_(matrix.cols),
      data_(static_cast<uint8_t*>(matrix.data)) {
  const Isa isa = device.isa();
  const Multiply int8 = OCTAVO_FOR_ISA(isa, int8_multiply)(matrix.type, isa == Isa::kAvx512Vnni);
  takes_rounded_ = device.int8_operands() && int8;
  kernel_ = takes_rounded_ ? int8 : OCTAVO_FOR_ISA(isa, float_multiply)(matrix.type);
  const size_t input_bytes = takes_rounded_ ? rounded_bytes(cols_) : cols_ * sizeof(float);
  batch_limit_ = kBatchBytes / input_bytes >= Product::kMaxInputs ? Product::kMaxInputs : Product::kMaxInputs / 2;
}

Slices PackedMatrix::slices(const ThreadPool& pool, size_t total_bytes, int depth) const {
  const size_t share = std::max(total_bytes / (pool.size() * kTasksPerThread), kLeastTaskBytes);
  const size_t rows = std::min(share / depth, kMostTaskBytes) / layout_.row_bytes();
  // Whole runs, which are whole panels too, so that a task can round what it has computed.
  return {rows_, std::max<int>(rows / kRun, 1) * kRun};
}

}  // namespace octavo::cpu
