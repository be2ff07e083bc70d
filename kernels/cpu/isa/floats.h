// The widest vector of floats that the instruction set has. Arithmetic uses the compiler's own operators.
#pragma once

#include <cstdint>

#include "kernels/quant/half.h"

#if defined(__AVX2__)
#include <immintrin.h>
#endif

namespace octavo::cpu::OCTAVO_ISA {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));

inline Floats splat(float value) { return value - Floats{}; }

inline Floats load(const float* from) {
  Floats values;
  __builtin_memcpy(&values, from, sizeof values);
  return values;
}

inline void store(float* to, Floats values) { __builtin_memcpy(to, &values, sizeof values); }

inline Floats load_halves(const uint16_t* from) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(0xffff, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
#elif defined(__AVX2__)
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
#else
  return Floats{half_to_float(from[0]), half_to_float(from[1]), half_to_float(from[2]), half_to_float(from[3])};
#endif
}

inline Floats max(Floats a, Floats b) { return a > b ? a : b; }

// Folds the lanes pairwise, so the order does not depend on the compiler.
template <typename Combine>
inline float fold(Floats values, Combine combine) {
  Ints lane;
  for (int i = 0; i < kLanes; i++) lane[i] = i;
#pragma GCC unroll 4
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    Floats other;
#if defined(__clang__)
    for (int i = 0; i < kLanes; i++) other[i] = values[lane[i] ^ distance];
#else
    other = __builtin_shuffle(values, lane ^ distance);
#endif
    values = combine(values, other);
  }
  return values[0];
}

inline float lane_sum(Floats values) {
  return fold(values, [](Floats a, Floats b) { return a + b; });
}

inline float lane_max(Floats values) { return fold(values, max); }

// e^x to about 2 ulp: 0 below -87, e^88 above 88, and NaN for NaN.
inline Floats exp(Floats x) {
  const Floats clamped = x < -87.0f ? splat(-87.0f) : x > 88.0f ? splat(88.0f) : x;
  const Floats shifted = clamped * 1.44269504f + 0x1.8p23f;
  const Floats n = shifted - 0x1.8p23f;
  const Floats r = (clamped - n * 0.693359375f) + n * 2.12194440e-4f;
  Floats series = r * (1.0f / 5040) + 1.0f / 720;
  series = ((series * r + 1.0f / 120) * r + 1.0f / 24) * r + 1.0f / 6;
  series = ((series * r + 0.5f) * r + 1.0f) * r + 1.0f;
  const Ints exponent = (__builtin_bit_cast(Ints, shifted) - 0x4b400000 + 127) << 23;
  return x < -87.0f ? Floats{} : series * __builtin_bit_cast(Floats, exponent);
}

}  // namespace octavo::cpu::OCTAVO_ISA
