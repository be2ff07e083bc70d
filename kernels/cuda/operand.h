// An operand row on a GPU: float16 values, then a float32 scale for each block of 16 columns.
//
//   column c = values[operand_value_index(c)] * scales[c / 16]
//
// In a matmul, four lanes take 32 columns each, 8 at a time. So each 128 columns are stored as the four lanes' first
// 8, then their second 8 and so on, and every load takes whole sectors.
//
// Scales are powers of two, so any float32 fits. Nearly every block has the usual one, and a matmul that meets only
// those need not rescale anything. A block of zeros has a scale of zero, so bytes of zero are zeros.
#pragma once

#include <cstddef>
#include <cstdint>

namespace octavo::cuda {

constexpr int kOperandBlock = 16;
constexpr int kOperandSpan = 128;

constexpr int operand_blocks(int width) { return (width + kOperandBlock - 1) / kOperandBlock; }
constexpr int operand_spans(unsigned width) { return (width + kOperandSpan - 1) / kOperandSpan; }
constexpr int operand_scales_offset(int width) { return operand_spans(width) * kOperandSpan * 2; }
constexpr int operand_row_size(int width) {
  return operand_scales_offset(width) + operand_spans(width) * (kOperandSpan / kOperandBlock) * 4;
}

// Swaps bits 3 and 4 (0x18: which 8 of a lane's columns) with bits 5 and 6 (0x60: which lane).
constexpr unsigned operand_value_index(unsigned column) {
  return (column & ~0x78u) | (column & 0x18) << 2 | (column & 0x60) >> 2;
}

// For blocks whose largest magnitude is from 2^-14 up to 2^9, which float16 then holds to 17 bits or more.
constexpr float kUsualScale = 0x1p-6f;
constexpr uint32_t kUsualScaleBits = (127 - 6) << 23;
constexpr float kMinScale = 0x1p-126f;

// From the bits of a block's largest magnitude to those of its scale. It becomes about 2^14 in a block that is larger
// than usual and about 1 in a smaller one, which leaves the most range when a matmul gives several blocks one scale.
// Every other scale has a bit that the usual one lacks, so one OR tests many blocks.
constexpr uint32_t operand_scale_bits(uint32_t largest) {
  const uint32_t exponent = largest >> 23;
  if (exponent >= 127 + 9) return (exponent - 14) << 23;
  if (exponent >= 127 - 14 || largest == 0) return kUsualScaleBits;
  return (exponent | 2) << 23;
}

static_assert([] {
  for (uint32_t exponent = 0; exponent < 256; ++exponent) {
    const uint32_t bits = operand_scale_bits(exponent << 23 | 1);
    if (bits != kUsualScaleBits && !(bits & ~kUsualScaleBits)) return false;
  }
  return true;
}());

// The bits of 1 / x for a power of two. 0x7f000000 is twice the exponent's bias, so this negates the exponent.
constexpr uint32_t inverse_power_bits(uint32_t power) { return 0x7f000000u - power; }

}  // namespace octavo::cuda
