// Floating-point rules that several families share.
#pragma once

#include "machine/lanes.h"

namespace emulator {

constexpr u32 kCanonicalNan = 0x7fffffff;

inline float flush(float a) {
  const u32 bits = bits_as<u32>(a);
  return bits_as<float>(bits & 0x7f800000 ? bits : bits & 0x80000000);
}

// NaN becomes 0.
inline float saturate(float a) { return a > 0 ? (a < 1 ? a : 1) : 0; }

// A number beats NaN, and -0 is below +0.
template <class Bits, class T>
T minimum(T a, T b) {
  return a == b ? bits_as<T>(Bits(bits_as<Bits>(a) | bits_as<Bits>(b))) : (a < b) | (b != b) ? a : b;
}

template <class Bits, class T>
T maximum(T a, T b) {
  return a == b ? bits_as<T>(Bits(bits_as<Bits>(a) & bits_as<Bits>(b))) : (a > b) | (b != b) ? a : b;
}

float half_to_float(u16 half);
u16 float_to_half(float value);

inline u16 float_to_bfloat(float value) {
  const u32 bits = bits_as<u32>(value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// `count` is a multiple of 32, and both sides are aligned as slots are.
template <bool kBfloat>
[[gnu::always_inline]] inline void widen(const void* from, float* to, u32 count) {
  const u16* halves = static_cast<const u16*>(from);
  if constexpr (kBfloat) {
    for (u32 i = 0; i < count; ++i) to[i] = bits_as<float>(u32(halves[i]) << 16);
  } else {
#if defined(__AVX512F__)
    for (u32 i = 0; i < count; i += 16)
      _mm512_store_ps(to + i,
                      _mm512_maskz_cvtph_ps(0xffff, _mm256_load_si256(reinterpret_cast<const __m256i*>(halves + i))));
#elif defined(__AVX2__) && defined(__F16C__)
    for (u32 i = 0; i < count; i += 8)
      _mm256_store_ps(to + i, _mm256_cvtph_ps(_mm_load_si128(reinterpret_cast<const __m128i*>(halves + i))));
#else
    for (u32 i = 0; i < count; ++i) to[i] = half_to_float(halves[i]);
#endif
  }
}

template <bool kBfloat>
[[gnu::always_inline]] inline void narrow(const float* from, void* to, u32 count) {
  u16* halves = static_cast<u16*>(to);
  if constexpr (kBfloat) {
    for (u32 i = 0; i < count; ++i) halves[i] = float_to_bfloat(from[i]);
  } else {
#if defined(__AVX512F__)
    // Whole vectors are stored, so that loading them again does not stall.
    const auto convert = [&](u32 at) { return _mm512_maskz_cvtps_ph(0xffff, _mm512_load_ps(from + at), 0); };
    for (u32 i = 0; i < count; i += 32)
      _mm512_store_si512(halves + i,
                         _mm512_maskz_inserti64x4(0xff, _mm512_castsi256_si512(convert(i)), convert(i + 16), 1));
#elif defined(__AVX2__) && defined(__F16C__)
    for (u32 i = 0; i < count; i += 8)
      _mm_store_si128(reinterpret_cast<__m128i*>(halves + i), _mm256_cvtps_ph(_mm256_load_ps(from + i), 0));
#else
    for (u32 i = 0; i < count; ++i) halves[i] = float_to_half(from[i]);
#endif
  }
}

}  // namespace emulator
