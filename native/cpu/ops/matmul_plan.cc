#include "native/cpu/ops/matmul_plan.h"

namespace octavo::cpu {
namespace {

// A batch of inputs is read again for every panel, so it should stay in the L2 cache.
constexpr size_t kBatchBytes = 512 << 10;
// A task is long enough to hide its start, and short enough that the threads finish together.
constexpr size_t kMinTaskBytes = 32 << 10, kMaxTaskBytes = 1 << 20;
constexpr int kTasksPerThread = 16;
constexpr int kValuesPerTask = 32 << 10;

}  // namespace

Slices even_slices(int total, int limit) {
  const int count = (total + limit - 1) / limit;
  return {total, count > 1 ? (total + count - 1) / count : limit};
}

ActivationFormat ActivationFormat::of(Isa isa, Operands operands) {
  if (operands == Operands::kInt8) return {operands, sizeof(Int8Run), OCTAVO_FOR_ISA(isa, make_int8_runs)};
  if (operands == Operands::kInt16) return {operands, sizeof(Int16Run), OCTAVO_FOR_ISA(isa, make_int16_runs)};
  return {operands, sizeof(FloatRun), OCTAVO_FOR_ISA(isa, make_float_runs)};
}

ActivationFormat ActivationFormat::of(const Device& device, bool precise) {
  return of(device.isa(), precise && device.operands() == Operands::kInt8 ? Operands::kInt16 : device.operands());
}

Rows runs_in_scratch(Device& device, const ActivationFormat& format, Rows input, int count, int width) {
  const Rows runs{device.scratch(), format.bytes(width)};
  const int grain = std::max(1, kValuesPerTask / width);
  device.pool().for_each(count, grain, [&](int row, int) { format.make(input.floats(row), width, runs[row]); });
  return runs;
}

PackedMatrix::PackedMatrix(const Device& device, const Matrix& matrix, const ActivationFormat& format)
    : layout_(device.isa(), matrix.type, matrix.cols),
      rows_(matrix.rows),
      cols_(matrix.cols),
      data_(static_cast<uint8_t*>(matrix.data)),
      scales_(matrix.scaled ? reinterpret_cast<float*>(panels(matrix.groups, 0)) : nullptr),
      kernel_(OCTAVO_FOR_ISA(device.isa(), matmul_for)(matrix.type, format.operands, device.isa() == Isa::kAvx512Vnni)),
      takes_runs_(is_quantized(matrix.type)),
      input_bytes_(takes_runs_ ? format.bytes(cols_) : cols_ * sizeof(float)),
      batch_limit_(input_bytes_ * MatmulArgs::kMaxInputs <= kBatchBytes ? MatmulArgs::kMaxInputs
                                                                        : MatmulArgs::kMaxInputs / 2) {}

Slices PackedMatrix::slices(const ThreadPool& pool, size_t total_bytes, int depth) const {
  const size_t share = std::max(total_bytes / (pool.size() * kTasksPerThread), kMinTaskBytes);
  const size_t rows = std::min(share / depth, kMaxTaskBytes) / layout_.row_bytes();
  // Whole runs, which are whole panels too, so that a task can hand on what it has computed as runs.
  return {rows_, std::max<int>(rows / kRun, 1) * kRun};
}

}  // namespace octavo::cpu
