// How a matrix lies on a GPU: the bits of its GGUF blocks, in the order in which a warp wants them.
//
//   run    32 consecutive weights of one row: what one lane decodes
//   slab   4 runs of each of 16 rows. Lane 4g + t takes run t of rows g and g + 8, which is its part of 8 mma's A
//          fragments. A row's last slab may have fewer runs, and is then shorter
//   tile   slab, header, slab: 256 columns. The header holds what a 256-weight block's runs share, so it lies where
//          either slab can be copied together with it
//   strip  the tiles of 16 rows, from left to right
//
// A type's run is a few fields, and a slab holds one plane for each, so that lanes read adjacent words.
//
// Block scales are multiplied by a power of two for each row, so that no decoded weight leaves float16's range. One
// byte a row, after the last strip, holds the float32 exponent that undoes this.
//
// A scaled matrix has a tensor scale for each group. Its power of two joins those exponents, and what is left of it, a
// float32 of size 1 to 2, lies after them. So it never meets float16, and no inner loop knows of it.
#pragma once

#include "kernels/quant/types.h"

namespace octavo::cuda {

constexpr int kRunWeights = 32;
constexpr int kSlabRuns = 4;
constexpr int kTileRuns = 8;
constexpr int kStripRows = 16;

constexpr int divide_up(unsigned count, unsigned size) { return (count + size - 1) / size; }

struct RunLayout {
  int header_bits;    // for each row of a tile
  int field_bits[8];  // widest first, which aligns every plane
  // A decoder gives weights that are this power of two too small. An integer code read as a subnormal half is 2^-24 of
  // itself.
  int deficit = 24;

  constexpr int bits_before(int field) const { return field ? field_bits[field - 1] + bits_before(field - 1) : 0; }
  constexpr int header_bytes() const { return kStripRows * header_bits / 8; }
  // Of one run of each of a strip's rows.
  constexpr int run_bytes() const { return kStripRows * bits_before(8) / 8; }
  constexpr int tile_bytes() const { return kTileRuns * run_bytes() + header_bytes(); }
};

// Each type's is in formats/, beside the code that writes its fields and the code that reads them.
template <TensorType>
inline constexpr RunLayout kLayout = {};

RunLayout layout_of(TensorType type);

// Where one run of one row lies in its slab.
template <TensorType kType>
struct RunPlace {
  static constexpr bool kHasHeader = kLayout<kType>.header_bits > 0;
  template <int kField>
  static constexpr int kBits = kLayout<kType>.field_bits[kField];

  unsigned runs;  // in the slab
  unsigned slot;  // (row % 8) * runs + run
  unsigned half;  // row / 8

  template <int kField>
  constexpr unsigned offset() const {
    constexpr unsigned kBefore = kStripRows * kLayout<kType>.bits_before(kField) / 8;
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

// A row's place among a tile's headers and a strip's exponents: a lane's two rows are neighbours.
constexpr unsigned paired_row(unsigned row) { return row % 8 * 2 + row / 8; }

struct PackedMatrix {
  const uint8_t* tiles;
  const uint8_t* exponents;
  const float* mantissas;  // of the groups' tensor scales, or null
  TensorType type;
  int32_t rows;    // in a group
  int32_t strips;  // in a group
  int32_t runs;    // in a row
  int32_t run_bytes, header_bytes, strip_bytes;

  constexpr int slab_bytes() const { return kSlabRuns * run_bytes; }
  constexpr int tile_bytes() const { return kTileRuns * run_bytes + header_bytes; }
  constexpr int row_slabs() const { return divide_up(runs, kSlabRuns); }
  constexpr int row_tiles() const { return divide_up(runs, kTileRuns); }
  // `strip` counts through all groups.
  constexpr const uint8_t* strip_tiles(unsigned strip) const { return tiles + size_t{strip} * unsigned(strip_bytes); }
  constexpr const uint8_t* strip_exponents(unsigned strip) const { return exponents + size_t{strip} * kStripRows; }
  constexpr float strip_mantissa(unsigned strip) const { return mantissas ? mantissas[strip / unsigned(strips)] : 1; }
};

// Turns `rows` (at most 16) rows in GGUF's layout into a strip and its 16 exponents. Missing rows become zeros.
// The weights are multiplied by 2^scale_exponent, which is within +-64.
void pack_strip(const PackedMatrix& matrix, const uint8_t* blocks, int rows, int scale_exponent, uint8_t* tiles,
                uint8_t* exponents);

}  // namespace octavo::cuda
