// An operand row on a GPU: float16 values, then a float32 scale for each block of 16 columns.
//
//   column c = values[c] * scales[c / 16]
//
// A scale is the power of two that brings its block's largest magnitude into [128, 256], so any float32 fits. That
// leaves room on both sides: a product multiplies blocks by at most 128 to give them one scale. Bytes of zero are
// zeros.
#pragma once

#include <cstddef>
#include <cstdint>

namespace octavo::cuda {

constexpr int kOperandBlock = 16;

constexpr int operand_blocks(int width) { return (width + kOperandBlock - 1) / kOperandBlock; }
constexpr int operand_scales_offset(int width) { return operand_blocks(width) * kOperandBlock * 2; }
constexpr int operand_row_size(int width) {
  return operand_scales_offset(width) + (operand_blocks(width) + 3) / 4 * 16;
}

// The bits of the least scale, 2^-118. Its inverse times 128 is still finite.
constexpr uint32_t kLeastScaleBits = 9u << 23;

// From the bits of a block's largest magnitude to those of its scale.
constexpr uint32_t operand_scale_bits(uint32_t largest) {
  constexpr uint32_t kHeadroom = 7u << 23;
  const uint32_t exponent = largest & 0x7f800000u;
  return exponent < kLeastScaleBits + kHeadroom ? kLeastScaleBits : exponent - kHeadroom;
}

// The bits of 1 / x for a power of two.
constexpr uint32_t inverse_power_bits(uint32_t power) { return 0x7f000000u - power; }

}  // namespace octavo::cuda
