// Each type's decoder: from a run's fields, as pack.cc wrote them, to its 32 weights. Every kernel is written over
// this.
#pragma once

#include <type_traits>

#include "kernels/cuda/matmul/decode_grids.cuh"

namespace octavo::cuda {
namespace decoders {

using enum TensorType;

// Codes 4i to 4i + 3, one to a byte, from each kind of plane. A plane of high bits puts them at kShift.
OCTAVO_DEVICE uint32_t four_bits(const Words<4>& plane, int i) { return plane.at[i % 4] >> i / 4 * 4 & 0x0f0f0f0f; }

template <int kShift, int kBits>
OCTAVO_DEVICE uint32_t add_bits(uint32_t low, uint32_t word, int from) {
  const uint32_t moved = from > kShift ? word >> (from - kShift) : word << (kShift - from);
  return and_or(moved, 0x01010101u * ((1 << kBits) - 1) << kShift, low);
}

OCTAVO_DEVICE uint32_t two_bits(const Words<2>& plane, int i) { return plane.at[i / 4] >> i % 4 * 2 & 0x03030303; }

// `first` serves the first 16 weights and `second` the rest.
template <typename Pair, typename Codes>
OCTAVO_DEVICE void put_codes(Line<Pair> first, Line<Pair> second, Pair* weights, Codes codes) {
#pragma unroll
  for (int i = 0; i < 8; ++i) (i < 4 ? first : second).put_bytes(codes(i), weights + 2 * i);
}

// High nibbles stay where they are, and get a sixteenth of the scale.
template <typename Pair>
OCTAVO_DEVICE void put_nibbles(Line<Pair> line, const Words<4>& paired, Pair* weights) {
  const Line<Pair> high{line.scale * Pair::of(twice(0x2c00)), line.offset};
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const uint32_t word = paired.at[i / 2] >> i % 2 * 8;
    weights[i] = line(word & twice(0x0f));
    weights[8 + i] = high(word & twice(0xf0));
  }
}

template <typename Pair>
OCTAVO_DEVICE void put_five_bits(Line<Pair> line, const Words<4>& low, uint32_t high, Pair* weights) {
  put_codes(line, line, weights, [&](int i) { return add_bits<4, 1>(four_bits(low, i), high, i); });
}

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
  const auto line = Line<Pair>::centred(scale, 128);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint32_t within = nibbles.at[i] & 0x77777777, side = and_or(nibbles.at[i] >> 1, 0x44444444, 0x32103210);
#pragma unroll
    for (int j = 0; j < 2; ++j) {
      const uint32_t index = within >> 16 * j;
      const uint32_t levels = permute_bytes(permute_bytes(k0, k1, index), permute_bytes(k2, k3, index), side >> 16 * j);
      weights[2 * i + j] = line(levels & twice(0xff));
      weights[8 + 2 * i + j] = line(permute_bytes(levels, 0, 0x4341));
    }
  }
}

// Q4_1 and Q5_1. The offset's multiplier is 1, in units of 2^-20.
template <typename Pair>
OCTAVO_DEVICE Line<Pair> offset_line(Half2 scales) {
  return Line<Pair>::of(Pair::of(scales) * Pair::of(0x00103c00));
}

// Q4_K and Q5_K, whose scale and offset are products that float16 must round. Measured from a code of 0, both errors
// would count about twice over, so these codes come times kUnit and less kCentre. `upper` and `lower` are 12 bits: the
// multiplier, then the minimum.
template <typename Pair, int kCentre, int kUnit>
struct MiddleLine {
  Line<Pair> line;

  OCTAVO_DEVICE MiddleLine(float2 head, uint16_t upper, uint16_t lower) {
    const float scale = head.x * (0.25f / kUnit) * static_cast<uint16_t>(upper & 0xfc);
    const float at_zero = head.y * 0x1p-20f * static_cast<uint16_t>((upper * 16 + lower) & 63);
    const float offset = kExact ? at_zero : fmaf(scale, kCentre * 0x1p-24f, at_zero);
    line = {Pair::of(scale, scale), Pair::of(offset, offset)};
  }

