// Each type's block as GGUF holds it, and what it means, one weight at a time. Every fused kernel is tested against
// this. `d`, `m` and `dmin` are float16. Blocks lie end to end in a file, so they may be at any address: copy before
// use.
#pragma once

#include <cstring>

#include "kernels/quant/codebooks.h"
#include "kernels/quant/half.h"
#include "kernels/quant/types.h"

namespace octavo {

template <TensorType>
struct Block;

// clang-format off
template <> struct Block<TensorType::F32>     { float value; };
template <> struct Block<TensorType::F16>     { uint16_t value; };
template <> struct Block<TensorType::BF16>    { uint16_t value; };
template <> struct Block<TensorType::Q4_0>    { uint16_t d; uint8_t qs[16]; };
template <> struct Block<TensorType::Q4_1>    { uint16_t d, m; uint8_t qs[16]; };
template <> struct Block<TensorType::Q5_0>    { uint16_t d; uint8_t qh[4], qs[16]; };
template <> struct Block<TensorType::Q5_1>    { uint16_t d, m; uint8_t qh[4], qs[16]; };
template <> struct Block<TensorType::Q8_0>    { uint16_t d; int8_t qs[32]; };
template <> struct Block<TensorType::Q2_K>    { uint8_t scales[16], qs[64]; uint16_t d, dmin; };
template <> struct Block<TensorType::Q3_K>    { uint8_t qh[32], qs[64], scales[12]; uint16_t d; };
template <> struct Block<TensorType::Q4_K>    { uint16_t d, dmin; uint8_t scales[12], qs[128]; };
template <> struct Block<TensorType::Q5_K>    { uint16_t d, dmin; uint8_t scales[12], qh[32], qs[128]; };
template <> struct Block<TensorType::Q6_K>    { uint8_t qs[128], qh[64]; int8_t scales[16]; uint16_t d; };
template <> struct Block<TensorType::IQ1_S>   { uint16_t d; uint8_t qs[32]; uint16_t qh[8]; };
template <> struct Block<TensorType::IQ1_M>   { uint8_t qs[32], qh[16]; uint16_t scales[4]; };
template <> struct Block<TensorType::IQ2_XXS> { uint16_t d; struct { uint8_t qs[4], signs[4]; } groups[8]; };
template <> struct Block<TensorType::IQ2_XS>  { uint16_t d, qs[32]; uint8_t scales[8]; };
template <> struct Block<TensorType::IQ2_S>   { uint16_t d; uint8_t qs[32], signs[32], qh[8], scales[8]; };
template <> struct Block<TensorType::IQ3_XXS> { uint16_t d; uint8_t qs[64], signs[8][4]; };
template <> struct Block<TensorType::IQ3_S>   { uint16_t d; uint8_t qs[64], qh[8], signs[32], scales[4]; };
template <> struct Block<TensorType::IQ4_NL>  { uint16_t d; uint8_t qs[16]; };
template <> struct Block<TensorType::IQ4_XS>  { uint16_t d, scales_high; uint8_t scales_low[4], qs[128]; };
template <> struct Block<TensorType::MXFP4>   { uint8_t exponent, qs[16]; };
template <> struct Block<TensorType::NVFP4>   { uint8_t scales[4], qs[32]; };
// clang-format on

namespace quant {

using enum TensorType;

// Field `i` of an array in which each `kSpan` bytes hold `kSpan` fields in their low bits, as many above, and so on.
template <int kBits, int kSpan>
constexpr int field(const uint8_t* bytes, unsigned i) {
  constexpr unsigned kPerByte = 8 / kBits;
  return (bytes[i / (kSpan * kPerByte) * kSpan + i % kSpan] >> (i / kSpan % kPerByte * kBits)) & ((1 << kBits) - 1);
}

inline float weight(const Block<F32>& b, unsigned) { return b.value; }
inline float weight(const Block<F16>& b, unsigned) { return half_to_float(b.value); }
inline float weight(const Block<BF16>& b, unsigned) { return std::bit_cast<float>(uint32_t{b.value} << 16); }

constexpr int nibble(const auto& b, unsigned i) { return field<4, 16>(b.qs, i); }
constexpr int five_bits(const auto& b, unsigned i) { return nibble(b, i) | field<1, 1>(b.qh, i) << 4; }

inline float weight(const Block<Q4_0>& b, unsigned i) { return half_to_float(b.d) * (nibble(b, i) - 8); }
inline float weight(const Block<Q4_1>& b, unsigned i) { return half_to_float(b.d) * nibble(b, i) + half_to_float(b.m); }
inline float weight(const Block<Q5_0>& b, unsigned i) { return half_to_float(b.d) * (five_bits(b, i) - 16); }
inline float weight(const Block<Q8_0>& b, unsigned i) { return half_to_float(b.d) * b.qs[i]; }

inline float weight(const Block<Q5_1>& b, unsigned i) {
  return half_to_float(b.d) * five_bits(b, i) + half_to_float(b.m);
}

inline float weight(const Block<Q2_K>& b, unsigned i) {
  const int scales = b.scales[i / 16];
  return half_to_float(b.d) * (scales & 15) * field<2, 32>(b.qs, i) - half_to_float(b.dmin) * (scales >> 4);
}

// For each 16 weights.
constexpr int sub_scale(const Block<Q3_K>& b, unsigned sub) {
  return (field<4, 8>(b.scales, sub) | field<2, 4>(b.scales + 8, sub) << 4) - 32;
}

inline float weight(const Block<Q3_K>& b, unsigned i) {
  return half_to_float(b.d) * sub_scale(b, i / 16) * ((field<2, 32>(b.qs, i) | field<1, 32>(b.qh, i) << 2) - 4);
}

// Q4_K and Q5_K have a 6-bit scale and a 6-bit minimum for each 32 weights.
constexpr int k_scale(const uint8_t* scales, unsigned sub) {
  return sub < 4 ? scales[sub] & 63 : (scales[sub + 4] & 15) | scales[sub - 4] >> 6 << 4;
}

constexpr int k_minimum(const uint8_t* scales, unsigned sub) {
  return sub < 4 ? scales[sub + 4] & 63 : scales[sub + 4] >> 4 | scales[sub] >> 6 << 4;
}

template <TensorType kType>
  requires(kType == Q4_K || kType == Q5_K)
float weight(const Block<kType>& b, unsigned i) {
  int code = field<4, 32>(b.qs, i);
  if constexpr (kType == Q5_K) code |= field<1, 32>(b.qh, i) << 4;
  return half_to_float(b.d) * k_scale(b.scales, i / 32) * code - half_to_float(b.dmin) * k_minimum(b.scales, i / 32);
}

inline float weight(const Block<Q6_K>& b, unsigned i) {
  return half_to_float(b.d) * b.scales[i / 16] * ((field<4, 64>(b.qs, i) | field<2, 32>(b.qh, i) << 4) - 32);
}

inline float weight(const Block<IQ4_NL>& b, unsigned i) { return half_to_float(b.d) * kIq4Levels[nibble(b, i)]; }

// For each 32 weights.
constexpr int sub_scale(const Block<IQ4_XS>& b, unsigned sub) {
  return (field<4, 1>(b.scales_low, sub) | (b.scales_high >> 2 * sub & 3) << 4) - 32;
}

inline float weight(const Block<IQ4_XS>& b, unsigned i) {
  return half_to_float(b.d) * sub_scale(b, i / 32) * kIq4Levels[nibble(b, i)];
}

// The E8M0 scale's bias is 127, and the levels are doubled.
inline float block_scale(const Block<MXFP4>& b) { return __builtin_ldexpf(1, b.exponent - 128); }
inline float weight(const Block<MXFP4>& b, unsigned i) { return block_scale(b) * kMxfp4Levels[nibble(b, i)]; }

// NVFP4's scale for each 16 weights is an E4M3 with no sign. As in llama.cpp, its NaN (0x7f) counts as zero.
constexpr unsigned e4m3_bits(uint8_t scale) { return scale == 0x7f ? 0 : scale & 0x7f; }

// Moved up by 7 bits, an E4M3 is a float16 of 2^-8 times its value. The levels are doubled.
inline float weight(const Block<NVFP4>& b, unsigned i) {
  return half_to_float(e4m3_bits(b.scales[i / 16]) << 7) * 0x1p7f * kMxfp4Levels[field<4, 8>(b.qs, i)];
}

// IQ1's grid values are shifted up or down by an eighth.
inline float iq1_point(unsigned entry, unsigned i, bool shift_down) {
  return kIq1Levels[kIq1Grid[entry] >> 2 * (i % 8) & 3] + (shift_down ? -0.125f : 0.125f);
}

// Each of `qh` is for 32 weights: four times 3 high bits of a grid entry, a 3-bit scale, and the shift's sign.
inline float weight(const Block<IQ1_S>& b, unsigned i) {
  const unsigned high = b.qh[i / 32];
  const unsigned entry = b.qs[i / 8] | (high >> 3 * (i / 8 % 4) & 7) << 8;
  return half_to_float(b.d) * (2 * (high >> 12 & 7) + 1) * iq1_point(entry, i, high >> 15);
}

// IQ1_M's float16 scale is the top 4 bits of each of its four scale words.
constexpr uint16_t block_scale(const Block<IQ1_M>& b) {
  return b.scales[0] >> 12 | b.scales[1] >> 12 << 4 | b.scales[2] >> 12 << 8 | b.scales[3] >> 12 << 12;
}

inline float weight(const Block<IQ1_M>& b, unsigned i) {
  const unsigned high = field<4, 1>(b.qh, i / 8);
  const unsigned scale = b.scales[i / 64] >> 3 * (i / 16 % 4) & 7;
  return half_to_float(block_scale(b)) * (2 * scale + 1) * iq1_point(b.qs[i / 8] | (high & 7) << 8, i, high >> 3);
}

// Seven stored signs, and an eighth that makes the number of minus signs even. Bit n of 0x6996 is the parity of n.
constexpr unsigned with_parity(unsigned signs) { return signs | (0x6996u >> ((signs ^ signs >> 4) & 15) & 1) << 7; }

inline float signed_by(unsigned signs, unsigned i, float magnitude) {
  return signs >> i % 8 & 1 ? -magnitude : magnitude;
}

// The word that IQ2_XXS and IQ3_XXS have for each 32 values: four times 7 signs, then a 4-bit scale.
struct SignWord {
  uint32_t bits;

