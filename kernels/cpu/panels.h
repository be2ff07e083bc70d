// The layout of weights on the CPU. A panel is as many rows as a vector has lanes, with the last panel filled up with
// zeros. Its rows' blocks are interleaved field by field: the field at byte `at` of a GGUF block lies at `at * lanes`
// of the panel's block, once for each row. A field is a 32-bit word, but for the float16 scales and their like. So one
// load gives the same field of every row, and no sum ever runs across lanes.
#pragma once

#include "kernels/cpu/isa.h"
#include "kernels/quant/types.h"

namespace octavo::cpu {

// Values are decoded, and activations rounded, this many at a time.
constexpr int kRun = 32;

constexpr int panel_rows(Isa isa) { return isa >= Isa::kAvx512 ? 16 : isa == Isa::kAvx2 ? 8 : 4; }

class PanelLayout {
 public:
  PanelLayout(Isa isa, TensorType type, int cols);

  int lanes() const { return lanes_; }
  size_t row_bytes() const { return row_bytes_; }
  size_t bytes(int rows) const { return (rows + lanes_ - 1) / lanes_ * lanes_ * row_bytes_; }

  // Makes one panel from up to `lanes()` rows in GGUF's layout.
  void pack(const uint8_t* rows, int count, uint8_t* panel) const;
  // Puts one row of a run of panels back into GGUF's layout.
  void unpack_row(const uint8_t* panels, int row, uint8_t* blocks) const;

 private:
  // Calls `visit(at, size)` for each field of a row, with the size as a compile-time constant.
  template <typename Visit>
  void for_each_field(const Visit& visit) const;

  // The bytes of a block that are in fields narrower than a word.
  struct Narrow {
    int first, end;
  };

  int lanes_;
  size_t row_bytes_;
  int block_bytes_;
  Narrow narrow_;
};

}  // namespace octavo::cpu
