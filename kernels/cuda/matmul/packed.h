// How a matrix lies on a GPU: the bits of its GGUF blocks, in the order in which a warp wants them.
//
//   run    32 consecutive weights of one row: what one lane decodes
//   slab   4 runs of each of 16 rows. Lane 4g + t takes run t of rows g and g + 8, which is its share of 8 mma's A
//          fragments. A row's last slab may have fewer runs, and is then shorter
//   tile   slab, head, slab: 256 columns. The head holds what a 256-weight block's runs share, so it lies where either
//          slab can be copied together with it
//   strip  the tiles of 16 rows, from left to right
//
// A type's run is a few fields, and a slab holds one plane for each, so that lanes read adjacent words.
//
// Block scales are multiplied by a power of two for each row, so that no decoded weight leaves float16's range. One
// byte a row, after the last strip, holds the float32 exponent that undoes this.
#pragma once

#include "kernels/quant/types.h"

namespace octavo::cuda {

constexpr int kRunWeights = 32;
constexpr int kSlabRuns = 4;
constexpr int kTileRuns = 8;
constexpr int kStripRows = 16;

constexpr int divide_up(unsigned count, unsigned size) { return (count + size - 1) / size; }

struct RunLayout {
  int head_bits;      // for each row of a tile
  int field_bits[8];  // widest first, which aligns every plane

  constexpr int bits_before(int field) const { return field ? field_bits[field - 1] + bits_before(field - 1) : 0; }
  constexpr int head_bytes() const { return kStripRows * head_bits / 8; }
  // Of one run of each of a strip's rows.
  constexpr int run_bytes() const { return kStripRows * bits_before(8) / 8; }
  constexpr int tile_bytes() const { return kTileRuns * run_bytes() + head_bytes(); }
};

// pack.cc writes the fields and decode.cuh reads them.
constexpr RunLayout layout_of(TensorType type) {
  using enum TensorType;
  // clang-format off
  switch (type) {
    case F32:     return {0, {128, 128, 128, 128, 128, 128, 128, 128}};
    case F16:
    case BF16:    return {0, {128, 128, 128, 128}};
    case Q4_0:
    case IQ4_NL:  return {0, {128, 16}};
    case Q4_1:    return {0, {128, 32}};
    case Q5_0:    return {0, {128, 32, 16}};
    case Q5_1:    return {0, {128, 32, 32}};
    case Q8_0:    return {0, {128, 128, 16}};
    case MXFP4:   return {0, {128, 8}};
    case Q2_K:    return {32, {64, 16}};
    case Q3_K:    return {16, {64, 32, 8, 4}};
    case Q4_K:    return {32, {128, 8, 4}};
    case Q5_K:    return {32, {128, 32, 8, 4}};
    case Q6_K:    return {16, {128, 64, 16}};
    case IQ4_XS:  return {16, {128, 4, 2}};
    case IQ1_S:   return {16, {32, 16}};
    case IQ1_M:   return {16, {32, 16, 4, 2}};
    case IQ2_XXS: return {16, {32, 32}};
    case IQ2_XS:  return {16, {64, 8}};
    case IQ2_S:   return {16, {32, 32, 8, 8}};
    case IQ3_XXS: return {16, {64, 32}};
    case IQ3_S:   return {16, {64, 32, 8, 4}};
  }
  // clang-format on
  return {};
}

// Where one run of one row lies in its slab.
template <TensorType kType>
struct RunPlace {
  static constexpr bool kHasHead = layout_of(kType).head_bits > 0;
  template <int kField>
  static constexpr int kBits = layout_of(kType).field_bits[kField];

  unsigned runs;  // in the slab
  unsigned slot;  // (row % 8) * runs + run
  unsigned half;  // row / 8

  template <int kField>
  constexpr unsigned offset() const {
    constexpr unsigned kBefore = kStripRows * layout_of(kType).bits_before(kField) / 8;
    if constexpr (kBits<kField> >= 8)
      return runs * (kBefore + half * kBits<kField>)+slot * (kBits<kField> / 8);
    else
      return runs * kBefore + slot / (4 / kBits<kField>);
  }

  // Of a field narrower than a byte.
  template <int kField>
  constexpr unsigned shift() const {
    return (slot % (4 / kBits<kField>)*2 + half) * kBits<kField>;
  }
};

// A row's place among a tile's heads and a strip's exponents: a lane's two rows are neighbours.
constexpr unsigned paired_row(unsigned row) { return row % 8 * 2 + row / 8; }

struct PackedMatrix {
  const uint8_t* tiles;
  const uint8_t* exponents;
  TensorType type;
  int32_t rows;    // in a group
  int32_t strips;  // in a group
  int32_t runs;    // in a row
  int32_t run_bytes, head_bytes, strip_bytes;

  constexpr int slab_bytes() const { return kSlabRuns * run_bytes; }
  constexpr int tile_bytes() const { return kTileRuns * run_bytes + head_bytes; }
  constexpr int row_slabs() const { return divide_up(runs, kSlabRuns); }
  constexpr int row_tiles() const { return divide_up(runs, kTileRuns); }
  // `strip` counts through all groups.
  constexpr const uint8_t* strip_tiles(unsigned strip) const { return tiles + size_t{strip} * unsigned(strip_bytes); }
  constexpr const uint8_t* strip_exponents(unsigned strip) const { return exponents + size_t{strip} * kStripRows; }
};

// Turns `rows` (at most 16) rows in GGUF's layout into a strip and its 16 exponents. Missing rows become zeros.
void pack_strip(const PackedMatrix& matrix, const uint8_t* blocks, int rows, uint8_t* tiles, uint8_t* exponents);

}  // namespace octavo::cuda
