#include "kernels/int16_keys.h"

#include <algorithm>
#include <bit>

namespace octavo {
namespace {

constexpr int kExponentBits = 8, kNotFinite = 255;

// For magnitudes below 2^22. Adding 1.5 * 2^23 leaves no fraction bits, so the addition rounds to nearest even.
int nearest(float value) { return static_cast<int>((value + 0x1.8p23f) - 0x1.8p23f); }

void pack_block(const float* values, int16_t* codes) {
  uint32_t largest = 0;
  for (int i = 0; i < kInt16KeyBlock; i++) largest = std::max(largest, std::bit_cast<uint32_t>(values[i]) & 0x7fffffff);
  // The scale brings the largest value to between 2^14 and 2^15. 254 minus an exponent field is the reciprocal's.
  const int top = largest >> 23, exponent = top == kNotFinite ? kNotFinite : std::max(top - 14, 0);
  if (exponent == 0 || exponent == kNotFinite) return void(std::fill_n(codes, kInt16KeyBlock, exponent & 1));

  const float inverse = std::bit_cast<float>((254 - exponent) << 23);
  for (int i = 0; i < kInt16KeyBlock; i++) codes[i] = std::clamp(nearest(values[i] * inverse), -INT16_MAX, INT16_MAX);
  for (int i = 0; i < kExponentBits; i++) {
    const int bit = exponent >> i & 1;
    codes[i] = 2 * std::clamp(nearest((values[i] * inverse - bit) / 2), -INT16_MAX / 2 - bit, INT16_MAX / 2) + bit;
  }
}

}  // namespace

void pack_int16_key(const float* values, int width, int16_t* key) {
  for (int first = 0; first < width; first += kInt16KeyBlock) pack_block(values + first, key + first);
}

void unpack_int16_key(const int16_t* key, int width, float* values) {
  for (int first = 0; first < width; first += kInt16KeyBlock) {
    const float scale = int16_key_scale(key + first);
    for (int i = first; i < first + kInt16KeyBlock; i++) values[i] = key[i] * scale;
  }
}

}  // namespace octavo
