// The K-quants. A tile's header holds the block's `d` and `dmin`, and a run's last fields its sub-blocks' scales.
#pragma once

#include "kernels/cuda/matmul/formats/format.h"

namespace octavo::cuda {

// clang-format off
template <> inline constexpr RunLayout kLayout<TensorType::Q2_K> = {32, {64, 16}};
template <> inline constexpr RunLayout kLayout<TensorType::Q3_K> = {16, {64, 32, 8, 4}};
template <> inline constexpr RunLayout kLayout<TensorType::Q4_K> = {32, {128, 8, 4}};
template <> inline constexpr RunLayout kLayout<TensorType::Q5_K> = {32, {128, 32, 8, 4}};
template <> inline constexpr RunLayout kLayout<TensorType::Q6_K> = {16, {128, 64, 16}};
// clang-format on

namespace formats {
#ifndef __CUDACC__

inline BlockScale scale_of(const Block<Q2_K>& b) { return {widen(b.d), 15, -widen(b.dmin)}; }
inline BlockScale scale_of(const Block<Q3_K>& b) { return {widen(b.d), 32}; }
inline BlockScale scale_of(const Block<Q4_K>& b) { return {widen(b.d), 63, -widen(b.dmin)}; }
inline BlockScale scale_of(const Block<Q5_K>& b) { return {widen(b.d), 63, -widen(b.dmin)}; }
inline BlockScale scale_of(const Block<Q6_K>& b) { return {widen(b.d), 128}; }

// A run's codes, or some bits of each, one to a byte.
struct Codes {
  Words first, second;

  Codes(const uint8_t* bytes, int shift, int bits) {
    const uint32_t mask = 0x01010101u * ((1 << bits) - 1);
    first = load<Words>(bytes) >> shift & mask;
    second = load<Words>(bytes + 16) >> shift & mask;
  }

  // Byte i holds codes i and i + 16, as in Q4_0.
  Words nibbles() const { return first | second << 4; }

  // Byte b of a word holds codes b, b + 4, b + 8 and so on, so that a shift and a mask give four consecutive codes.
  uint64_t two_bit_plane() const { return fold(first, 2) | uint64_t{fold(second, 2)} << 32; }
  uint32_t one_bit_plane() const { return fold(nibbles(), 1); }

  static uint32_t fold(Words w, int bits) { return w[0] | w[1] << bits | w[2] << 2 * bits | w[3] << 3 * bits; }
};

// Each nibble as its distance from 7.5, less a half, and a sign that lies 8 bits further round the word.
// 0x8 marks the codes under 8, whose other three bits (0x7) are complemented.
inline Words signed_nibbles(Words nibbles) {
  const Words signs = ~nibbles & 0x88888888;
  return ((nibbles & 0x77777777) ^ (signs - (signs >> 3))) | signs << 8 | signs >> 24;
}

void pack_run(const Block<Q2_K>& b, unsigned r, auto write) {
  write(Codes(b.qs + r / 4 * 32, r % 4 * 2, 2).two_bit_plane(), load<uint16_t>(b.scales + 2 * r));
}

void pack_run(const Block<Q3_K>& b, unsigned r, auto write) {
  const unsigned both = (quant::sub_scale(b, 2 * r) + 32) | (quant::sub_scale(b, 2 * r + 1) + 32) << 6;
  write(Codes(b.qs + r / 4 * 32, r % 4 * 2, 2).two_bit_plane(), Codes(b.qh, r, 1).one_bit_plane(), both, both >> 8);
}

template <TensorType kType>
  requires(kType == Q4_K || kType == Q5_K)
void pack_run(const Block<kType>& b, unsigned r, auto write) {
  const Words nibbles = Codes(b.qs + r / 2 * 32, r % 2 * 4, 4).nibbles();
  const unsigned both = quant::k_scale(b.scales, r) << 6 | quant::k_minimum(b.scales, r);
  if constexpr (kType == Q4_K) write(signed_nibbles(paired(nibbles)), both >> 4, both);
  if constexpr (kType == Q5_K) write(nibbles, Codes(b.qh, r, 1).one_bit_plane(), both >> 4, both);
}

// Flipping a signed scale's top bit adds 128 to it.
void pack_run(const Block<Q6_K>& b, unsigned r, auto write) {
  write(Codes(b.qs + r / 4 * 64 + r % 2 * 32, r / 2 % 2 * 4, 4).nibbles(),
        Codes(b.qh + r / 4 * 32, r % 4 * 2, 2).two_bit_plane(), load<uint16_t>(b.scales + 2 * r) ^ 0x8080);
}

#else

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<Q2_K>& run, Pair* weights) {
  const Words<2> codes = run.field<0>();
  const auto affine = [&](uint32_t byte) {
    // The scale's nibble becomes an integer, by way of 1,024 (0x6400) plus it. The minimum's counts 2^-20 each.
    const uint32_t both = and_or(permute_bytes(run.field<1>(), 0, byte * 0x1111), 0x00f0000f, 0x6400);
    return Affine<Pair>::of(Pair::of(run.header.halves) * Pair::of(add_halves(both, 0xe400)));
  };
  put_codes(affine(0), affine(1), weights, [&](int i) { return two_bits(codes, i); });
}

// For a block whose every 16 weights have a signed scale.
template <int kZero, typename Pair, typename Codes>
OCTAVO_DEVICE void put_centred(Pair scales, Pair* weights, Codes codes) {
  put_codes(Affine<Pair>::centred(scales.spread(0), kZero), Affine<Pair>::centred(scales.spread(1), kZero), weights,
            codes);
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<Q3_K>& run, Pair* weights) {
  const Words<2> low = run.field<0>();
  const uint32_t high = run.field<1>(), both = run.field<2>() | run.field<3>() << 8;
  put_centred<4>(Pair::of(run.header.halves) * integers<Pair, 32>((both | both << 10) & twice(63)), weights,
                 [&](int i) { return add_bits<2, 1>(two_bits(low, i), high, i); });
}

// Q4_K and Q5_K, whose scale and offset are products that float16 must round. Measured from a code of 0, both errors
// would count about twice over, so these codes come times kStep and less kCentre. `upper` and `lower` are 12 bits: the
// sub-block's scale, then its minimum.
template <typename Pair, int kCentre, int kStep>
struct CentredAffine {
  Affine<Pair> affine;

