// What the operations on weights share: a matrix bound to its kernel, its inputs, and the division of work into tasks.
#pragma once

#include <algorithm>

#include "kernels/cpu/matmul.h"
#include "native/cpu/device.h"

namespace octavo::cpu {

// A step is worked through this many rows at a time, which bounds the scratch memory.
constexpr int kRowsAtOnce = 512;

struct Range {
  int first, end;

  int size() const { return end - first; }
};

// `total` items in pieces of `step`.
struct Slices {
  int total, step;

  int count() const { return (total + step - 1) / step; }
  Range operator[](int index) const { return {index * step, std::min(total, (index + 1) * step)}; }
};

// As few pieces of at most `limit` as hold `total`, and of about one size.
Slices even_slices(int total, int limit);

// Rows of activations, as floats or in runs.
struct Rows {
  uint8_t* data;
  size_t stride;

  uint8_t* operator[](size_t row) const { return data + row * stride; }
  float* floats(size_t row) const { return reinterpret_cast<float*>((*this)[row]); }
};

inline Rows rows_from(const Buffer& buffer, int first) { return {buffer.row<uint8_t>(first), buffer.row_bytes}; }

// The form in which a device's quantized weights take their activations.
struct ActivationFormat {
  Operands operands;
  size_t run_bytes;
  void (*make)(const float* values, int count, void* runs);

  static ActivationFormat of(Isa isa, Operands operands);
  // A precise matmul never takes fewer than 16 bits.
  static ActivationFormat of(const Device& device, bool precise = false);
  size_t bytes(int width) const { return width / kRun * run_bytes; }
};

// Turns `count` rows into runs at the start of the scratch memory, on the pool if there are many.
Rows runs_in_scratch(Device& device, const ActivationFormat& format, Rows input, int count, int width);

// Where one input of a matmul comes from, and where the result for the first weight row of the range goes.
struct Binding {
  const void* input;
  float* output;
};

class PackedMatrix {
 public:
  PackedMatrix(const Device& device, const Matrix& matrix, const ActivationFormat& format);

  int rows() const { return rows_; }
  int cols() const { return cols_; }
  const PanelLayout& layout() const { return layout_; }
  size_t group_bytes() const { return layout_.bytes(rows_); }
  uint8_t* panels(int group, int row) const { return data_ + group * group_bytes() + row * layout_.row_bytes(); }
  // They follow the last group's panels. Null if the matrix is not scaled.
  float* scales() const { return scales_; }
  // Whether its inputs are runs rather than floats.
  bool takes_runs() const { return takes_runs_; }
  size_t input_bytes() const { return input_bytes_; }

  // Cuts the rows into tasks, for an operation that reads `total_bytes` of weights and `depth` groups in each task.
  Slices slices(const ThreadPool& pool, size_t total_bytes, int depth = 1) const;

  // Multiplies some rows of a group by `count` inputs, which `bind(i)` places. With `factors`, adds to the outputs.
  template <typename Bind>
  void multiply(int group, Range rows, int count, const Bind& bind, const float* factors = nullptr) const {
    MatmulArgs args;
    args.panels = panels(group, rows.first);
    args.scale = scales_ ? scales_[group] : 1;
    args.rows = rows.size();
    args.cols = cols_;
    const Slices batches = even_slices(count, batch_limit_);
    for (int index = 0; index < batches.count(); index++) {
      const Range batch = batches[index];
      args.count = batch.size();
      args.factors = factors ? factors + batch.first : nullptr;
      for (int i = 0; i < batch.size(); i++) {
        const Binding binding = bind(batch.first + i);
        args.inputs[i] = binding.input;
        args.outputs[i] = binding.output;
      }
      kernel_(args);
    }
  }

 private:
  PanelLayout layout_;
  int rows_, cols_;
  uint8_t* data_;
  float* scales_;
  MatmulFunction kernel_;
  bool takes_runs_;
  size_t input_bytes_;
  int batch_limit_;
};

}  // namespace octavo::cpu
