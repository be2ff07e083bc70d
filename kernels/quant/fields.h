// The integers that blocks scatter over their bytes: value `i`'s code, and the scale of run `run`.
#pragma once

#include "kernels/quant/blocks.h"

namespace octavo {

// Field `i` of an array in which each `span` bytes hold `span` fields in their low bits, `span` more above, and so on.
template <int kBits, int kSpan>
constexpr int field(const uint8_t* bytes, unsigned i) {
  constexpr unsigned kPerByte = 8 / kBits;
  return (bytes[i / (kSpan * kPerByte) * kSpan + i % kSpan] >> (i / kSpan % kPerByte * kBits)) & ((1 << kBits) - 1);
}

constexpr int code(const Block<TensorType::Q4_0>& b, unsigned i) { return field<4, 16>(b.qs, i); }
constexpr int code(const Block<TensorType::Q4_1>& b, unsigned i) { return field<4, 16>(b.qs, i); }
constexpr int code(const Block<TensorType::IQ4_NL>& b, unsigned i) { return field<4, 16>(b.qs, i); }
constexpr int code(const Block<TensorType::IQ4_XS>& b, unsigned i) { return field<4, 16>(b.qs, i); }
constexpr int code(const Block<TensorType::MXFP4>& b, unsigned i) { return field<4, 16>(b.qs, i); }
constexpr int code(const Block<TensorType::Q2_K>& b, unsigned i) { return field<2, 32>(b.qs, i); }
constexpr int code(const Block<TensorType::Q4_K>& b, unsigned i) { return field<4, 32>(b.qs, i); }

constexpr int code(const Block<TensorType::Q5_0>& b, unsigned i) {
  return field<4, 16>(b.qs, i) | field<1, 1>(b.qh, i) << 4;
}

constexpr int code(const Block<TensorType::Q5_1>& b, unsigned i) {
  return field<4, 16>(b.qs, i) | field<1, 1>(b.qh, i) << 4;
}

constexpr int code(const Block<TensorType::Q3_K>& b, unsigned i) {
  return field<2, 32>(b.qs, i) | field<1, 32>(b.qh, i) << 2;
}

constexpr int code(const Block<TensorType::Q5_K>& b, unsigned i) {
  return field<4, 32>(b.qs, i) | field<1, 32>(b.qh, i) << 4;
}

constexpr int code(const Block<TensorType::Q6_K>& b, unsigned i) {
  return field<4, 64>(b.qs, i) | field<2, 32>(b.qh, i) << 4;
}

// Q4_K and Q5_K have a 6-bit scale and a 6-bit minimum for each 32 values.
constexpr int k_scale(const uint8_t* scales, unsigned run) {
  return run < 4 ? scales[run] & 63 : (scales[run + 4] & 15) | scales[run - 4] >> 6 << 4;
}

constexpr int k_minimum(const uint8_t* scales, unsigned run) {
  return run < 4 ? scales[run + 4] & 63 : scales[run + 4] >> 4 | scales[run] >> 6 << 4;
}

// For each 16 values.
constexpr int signed_scale(const Block<TensorType::Q3_K>& b, unsigned run) {
  return (field<4, 8>(b.scales, run) | field<2, 4>(b.scales + 8, run) << 4) - 32;
}

// For each 32 values.
constexpr int signed_scale(const Block<TensorType::IQ4_XS>& b, unsigned run) {
  return (field<4, 1>(b.scales_low, run) | (b.scales_high >> 2 * run & 3) << 4) - 32;
}

// IQ1_M's float16 scale is the top 4 bits of each of its four scale words.
constexpr uint16_t block_scale(const Block<TensorType::IQ1_M>& b) {
  return b.scales[0] >> 12 | b.scales[1] >> 12 << 4 | b.scales[2] >> 12 << 8 | b.scales[3] >> 12 << 12;
}

// Seven stored signs, and an eighth that makes the number of minus signs even.
constexpr unsigned with_parity(unsigned signs) { return signs | (0x6996u >> ((signs ^ signs >> 4) & 15) & 1) << 7; }

}  // namespace octavo