  OCTAVO_DEVICE CentredAffine(float2 header, uint16_t upper, uint16_t lower) {
    const float scale = header.x * (0.25f / kStep) * static_cast<uint16_t>(upper & 0xfc);
    const float at_zero = header.y * 0x1p-20f * static_cast<uint16_t>((upper * 16 + lower) & 63);
    const float offset = kExact ? at_zero : fmaf(scale, kCentre * 0x1p-24f, at_zero);
    affine = {Pair::of(scale, scale), Pair::of(offset, offset)};
  }

  OCTAVO_DEVICE Pair operator()(Half2 codes) const {
    return affine(kExact ? add_halves(codes, twice(kCentre)) : codes);
  }

  // In float32 the middle's offset would be the one rounding that the file's own formula lacks.
  static constexpr bool kExact = std::is_same_v<Pair, FloatPair>;
};

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<Q4_K>& run, Pair* weights) {
  const CentredAffine<Pair, 120, 16> affine(run.header.floats, run.field<1>(), run.field<2>());
  const Words<4> codes = run.field<0>();
  // A code is a sign and three bits, which one rotation puts in place (0x8070): +-(16 * bits + 8) is 16 * code - 120.
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const auto weight = [&](uint32_t rotated) { return affine(and_or(rotated, twice(0x8070), twice(8))); };
    weights[2 * i] = weight(rotate_left<4>(codes.at[i]));
    weights[2 * i + 8] = weight(codes.at[i]);
    weights[2 * i + 1] = weight(rotate_left<28>(codes.at[i]));
    weights[2 * i + 9] = weight(rotate_left<24>(codes.at[i]));
  }
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<Q5_K>& run, Pair* weights) {
  const CentredAffine<Pair, 16, 1> affine(run.header.floats, run.field<2>(), run.field<3>());
  const Words<4> low = run.field<0>();
  const uint32_t high = run.field<1>();
#pragma unroll
  for (int i = 0; i < kRunPairs; ++i) {
    const uint32_t codes = add_bits<4, 1>(four_bits(low, i / 2), high, i / 2);
    // 0x8000 | 16 is a code of -16.
    weights[i] = affine(add_halves(byte_pair(codes, i % 2), twice(0x8000 | 16)));
  }
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<Q6_K>& run, Pair* weights) {
  const Words<4> low = run.field<0>();
  const Words<2> high = run.field<1>();
  put_centred<32>(Pair::of(run.header.halves) * integers<Pair, 128>(byte_pair(run.field<2>(), 0)), weights,
                  [&](int i) { return add_bits<4, 2>(four_bits(low, i), high.at[i / 4], i % 4 * 2); });
}

#endif
}  // namespace formats
}  // namespace octavo::cuda
