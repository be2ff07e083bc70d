#include "kernels/fp8.h"

#include <algorithm>
#include <cmath>

#include "kernels/quant/half.h"

namespace octavo {
namespace {

// From the format's definition, independently of the shifts that the kernels use.
float value_of(uint8_t code) {
  const int exponent = code >> 4 & 7, mantissa = code & 15;
  const float magnitude = exponent ? std::ldexp(16.0f + mantissa, exponent - 7) : mantissa * 0x1p-6f;
  return code & 0x80 ? -magnitude : magnitude;
}

}  // namespace

void pack_fp8(const float* values, Fp8Layout layout, uint8_t* data, size_t row) {
  uint8_t* codes = data + layout.codes_at(row);
  auto* scales = reinterpret_cast<uint32_t*>(data + layout.scales_at(row));
  for (int block = 0; block < layout.blocks(); block++, values += kFp8Block, codes += kFp8Block) {
    uint32_t largest = 0;
    for (int i = 0; i < kFp8Block; i++)
      largest = std::max(largest, std::bit_cast<uint32_t>(values[i]) & kMagnitudeBits);
    const uint32_t scale = scales[block] = fp8_scale_bits(largest);
    for (int i = 0; i < kFp8Block; i++) codes[i] = fp8_code(std::bit_cast<uint32_t>(values[i]), scale);
  }
  auto* halves = reinterpret_cast<uint16_t*>(data + layout.halves_at(row));
  std::transform(values, values + layout.plain(), halves, float_to_half);
}

void unpack_fp8(const uint8_t* data, Fp8Layout layout, size_t row, float* values) {
  const uint8_t* codes = data + layout.codes_at(row);
  const auto* scales = reinterpret_cast<const float*>(data + layout.scales_at(row));
  for (int i = 0; i < layout.coded(); i++) values[i] = value_of(codes[i]) * scales[i / kFp8Block];
  const auto* halves = reinterpret_cast<const uint16_t*>(data + layout.halves_at(row));
  std::transform(halves, halves + layout.plain(), values + layout.coded(), half_to_float);
}

}  // namespace octavo