  OCTAVO_DEVICE Pair operator()(Half2 codes) const { return line(kExact ? add_halves(codes, twice(kCentre)) : codes); }

  // In float32 the middle's offset would be the one rounding that the file's own formula lacks.
  static constexpr bool kExact = std::is_same_v<Pair, FloatPair>;
};

template <typename Pair, TensorType kType, int... kFields>
OCTAVO_DEVICE void put_plain(const Run<kType>& run, Pair* weights, std::integer_sequence<int, kFields...>) {
  const Words<4> fields[] = {run.template field<kFields>()...};
  const auto word = [&](int i) { return fields[i / 4].at[i % 4]; };
#pragma unroll
  for (int i = 0; i < kRunPairs; ++i) {
    if constexpr (kType == F32) weights[i] = Pair::of(__uint_as_float(word(2 * i)), __uint_as_float(word(2 * i + 1)));
    if constexpr (kType == BF16)
      weights[i] = Pair::of(__uint_as_float(word(i) << 16), __uint_as_float(word(i) & ~0xffffu));
    if constexpr (kType == F16) weights[i] = Pair::of(word(i));
  }
}

template <typename Pair, TensorType kType>
  requires(kType == F32 || kType == F16 || kType == BF16)
OCTAVO_DEVICE void decode(const Run<kType>& run, Pair* weights) {
  put_plain(run, weights, std::make_integer_sequence<int, kType == F32 ? 8 : 4>());
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<Q4_0>& run, Pair* weights) {
  put_nibbles(Line<Pair>::centred(Pair::of(twice(run.field<1>())), 8), run.field<0>(), weights);
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<Q4_1>& run, Pair* weights) {
  put_nibbles(offset_line<Pair>(run.field<1>()), run.field<0>(), weights);
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<Q5_0>& run, Pair* weights) {
  put_five_bits(Line<Pair>::centred(Pair::of(twice(run.field<2>())), 16), run.field<0>(), run.field<1>(), weights);
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<Q5_1>& run, Pair* weights) {
  put_five_bits(offset_line<Pair>(run.field<2>()), run.field<0>(), run.field<1>(), weights);
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<Q8_0>& run, Pair* weights) {
  const auto line = Line<Pair>::centred(Pair::of(twice(run.field<2>())), 128);
  const Words<4> codes[] = {run.field<0>(), run.field<1>()};
  put_codes(line, line, weights, [&](int i) { return codes[i / 4].at[i % 4]; });
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<Q2_K>& run, Pair* weights) {
  const Words<2> codes = run.field<0>();
  const auto line = [&](uint32_t byte) {
    const uint32_t both = and_or(permute_bytes(run.field<1>(), 0, byte * 0x1111), 0x00f0000f, 0x6400);
    return Line<Pair>::of(Pair::of(run.head.halves) * Pair::of(add_halves(both, 0xe400)));
  };
  put_codes(line(0), line(1), weights, [&](int i) { return two_bits(codes, i); });
}

