// The CPU's latent cache. It takes float16's bytes and has about a fifth of its error, which spares a deep model most
// of the near-tied experts that rounding would flip.
//
// A block is 32 int16 codes that share a power-of-two scale. The lowest bits of its first 8 codes store the scale's
// float32 exponent, so those codes are rounded to an odd or an even number, and all are read as they are.
#pragma once

#include <cstdint>

namespace octavo {

constexpr int kInt16KeyBlock = 32;

// Static, so that no instruction set's copy can serve another.
static inline float int16_key_scale(const int16_t* block) {
  uint64_t words[2];
  __builtin_memcpy(words, block, sizeof words);
  constexpr uint64_t kLowest = 0x0001000100010001;
  // The multiplication moves the lowest bits of codes i and 4 + i to bits 48 + i and 52 + i.
  const uint32_t exponent = ((words[0] & kLowest) | (words[1] & kLowest) << 4) * 0x0001000200040008 >> 48 & 255;
  return __builtin_bit_cast(float, exponent << 23);
}

// `width` is whole blocks. A value that is not finite makes its whole block so.
void pack_int16_key(const float* values, int width, int16_t* key);
void unpack_int16_key(const int16_t* key, int width, float* values);

}  // namespace octavo
