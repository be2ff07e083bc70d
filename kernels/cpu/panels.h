// The layout of weights on the CPU. A strip is as many rows as a vector has lanes, with their blocks interleaved field
// by field: the field at byte `at` of a GGUF block lies at `at * lanes` of the strip's block, once for each row. A
// field is a 32-bit word, but for the float16 scales and their like. So one load gives the same field of every row, and
// no sum ever runs across lanes. A panel is the two strips that a kernel works on together, their blocks
// alternating. The last panel is filled up with zeros.
#pragma once

#include "kernels/cpu/isa.h"
#include "kernels/quant/types.h"

namespace octavo::cpu {

// Values are decoded, and activations quantized, this many at a time.
constexpr int kRun = 32;

constexpr bool is_quantized(TensorType type) { return type_info(type).block_size > 1; }

// A panel's strips share each load of the activations.
constexpr int kStrips = 2;

class PanelLayout {
 public:
  PanelLayout(Isa isa, TensorType type, int cols);

  int rows() const { return lanes_ * kStrips; }
  size_t row_bytes() const { return row_bytes_; }
  size_t bytes(int count) const { return (count + rows() - 1) / rows() * rows() * row_bytes_; }

  // Makes one panel from up to `rows()` rows in GGUF's layout.
  void pack(const uint8_t* blocks, int count, uint8_t* panel) const;
  // Puts one row of consecutive panels back into GGUF's layout.
  void unpack_row(const uint8_t* panels, int row, uint8_t* blocks) const;

 private:
  // Calls `visit(in_row, in_panel, size)` for each field of a strip's first row. The size is a compile-time constant.
  template <typename Visit>
  void for_each_field(int strip, const Visit& visit) const;

  int lanes_;
  size_t row_bytes_;
  // A float type counts as blocks of 32 values here.
  int block_bytes_;
  // The bytes of a block that are in fields narrower than a word.
  int narrow_first_, narrow_end_;
};

}  // namespace octavo::cpu
