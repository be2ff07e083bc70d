// What each type means, one value at a time. Every fused kernel is tested against this.
#include "kernels/quant/dequantize.h"

#include <cmath>
#include <cstring>

#include "kernels/quant/codebooks.h"
#include "kernels/quant/fields.h"
#include "kernels/quant/half.h"

namespace octavo {
namespace {

using enum TensorType;

float value(const Block<F32>& b, unsigned) { return b.value; }
float value(const Block<F16>& b, unsigned) { return half_to_float(b.value); }
float value(const Block<BF16>& b, unsigned) { return std::bit_cast<float>(uint32_t{b.value} << 16); }

float value(const Block<Q4_0>& b, unsigned i) { return half_to_float(b.d) * (code(b, i) - 8); }
float value(const Block<Q5_0>& b, unsigned i) { return half_to_float(b.d) * (code(b, i) - 16); }
float value(const Block<Q4_1>& b, unsigned i) { return half_to_float(b.d) * code(b, i) + half_to_float(b.m); }
float value(const Block<Q5_1>& b, unsigned i) { return half_to_float(b.d) * code(b, i) + half_to_float(b.m); }
float value(const Block<Q8_0>& b, unsigned i) { return half_to_float(b.d) * b.qs[i]; }

float value(const Block<Q2_K>& b, unsigned i) {
  const int scales = b.scales[i / 16];
  return half_to_float(b.d) * (scales & 15) * code(b, i) - half_to_float(b.dmin) * (scales >> 4);
}

float value(const Block<Q3_K>& b, unsigned i) {
  return half_to_float(b.d) * signed_scale(b, i / 16) * (code(b, i) - 4);
}

template <TensorType kType>
  requires(kType == Q4_K || kType == Q5_K)
float value(const Block<kType>& b, unsigned i) {
  return half_to_float(b.d) * k_scale(b.scales, i / 32) * code(b, i) -
         half_to_float(b.dmin) * k_minimum(b.scales, i / 32);
}

float value(const Block<Q6_K>& b, unsigned i) { return half_to_float(b.d) * b.scales[i / 16] * (code(b, i) - 32); }

float value(const Block<IQ4_NL>& b, unsigned i) { return half_to_float(b.d) * kIq4Levels[code(b, i)]; }

float value(const Block<IQ4_XS>& b, unsigned i) {
  return half_to_float(b.d) * signed_scale(b, i / 32) * kIq4Levels[code(b, i)];
}

float value(const Block<MXFP4>& b, unsigned i) { return std::ldexp(1.0f, b.exponent - 128) * kMxfp4Levels[code(b, i)]; }

float iq1_point(unsigned entry, unsigned i, bool shift_down) {
  return kIq1Levels[kIq1Grid[entry] >> 2 * (i % 8) & 3] + (shift_down ? -0.125f : 0.125f);
}

float value(const Block<IQ1_S>& b, unsigned i) {
  const unsigned high = b.qh[i / 32];
  const unsigned entry = b.qs[i / 8] | (high >> 3 * (i / 8 % 4) & 7) << 8;
  return half_to_float(b.d) * (2 * (high >> 12 & 7) + 1) * iq1_point(entry, i, high >> 15);
}

float value(const Block<IQ1_M>& b, unsigned i) {
  const unsigned high = field<4, 1>(b.qh, i / 8);
  const unsigned scale = b.scales[i / 64] >> 3 * (i / 16 % 4) & 7;
  return half_to_float(block_scale(b)) * (2 * scale + 1) * iq1_point(b.qs[i / 8] | (high & 7) << 8, i, high >> 3);
}

float signed_by(unsigned signs, unsigned i, float magnitude) { return signs >> i % 8 & 1 ? -magnitude : magnitude; }

// The word that IQ2_XXS and IQ3_XXS have for each 32 values: four times 7 signs, then a 4-bit scale.
struct SignWord {
  uint32_t bits;

  explicit SignWord(const uint8_t* bytes) { std::memcpy(&bits, bytes, sizeof bits); }
  unsigned signs(unsigned i) const { return with_parity(bits >> 7 * (i / 8 % 4) & 127); }
  unsigned scale() const { return bits >> 28; }
};

float iq2_value(uint16_t d, unsigned scale, unsigned point, unsigned signs, unsigned i) {
  return signed_by(signs, i, half_to_float(d) * (2 * scale + 1) * 0.125f * kIq2Levels[point >> 2 * (i % 8) & 3]);
}

float value(const Block<IQ2_XXS>& b, unsigned i) {
  const SignWord word(b.runs[i / 32].signs);
  return iq2_value(b.d, word.scale(), kIq2XxsGrid[b.runs[i / 32].qs[i / 8 % 4]], word.signs(i), i);
}

float value(const Block<IQ2_XS>& b, unsigned i) {
  const unsigned word = b.qs[i / 8];
  return iq2_value(b.d, field<4, 1>(b.scales, i / 16), kIq2XsGrid[word & 511], with_parity(word >> 9), i);
}

float value(const Block<IQ2_S>& b, unsigned i) {
  const unsigned entry = b.qs[i / 8] | field<2, 1>(b.qh, i / 8) << 8;
  return iq2_value(b.d, field<4, 1>(b.scales, i / 16), kIq2SGrid[entry], b.signs[i / 8], i);
}

float value(const Block<IQ3_XXS>& b, unsigned i) {
  const SignWord word(b.signs[i / 32]);
  const int level = kIq3XxsLevels[kIq3XxsGrid[b.qs[i / 4]] >> 4 * (i % 4) & 7];
  return signed_by(word.signs(i), i, half_to_float(b.d) * (2 * word.scale() + 1) * 0.25f * level);
}

float value(const Block<IQ3_S>& b, unsigned i) {
  const unsigned entry = b.qs[i / 4] | field<1, 1>(b.qh, i / 4) << 8;
  const int level = kIq3SLevels[kIq3SGrid[entry] >> 4 * (i % 4) & 7];
  return signed_by(b.signs[i / 8], i, half_to_float(b.d) * (2 * field<4, 1>(b.scales, i / 32) + 1) * level);
}

template <TensorType kType>
void dequantize_blocks(const uint8_t* blocks, size_t count, float* values) {
  constexpr unsigned kSize = type_info(kType).block_size;
  for (size_t index = 0; index < count / kSize; index++) {
    Block<kType> block;
    std::memcpy(&block, blocks + index * sizeof block, sizeof block);
    for (unsigned i = 0; i < kSize; i++) *values++ = value(block, i);
  }
}

}  // namespace

void dequantize(TensorType type, const uint8_t* blocks, size_t count, float* values) {
  switch (type) {
#define OCTAVO_CASE(name, id, size, bytes) \
  case name:                               \
    return dequantize_blocks<name>(blocks, count, values);
    OCTAVO_TENSOR_TYPES(OCTAVO_CASE)
#undef OCTAVO_CASE
  }
}

}  // namespace octavo
