// IEEE float16 on the host, with no special instructions. Static, so that each instruction set keeps its own copy.
#pragma once

#include <bit>
#include <cstdint>

namespace octavo {

static inline float half_to_float(uint16_t half) {
  // A float32 has 13 more bits of mantissa. 0x7c00 and 0x7f800000 are the exponents of an infinity or a NaN.
  const uint32_t sign = uint32_t{half & 0x8000u} << 16;
  const uint32_t magnitude = uint32_t{half & 0x7fffu} << 13;
  if ((half & 0x7c00) == 0x7c00) return std::bit_cast<float>(sign | magnitude | 0x7f800000u);
  // The product moves the exponent's bias, and normalises a subnormal on the way.
  return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) * 0x1p112f));
}

// Rounds to nearest even; a value out of range becomes an infinity.
static inline uint16_t float_to_half(float value) {
  const uint32_t bits = std::bit_cast<uint32_t>(value);
  const uint32_t sign = (bits >> 16) & 0x8000;
  const uint32_t magnitude = bits & 0x7fffffff;
  if (magnitude > 0x7f800000) return sign | 0x7e00;   // NaN
  if (magnitude >= 0x477ff000) return sign | 0x7c00;  // from 65,520 up
  // Under 2^-14. Floats near 0.5 are 2^-24 apart, as subnormal halves are, so the sum does the rounding.
  if (magnitude < 0x38800000) return sign | (std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5f) & 0x7ff);
  // 0x38000000 moves the bias from 127 to 15, and 0xfff plus the last kept bit rounds away the other 13.
  return sign | ((magnitude - 0x38000000 + 0xfff + ((magnitude >> 13) & 1)) >> 13);
}

}  // namespace octavo
