// The FP8 cache format. Each whole block of 128 values in a row is E3M4 codes times one float32 scale, a power of two.
// What is left of the row, which in a latent key is the RoPE part, stays float16.
//
// E3M4 has a sign, three bits of exponent with a bias of 3, and four of mantissa, and ends at 31. The scale supplies
// the range that E4M3 would spend a bit on, so the rounding error is half of E4M3's. No code is NaN: a block that holds
// NaN, or a value past 1.2e30, gets NaN as its scale. So a code widens by a shift and a mask.
#pragma once

#include <cstddef>
#include <cstdint>

namespace octavo {

constexpr int kFp8Block = 128;

// Sixteen rows lie together as their codes, then their float16 values, then their scales. Rows of 656 or 132 bytes end
// to end would straddle memory sectors, and the second would rule out 16-byte loads.
struct Fp8Layout {
  static constexpr int kTileRows = 16;

  int width;

  constexpr int blocks() const { return width / kFp8Block; }
  constexpr int coded() const { return blocks() * kFp8Block; }
  constexpr int plain() const { return width - coded(); }
  constexpr int row_bytes() const { return coded() + 2 * plain() + 4 * blocks(); }

  // Offsets in bytes.
  constexpr size_t tile_at(size_t row) const { return row / kTileRows * (kTileRows * row_bytes()); }
  constexpr size_t codes_at(size_t row) const { return part_at(row, 0, coded()); }
  constexpr size_t halves_at(size_t row) const { return part_at(row, coded(), 2 * plain()); }
  constexpr size_t scales_at(size_t row) const { return part_at(row, coded() + 2 * plain(), 4 * blocks()); }

  constexpr size_t bytes_for(size_t rows) const { return tile_at(rows + kTileRows - 1); }

 private:
  constexpr size_t part_at(size_t row, unsigned before, unsigned bytes) const {
    return tile_at(row) + (kTileRows * before + static_cast<unsigned>(row % kTileRows) * bytes);
  }
};

// Floats are passed as their bits, so that the host and a GPU run the same integer arithmetic.
constexpr uint32_t kMagnitudeBits = 0x7fffffff, kMinFp8ScaleBits = (127 - 64) << 23;

// The smallest scale that keeps a block within 31 = 31 / 16 * 2^4. `largest` is the max of its values' kMagnitudeBits.
constexpr uint32_t fp8_scale_bits(uint32_t largest) {
  constexpr uint32_t kHeadroom = 4 << 23, kTooLarge = (127 + 100) << 23, kNan = 0x7fc00000;
  // A mantissa past 31 / 16 carries into the exponent.
  const uint32_t power = (largest + 0x7ffff) >> 23 << 23;
  if (power >= kTooLarge) return kNan;
  return power > kMinFp8ScaleBits + kHeadroom ? power - kHeadroom : kMinFp8ScaleBits;
}

// value / scale, rounded to nearest even.
constexpr uint32_t fp8_code(uint32_t value, uint32_t scale) {
  // `above_normal` is how many binades the quotient lies above E3M4's smallest normal, 2^-2. Of float32's 23 mantissa
  // bits 19 are dropped, and more for a subnormal; dropping 25 leaves zero. The implicit bit, 0x800000, ends up as 16,
  // and so adds the 1 that `exponent` lacks.
  const int above_normal = static_cast<int>((value & kMagnitudeBits) >> 23) - static_cast<int>(scale >> 23) + 2;
  const int exponent = above_normal > 0 ? above_normal : 0;
  const int dropped = above_normal < -6 ? 25 : 19 + exponent - above_normal;
  const uint32_t significand = (value & 0x7fffff) | 0x800000;
  const uint32_t rounded = (significand + (1u << (dropped - 1)) - 1 + (significand >> dropped & 1)) >> dropped;
  return (value >> 31 << 7) | (16 * exponent + rounded);
}

// A sign-extended code becomes a float16 by a shift of 10 - 4 mantissa bits and a mask of the sign and bits 6 to 12.
// The exponent biases are 15 and 3, so the value is 2^12 times too small. Subnormals stay subnormal.
constexpr float kFp8Gain = 4096;
constexpr int kFp8Shift = 6;
constexpr uint32_t kFp8HalfMask = 0x9fc0;

// Between a row of floats and row `row` of the buffer at `data`.
void pack_fp8(const float* values, Fp8Layout layout, uint8_t* data, size_t row);
void unpack_fp8(const uint8_t* data, Fp8Layout layout, size_t row, float* values);

}  // namespace octavo
