// The types whose 4-bit codes stand for 16 unevenly spaced levels.
#pragma once

#include "kernels/cuda/matmul/formats/format.h"

namespace octavo::cuda {

// clang-format off
template <> inline constexpr RunLayout kLayout<TensorType::IQ4_NL> = {0, {128, 16}};
template <> inline constexpr RunLayout kLayout<TensorType::IQ4_XS> = {16, {128, 4, 2}};
template <> inline constexpr RunLayout kLayout<TensorType::MXFP4> = {0, {128, 8}};
template <> inline constexpr RunLayout kLayout<TensorType::NVFP4> = {0, {128, 16}, 7};
// clang-format on

namespace formats {
#ifndef __CUDACC__

inline BlockScale scale_of(const Block<IQ4_NL>& b) { return {widen(b.d)}; }
inline BlockScale scale_of(const Block<IQ4_XS>& b) { return {widen(b.d), 32}; }
inline BlockScale scale_of(const Block<MXFP4>& b) { return {quant::block_scale(b)}; }

void pack_run(const Block<IQ4_NL>& b, unsigned, auto write) { write(load<Words>(b.qs), write.scale); }

void pack_run(const Block<IQ4_XS>& b, unsigned r, auto write) {
  const unsigned scale = quant::sub_scale(b, r) + 32;
  write(load<Words>(b.qs + 16 * r), scale, scale >> 4);
}

// A power of two needs only a half's upper byte.
void pack_run(const Block<MXFP4>& b, unsigned, auto write) { write(load<Words>(b.qs), write.scale >> 8); }

// NVFP4's E2M1 codes become float16 by moving their bits, with no table. A byte's first code is stored as a float16's
// upper byte has it (0x8e: the sign, and the low two of the exponent's bits with the first of the mantissa's). Its
// second has the bits in between: 0x70 for its size, and 0x01 for its sign.
void pack_run(const Block<NVFP4>& b, unsigned r, auto write) {
  const Words codes = paired(load<Words>(b.qs + 16 * r));
  write((codes & 0x08080808) << 4 | (codes & 0x07070707) << 1 | (codes & 0x70707070) | (codes >> 7 & 0x01010101),
        quant::e4m3_bits(b.scales[2 * r]) | quant::e4m3_bits(b.scales[2 * r + 1]) << 8);
}

#else

// Levels 4i to 4i + 3, plus 128.
constexpr uint32_t level_word(const int8_t (&levels)[16], int i) {
  uint32_t word = 0;
  for (int byte = 0; byte < 4; ++byte) word |= uint32_t(levels[4 * i + byte] + 128) << 8 * byte;
  return word;
}

// Looks nibbles up in 16 levels. A permutation reaches 8 bytes, so a third one chooses between two.
template <const int8_t (&kLevels)[16], typename Pair>
OCTAVO_DEVICE void put_levels(Pair scale, const Words<4>& nibbles, Pair* weights) {
  constexpr uint32_t k0 = level_word(kLevels, 0), k1 = level_word(kLevels, 1);
  constexpr uint32_t k2 = level_word(kLevels, 2), k3 = level_word(kLevels, 3);
  const auto affine = Affine<Pair>::centred(scale, 128);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    // A nibble's low 3 bits pick among 8 levels. Its top bit adds 4 to the selector 0x3210, which picks the other 8.
    const uint32_t within = nibbles.at[i] & 0x77777777, side = and_or(nibbles.at[i] >> 1, 0x44444444, 0x32103210);
#pragma unroll
    for (int j = 0; j < 2; ++j) {
      const uint32_t index = within >> 16 * j;
      const uint32_t levels = permute_bytes(permute_bytes(k0, k1, index), permute_bytes(k2, k3, index), side >> 16 * j);
      // The even bytes are the low nibbles' levels, and the odd ones (0x4341) the high nibbles'.
      weights[2 * i + j] = affine(levels & twice(0xff));
      weights[8 + 2 * i + j] = affine(permute_bytes(levels, 0, 0x4341));
    }
  }
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<IQ4_NL>& run, Pair* weights) {
  put_levels<kIq4Levels>(Pair::of(twice(run.field<1>())), run.field<0>(), weights);
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<IQ4_XS>& run, Pair* weights) {
  const Pair sub_scale = integers<Pair, 32>(twice(run.field<1>() | run.field<2>() << 4));
  put_levels<kIq4Levels>(Pair::of(run.header.halves) * sub_scale, run.field<0>(), weights);
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<MXFP4>& run, Pair* weights) {
  put_levels<kMxfp4Levels>(Pair::of(twice(run.field<1>() << 8)), run.field<0>(), weights);
}

// As float16, a code is 2^-14 of its value and a scale 2^-8. With the scale times 2^15 (0x7800), every product is exact
// and 2^-7 of the weight.
template <typename Pair>
OCTAVO_DEVICE void decode(const Run<NVFP4>& run, Pair* weights) {
  const Words<4> codes = run.field<0>();
  const Pair scales = Pair::of(byte_pair(run.field<1>(), 0) << 7) * Pair::of(twice(0x7800));
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    // A word has weights 0 to 3 and 8 to 11 of a sub-block, or the others.
    const auto put = [&](int pair, uint32_t bytes) {
      Pair* to = weights + i / 2 * 8 + i % 2 * 2 + pair;
      to[0] = Pair::of(bytes << 8 & twice(0x8e00)) * scales.spread(i / 2);
      to[1] = Pair::of(bytes & twice(0x8e00)) * scales.spread(i / 2);
    };
    put(0, codes.at[i]);
    // Each byte's top bit from the first word, and its other bits from the second.
    put(4, lop3<(0xf0 & 0xaa) | (0xcc & ~0xaa)>(codes.at[i] << 7, codes.at[i] >> 3, 0x80808080));
  }
}

#endif
}  // namespace formats
}  // namespace octavo::cuda
