// What every type's decoder is made of: reading a run's fields, and arithmetic on pairs of weights.
//
// A code is never converted. With zeros above it, it already is the subnormal half `code * 2^-24`, so a mask and one
// fused multiply-add make two weights. The row's exponent makes up for the 2^-24.
#pragma once

#include "kernels/cuda/matmul/packed.h"
#include "kernels/cuda/ptx.cuh"

namespace octavo::cuda {

constexpr int kRunPairs = kRunWeights / 2;

constexpr Half2 twice(uint32_t half) { return half * 0x10001u; }

// Two weights in float16, for the tensor cores.
struct HalfPair {
  Half2 bits;

  OCTAVO_DEVICE static HalfPair of(Half2 bits) { return {bits}; }
  OCTAVO_DEVICE static HalfPair of(float low, float high) { return {pack_halves(low, high)}; }
  OCTAVO_DEVICE HalfPair operator*(HalfPair other) const { return {multiply_halves(bits, other.bits)}; }
  OCTAVO_DEVICE HalfPair times_plus(HalfPair a, HalfPair b) const { return {fma_halves(bits, a.bits, b.bits)}; }
  // Both become the first (bytes 1 and 0), or the second (3 and 2).
  OCTAVO_DEVICE HalfPair spread(int which) const { return {permute_bytes(bits, 0, which ? 0x3232 : 0x1010)}; }
};

// The same in float32, where nothing rounds: for reading a table.
struct FloatPair {
  float low, high;

  OCTAVO_DEVICE static FloatPair of(Half2 bits) { return {low_half(bits), high_half(bits)}; }
  OCTAVO_DEVICE static FloatPair of(float low, float high) { return {low, high}; }
  OCTAVO_DEVICE FloatPair operator*(FloatPair other) const { return {low * other.low, high * other.high}; }
  OCTAVO_DEVICE FloatPair times_plus(FloatPair a, FloatPair b) const {
    return {fmaf(low, a.low, b.low), fmaf(high, a.high, b.high)};
  }
  OCTAVO_DEVICE FloatPair spread(int which) const { return which ? FloatPair{high, high} : FloatPair{low, low}; }
};

// Two integers below 1,024, one in each half, less kBias. From 1,024 up, consecutive halves are consecutive integers:
// 0x6400 is 1,024, and 0xe400 is -1,024.
template <typename Pair, int kBias = 0>
OCTAVO_DEVICE Pair integers(uint32_t both) {
  return Pair::of(add_halves(both | twice(0x6400), twice(0xe400 + kBias)));
}

// Pair `which` of a word's four bytes, a byte in each half. Selector 4 is a byte of zero.
OCTAVO_DEVICE uint32_t byte_pair(uint32_t bytes, int which) { return permute_bytes(bytes, 0, which ? 0x4342 : 0x4140); }

// weight = code * scale + offset
template <typename Pair>
struct Affine {
  Pair scale, offset;

  OCTAVO_DEVICE static Affine of(Pair scale_and_offset) {
    return {scale_and_offset.spread(0), scale_and_offset.spread(1)};
  }
  // weight = (code - zero) * scale. 0x8000 is the sign.
  OCTAVO_DEVICE static Affine centred(Pair scale, uint32_t zero) {
    return {scale, scale * Pair::of(twice(0x8000 | zero))};
  }

  OCTAVO_DEVICE Pair operator()(uint32_t codes) const { return Pair::of(codes).times_plus(scale, offset); }

  OCTAVO_DEVICE void put_bytes(uint32_t bytes, Pair* weights) const {
    weights[0] = (*this)(byte_pair(bytes, 0));
    weights[1] = (*this)(byte_pair(bytes, 1));
  }
};

template <int kWords>
struct alignas(4 * kWords) Words {
  uint32_t at[kWords];
};

// A 256-weight block's scale and offset, or its scale twice. It is widened here, once for all the block's runs.
struct Header {
  Half2 halves;
  float2 floats;

  OCTAVO_DEVICE Header(Half2 halves) : halves(halves), floats(widen_halves(halves)) {}
};

// Of a lane's two rows in a tile.
struct Headers {
  Header top, bottom;
};

template <TensorType kType>
OCTAVO_DEVICE Headers read_headers(const uint8_t* headers, unsigned lane) {
  constexpr int kBits = kLayout<kType>.header_bits;
  if constexpr (kBits == 32) {
    const Words<2> both = reinterpret_cast<const Words<2>*>(headers)[lane / 4];
    return {both.at[0], both.at[1]};
  } else {
    const uint32_t both = kBits == 0 ? 0 : reinterpret_cast<const uint32_t*>(headers)[lane / 4];
    return {permute_bytes(both, 0, 0x1010), permute_bytes(both, 0, 0x3232)};
  }
}

// One run of one row of a slab, in shared or global memory.
template <TensorType kType>
struct Run {
  const uint8_t* slab;
  Header header;
  RunPlace<kType> place;

  // A run past the slab's `runs` stands for its last one.
  OCTAVO_DEVICE Run(const uint8_t* slab, Headers headers, unsigned runs, unsigned lane, unsigned half)
      : slab(slab), header(half ? headers.bottom : headers.top), place{kSlabRuns, lane, half} {
    if constexpr (!RunPlace<kType>::kHasHeader) place = {runs, lane / 4 * runs + min(lane % 4, runs - 1), half};
  }

  template <int kField>
  OCTAVO_DEVICE auto field() const {
    constexpr int kBits = RunPlace<kType>::template kBits<kField>;
    const uint8_t* at = slab + place.template offset<kField>();
    if constexpr (kBits > 32)
      return *reinterpret_cast<const Words<kBits / 32>*>(at);
    else if constexpr (kBits == 32)
      return *reinterpret_cast<const uint32_t*>(at);
    else if constexpr (kBits == 16)
      return uint32_t{*reinterpret_cast<const uint16_t*>(at)};
    else if constexpr (kBits == 8)
      return uint32_t{*at};
    else
      return uint32_t{*at} >> place.template shift<kField>() & ((1u << kBits) - 1);
  }
};

// What a row's decoded weights must be multiplied by: the byte is a float32's exponent.
OCTAVO_DEVICE float row_scale(const uint8_t* exponents, unsigned paired) {
  return __uint_as_float(uint32_t{exponents[paired]} << 23);
}

}  // namespace octavo::cuda
