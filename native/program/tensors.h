// What operations work on. Pointers are in the back end's address space: on a GPU, never follow one on the host.
#pragma once

#include <climits>
#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/quant/types.h"

namespace octavo {

// An operand is an input to matmuls: plain float32 on the CPU, scaled float16 on a GPU. kI16 is for
// the CPU's keys (kernels/int16_keys.h).
enum class Format { kF32, kI32, kF16, kOperand, kFp8, kI16 };

// Rows lie end to end, each whole in its own bytes, except in FP8 (kernels/fp8.h). Bytes of zero mean zeros in every
// format.
struct Buffer {
  Format format = Format::kF32;
  int rows = 0;
  int width = 0;
  size_t row_bytes = 0;
  void* data = nullptr;

  template <typename T>
  T* as() const {
    return static_cast<T*>(data);
  }

  template <typename T>
  T* row(size_t index) const {
    return reinterpret_cast<T*>(static_cast<uint8_t*>(data) + index * row_bytes);
  }

  void skip_rows(int count) {
    data = row<void>(count);
    rows -= count;
  }
};

class OffloadedExperts;

// `groups` matrices of rows x cols, in the back end's own layout. `cols` is whole blocks and a multiple of 32.
struct Matrix {
  TensorType type = TensorType::F32;
  int groups = 0;
  int rows = 0;
  int cols = 0;
  // Each group's weights are multiplied by a float32 of its own.
  bool scaled = false;
  void* data = nullptr;
  // Where it is one of those experts' matrices. Then only `fused_moe` can read it.
  OffloadedExperts* offloaded = nullptr;

  bool has_shape(int its_groups, int its_rows, int its_cols) const {
    return groups == its_groups && rows == its_rows && cols == its_cols;
  }

  // The size of a row in GGUF's layout.
  size_t file_row_bytes() const { return type_info(type).bytes(cols); }
};

// Some of a matrix's rows in GGUF's layout, counted through all groups: whole groups, or a range within one group
// that starts at a multiple of kPieceRows and is a multiple of it long unless it ends the group.
struct MatrixPiece {
  static constexpr int kPieceRows = 256;

  size_t first_row;
  size_t rows;
  const uint8_t* blocks;
  // Of all the matrix's groups, if it is scaled.
  std::span<const float> scales;
};

// What an operation's launch covers.
enum class Scope {
  kStep,
  // Its extent's rows are the step's outputs.
  kOutputs,
  // A row's result needs no later row, so a step may be run a few rows at a time, in order.
  kRows,
  // The same, and bound by the links between ranks.
  kAllReduce,
  // Of the whole step, and bound by the links. It need not end until the next one starts.
  kGather,
};

// How much of the buffers a launch covers. On a GPU these are upper bounds, frozen into a graph that serves many steps.
struct Extent {
  int rows;
  int outputs;
  int longest;
  // How many tokens a row sees on average, where that is known. It steers the division of work and bounds nothing.
  int mean_length = longest;
  // The draft block's passes, and the rows of each.
  int draft_passes = 0;
  int drafts = 0;
  // Where the rows start in their buffers. Only on a GPU is it ever past 0: see RowKernel.
  int first_row = 0;
  // The step's gathered pages of a sharded cache, and the first row that reads them.
  int gathered_pages = 0;
  int gathered_from = INT_MAX;
  // The whole step has at most so many runs.
  int runs = INT_MAX;
};

}  // namespace octavo