// For a block whose every 16 weights have a signed multiplier.
template <int kZero, typename Pair, typename Codes>
OCTAVO_DEVICE void put_centred(Pair scales, Pair* weights, Codes codes) {
  put_codes(Line<Pair>::centred(scales.spread(0), kZero), Line<Pair>::centred(scales.spread(1), kZero), weights, codes);
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<Q3_K>& run, Pair* weights) {
  const Words<2> low = run.field<0>();
  const uint32_t high = run.field<1>(), both = run.field<2>() | run.field<3>() << 8;
  put_centred<4>(Pair::of(run.head.halves) * integers<Pair, 32>((both | both << 10) & twice(63)), weights,
                 [&](int i) { return add_bits<2, 1>(two_bits(low, i), high, i); });
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<Q4_K>& run, Pair* weights) {
  const MiddleLine<Pair, 120, 16> line(run.head.floats, run.field<1>(), run.field<2>());
  const Words<4> codes = run.field<0>();
  // A code is a sign and three bits, which one turn puts in place: +-(16 * bits + 8) is 16 * code - 120.
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const auto weight = [&](uint32_t turned) { return line(and_or(turned, twice(0x8070), twice(8))); };
    weights[2 * i] = weight(rotate_left<4>(codes.at[i]));
    weights[2 * i + 8] = weight(codes.at[i]);
    weights[2 * i + 1] = weight(rotate_left<28>(codes.at[i]));
    weights[2 * i + 9] = weight(rotate_left<24>(codes.at[i]));
  }
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<Q5_K>& run, Pair* weights) {
  const MiddleLine<Pair, 16, 1> line(run.head.floats, run.field<2>(), run.field<3>());
  const Words<4> low = run.field<0>();
  const uint32_t high = run.field<1>();
#pragma unroll
  for (int i = 0; i < kRunPairs; ++i) {
    const uint32_t codes = add_bits<4, 1>(four_bits(low, i / 2), high, i / 2);
    weights[i] = line(add_halves(byte_pair(codes, i % 2), twice(0x8000 | 16)));
  }
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<Q6_K>& run, Pair* weights) {
  const Words<4> low = run.field<0>();
  const Words<2> high = run.field<1>();
  put_centred<32>(Pair::of(run.head.halves) * integers<Pair, 128>(byte_pair(run.field<2>(), 0)), weights,
                  [&](int i) { return add_bits<4, 2>(four_bits(low, i), high.at[i / 4], i % 4 * 2); });
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<IQ4_NL>& run, Pair* weights) {
  put_levels<kIq4Levels>(Pair::of(twice(run.field<1>())), run.field<0>(), weights);
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<IQ4_XS>& run, Pair* weights) {
  const Pair multiplier = integers<Pair, 32>(twice(run.field<1>() | run.field<2>() << 4));
  put_levels<kIq4Levels>(Pair::of(run.head.halves) * multiplier, run.field<0>(), weights);
}

// A power of two needs only a half's upper byte.
template <typename Pair>
OCTAVO_DEVICE void decode(const Run<MXFP4>& run, Pair* weights) {
  put_levels<kMxfp4Levels>(Pair::of(twice(run.field<1>() << 8)), run.field<0>(), weights);
}

}  // namespace decoders

using decoders::decode;

template <TensorType kType>
struct TypeTag {
  static constexpr TensorType kValue = kType;
};

// Calls `visit` with the type as a constant. All lanes of a warp have the same type, so this is one jump.
template <typename Visit>
OCTAVO_DEVICE void with_type(TensorType type, Visit visit) {
  switch (type) {
#define OCTAVO_CASE(name, id, size, bytes) \
  case TensorType::name:                   \
    return visit(TypeTag<TensorType::name>());
    OCTAVO_TENSOR_TYPES(OCTAVO_CASE)
#undef OCTAVO_CASE
  }
  __builtin_unreachable();
}

// A lane's share of a slab: the A fragments of 8 mma. Each mma takes four columns from each of the slab's runs, which
// is as good as any other order so long as B has the same.
struct SlabFragments {
  HalfPair top[kRunPairs], bottom[kRunPairs];

  template <TensorType kType>
  OCTAVO_DEVICE void read(const uint8_t* slab, Heads heads, unsigned runs, unsigned lane) {
    decode(Run<kType>(slab, heads, runs, lane, 0), top);
    decode(Run<kType>(slab, heads, runs, lane, 1), bottom);
  }

  OCTAVO_DEVICE void multiply(int step, const Half2 (&input)[kRunPairs], float (&sums)[4]) const {
    const int i = 2 * step;
    mma(sums, top[i].bits, bottom[i].bits, top[i + 1].bits, bottom[i + 1].bits, input[i], input[i + 1]);
  }
};

constexpr int kSlabSteps = kRunPairs / 2;

}  // namespace octavo::cuda
