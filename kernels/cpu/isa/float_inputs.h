// Adds one run's products with float32 inputs. A lone input meets each code in a register, at three operations a
// column. For more, the run's columns are stored in the L1 cache as floats, and multiplied in tiles of up to 8 inputs.
#pragma once

#include "kernels/cpu/isa/decoded_panel.h"

namespace octavo::cpu::OCTAVO_ISA {

// A run of plain weights, as the float32 kernel sees it.
template <TensorType kType>
struct PlainColumns {
  const uint8_t* block;

  OCTAVO_INLINE Floats at(int col, int strip) const {
    const PanelBlock rows{block + strip * kStripBlockBytes<kType>};
    if constexpr (kType == F32) return Floats(rows.word(4 * col));
    if constexpr (kType == F16) return rows.half(2 * col);
    return Floats(rows.narrow16(2 * col) << 16);
  }
};

// A run's codes as floats, each times the power of two that a FloatRun has divided its activation by.
template <TensorType kType>
struct CodeColumns {
  const DecodedPanel<kType>& panel;

  OCTAVO_INLINE Floats at(int col, int strip) const {
    const Words codes = panel.strips[strip].codes[col / 4];
    return to_floats(col % 4 == 3 ? codes >> 24 : codes & 0xffu << FloatRun::code_shift(col));
  }
};

// Either of those, worked out once for many inputs.
struct StoredColumns {
  Floats values[kRun][kStrips];

  template <typename Columns>
  OCTAVO_INLINE explicit StoredColumns(const Columns& columns) {
    OCTAVO_UNROLL for (int n = 0; n < kRun * kStrips; n++) values[n / kStrips][n % kStrips] =
        columns.at(n / kStrips, n % kStrips);
  }

  OCTAVO_INLINE Floats at(int col, int strip) const { return values[col][strip]; }
};

// How a sum over columns becomes a sum over weights. Plain weights need nothing, and take plain floats.
struct Unscaled {
  static constexpr int kParts = 1;

  OCTAVO_INLINE static const float* values(const void* input, size_t col) {
    return static_cast<const float*>(input) + col;
  }
  OCTAVO_INLINE Floats add(Floats sum, Floats partial, const float*, int, int) const { return sum + partial; }
};

template <int kPartCount>
struct Scaled {
  static constexpr int kParts = kPartCount;
  Floats scale[kStrips][kParts], offset[kStrips][kParts];

  template <typename Strip>
  OCTAVO_INLINE explicit Scaled(const Strip (&strips)[kStrips]) {
    OCTAVO_UNROLL for (int n = 0; n < kStrips * kParts; n++) {
      scale[n / kParts][n % kParts] = strips[n / kParts].scale[n % kParts];
      offset[n / kParts][n % kParts] = strips[n / kParts].offset[n % kParts];
    }
  }

  OCTAVO_INLINE static const float* values(const void* input, size_t col) {
    return static_cast<const FloatRun*>(input)[col / kRun].values;
  }

  OCTAVO_INLINE Floats add(Floats sum, Floats partial, const float* values, int strip, int part) const {
    const RunSums& sums = reinterpret_cast<const FloatRun*>(values)->sums;
    return (sum - offset[strip][part] * part_sum<kParts>(sums, part)) + partial * scale[strip][part];
  }
};

// Every tile sums in the same order, so an input's result does not depend on the tile that it falls in.
template <int kTile, int kUnroll, typename Columns, typename Scaling>
OCTAVO_INLINE void add_tile(const Columns& columns, const Scaling& scaling, size_t col, const void* const* inputs,
                            Floats (*sums)[kStrips]) {
  constexpr int kPartColumns = kRun / Scaling::kParts, kStep = kUnroll < kPartColumns ? kUnroll : kPartColumns;
  const float* values[kTile];
  OCTAVO_UNROLL for (int i = 0; i < kTile; i++) values[i] = Scaling::values(inputs[i], col);
  OCTAVO_UNROLL for (int part = 0; part < Scaling::kParts; part++) {
    Floats partial[kTile * kStrips] = {};
    for (int first = part * kPartColumns; first < (part + 1) * kPartColumns; first += kStep) {
      OCTAVO_UNROLL for (int c = 0; c < kStep; c++) {
        OCTAVO_UNROLL for (int n = 0; n < kTile * kStrips; n++) {
          partial[n] += columns.at(first + c, n % kStrips) * values[n / kStrips][first + c];
        }
      }
    }
    OCTAVO_UNROLL for (int n = 0; n < kTile * kStrips; n++) {
      Floats& sum = sums[n / kStrips][n % kStrips];
      sum = scaling.add(sum, partial[n], values[n / kStrips], n % kStrips, part);
    }
  }
}

template <typename Scaling>
[[gnu::noinline]] void add_tiles(const StoredColumns& columns, const Scaling& scaling, size_t col,
                                 const Product& product, Sums& sums) {
  int i = 0;
  for (; i + 8 <= product.count; i += 8) add_tile<8, 4>(columns, scaling, col, product.inputs + i, sums + i);
  for (; i + 4 <= product.count; i += 4) add_tile<4, 4>(columns, scaling, col, product.inputs + i, sums + i);
  for (; i + 2 <= product.count; i += 2) add_tile<2, 4>(columns, scaling, col, product.inputs + i, sums + i);
  if (i < product.count) add_tile<1, 4>(columns, scaling, col, product.inputs + i, sums + i);
}

template <bool kLone>
struct FloatInputs {
  template <TensorType kType>
  OCTAVO_INLINE static void add(const uint8_t* block, size_t run, size_t col, const Product& product, Sums& sums) {
    const auto add_columns = [&](const auto& columns, const auto& scaling) __attribute__((always_inline)) {
      if constexpr (kLone) {
        add_tile<1, kRun>(columns, scaling, col, product.inputs, sums);
      } else {
        add_tiles(StoredColumns(columns), scaling, col, product, sums);
      }
    };
    if constexpr (is_quantized(kType)) {
      const DecodedPanel<kType> panel(block, run);
      add_columns(CodeColumns<kType>{panel}, Scaled<DecodedPanel<kType>::Strip::kParts>(panel.strips));
    } else {
      add_columns(PlainColumns<kType>{block}, Unscaled{});
    }
  }
};

}  // namespace octavo::cpu::OCTAVO_ISA