  explicit SignWord(const uint8_t* bytes) { std::memcpy(&bits, bytes, sizeof bits); }
  unsigned signs(unsigned i) const { return with_parity(bits >> 7 * (i / 8 % 4) & 127); }
  unsigned scale() const { return bits >> 28; }
};

inline float iq2_weight(uint16_t d, unsigned scale, unsigned point, unsigned signs, unsigned i) {
  return signed_by(signs, i, half_to_float(d) * (2 * scale + 1) * 0.125f * kIq2Levels[point >> 2 * (i % 8) & 3]);
}

inline float weight(const Block<IQ2_XXS>& b, unsigned i) {
  const SignWord word(b.groups[i / 32].signs);
  return iq2_weight(b.d, word.scale(), kIq2XxsGrid[b.groups[i / 32].qs[i / 8 % 4]], word.signs(i), i);
}

inline float weight(const Block<IQ2_XS>& b, unsigned i) {
  const unsigned word = b.qs[i / 8];
  return iq2_weight(b.d, field<4, 1>(b.scales, i / 16), kIq2XsGrid[word & 511], with_parity(word >> 9), i);
}

inline float weight(const Block<IQ2_S>& b, unsigned i) {
  const unsigned entry = b.qs[i / 8] | field<2, 1>(b.qh, i / 8) << 8;
  return iq2_weight(b.d, field<4, 1>(b.scales, i / 16), kIq2SGrid[entry], b.signs[i / 8], i);
}

inline float weight(const Block<IQ3_XXS>& b, unsigned i) {
  const SignWord word(b.signs[i / 32]);
  const int level = kIq3XxsLevels[kIq3XxsGrid[b.qs[i / 4]] >> 4 * (i % 4) & 7];
  return signed_by(word.signs(i), i, half_to_float(b.d) * (2 * word.scale() + 1) * 0.25f * level);
}

inline float weight(const Block<IQ3_S>& b, unsigned i) {
  const unsigned entry = b.qs[i / 4] | field<1, 1>(b.qh, i / 4) << 8;
  const int level = kIq3SLevels[kIq3SGrid[entry] >> 4 * (i % 4) & 7];
  return signed_by(b.signs[i / 8], i, half_to_float(b.d) * (2 * field<4, 1>(b.scales, i / 32) + 1) * level);
}

}  // namespace quant
}  // namespace octavo
