// The float types, and those whose block is one run of integer codes. A block's scales are its run's last field.
#pragma once

#include "kernels/cuda/matmul/formats/format.h"

namespace octavo::cuda {

// clang-format off
template <> inline constexpr RunLayout kLayout<TensorType::F32> = {0, {128, 128, 128, 128, 128, 128, 128, 128}, 0};
template <> inline constexpr RunLayout kLayout<TensorType::F16> = {0, {128, 128, 128, 128}, 0};
template <> inline constexpr RunLayout kLayout<TensorType::BF16> = {0, {128, 128, 128, 128}, 0};
template <> inline constexpr RunLayout kLayout<TensorType::Q4_0> = {0, {128, 16}};
template <> inline constexpr RunLayout kLayout<TensorType::Q4_1> = {0, {128, 32}};
template <> inline constexpr RunLayout kLayout<TensorType::Q5_0> = {0, {128, 32, 16}};
template <> inline constexpr RunLayout kLayout<TensorType::Q5_1> = {0, {128, 32, 32}};
template <> inline constexpr RunLayout kLayout<TensorType::Q8_0> = {0, {128, 128, 16}};
// clang-format on

namespace formats {
#ifndef __CUDACC__

inline BlockScale scale_of(const Block<F32>& b) { return {b.value}; }
inline BlockScale scale_of(const Block<BF16>& b) { return {quant::weight(b, 0)}; }
inline BlockScale scale_of(const Block<Q4_0>& b) { return {widen(b.d)}; }
inline BlockScale scale_of(const Block<Q4_1>& b) { return {widen(b.d), 1, widen(b.m)}; }
inline BlockScale scale_of(const Block<Q5_0>& b) { return {widen(b.d)}; }
inline BlockScale scale_of(const Block<Q5_1>& b) { return {widen(b.d), 1, widen(b.m)}; }
inline BlockScale scale_of(const Block<Q8_0>& b) { return {widen(b.d)}; }

// A float type has no scales, so its values take the row's `prescale` themselves.
template <TensorType kType>
void pack_floats(const uint8_t* values, float prescale, auto write) {
  using Floats = float __attribute__((vector_size(16)));
  const auto prescaled = [prescale](Words bits) {
    return std::bit_cast<Words>(std::bit_cast<Floats>(bits) * prescale);
  };
  const auto at = [&](int field) {
    const auto bits = load<Words>(values + 16 * field);
    if constexpr (kType == F32) return prescaled(bits);
    if constexpr (kType == BF16) return prescaled(bits << 16) >> 16 | (prescaled(bits & 0xffff0000) & 0xffff0000);
    return bits;
  };
  if constexpr (kType == F32)
    write(at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7));
  else
    write(at(0), at(1), at(2), at(3));
}

// From Q5_0's high bits, which are in order. The multiplier copies a nibble at every 7 bits, which leaves its bit b at
// the bottom of byte b.
inline uint32_t one_bit_plane(const uint8_t* in_order) {
  const auto bits = load<uint32_t>(in_order);
  uint32_t plane = 0;
  for (int word = 0; word < 8; ++word) plane |= ((bits >> 4 * word & 15) * 0x00204081u & 0x01010101u) << word;
  return plane;
}

void pack_run(const Block<Q4_0>& b, unsigned, auto write) { write(paired(load<Words>(b.qs)), write.scale); }
void pack_run(const Block<Q4_1>& b, unsigned, auto write) { write(paired(load<Words>(b.qs)), write.scale); }
void pack_run(const Block<Q5_0>& b, unsigned, auto write) {
  write(load<Words>(b.qs), one_bit_plane(b.qh), write.scale);
}
void pack_run(const Block<Q5_1>& b, unsigned, auto write) {
  write(load<Words>(b.qs), one_bit_plane(b.qh), write.scale);
}

// Flipping a signed byte's top bit adds 128 to it.
void pack_run(const Block<Q8_0>& b, unsigned, auto write) {
  write(load<Words>(b.qs) ^ 0x80808080, load<Words>(b.qs + 16) ^ 0x80808080, write.scale);
}

#else

template <typename Pair, TensorType kType, int... kFields>
OCTAVO_DEVICE void put_floats(const Run<kType>& run, Pair* weights, std::integer_sequence<int, kFields...>) {
  const Words<4> fields[] = {run.template field<kFields>()...};
  const auto word = [&](int i) { return fields[i / 4].at[i % 4]; };
#pragma unroll
  for (int i = 0; i < kRunPairs; ++i) {
    if constexpr (kType == F32) weights[i] = Pair::of(__uint_as_float(word(2 * i)), __uint_as_float(word(2 * i + 1)));
    if constexpr (kType == BF16)
      weights[i] = Pair::of(__uint_as_float(word(i) << 16), __uint_as_float(word(i) & ~0xffffu));
    // Without an instruction between its loads and the mma, ptxas ties every type's fragments to the loads' registers.
    if constexpr (kType == F16) weights[i] = Pair::of(word(i)) * Pair::of(twice(0x3c00));
  }
}

template <typename Pair, TensorType kType>
  requires(kType == F32 || kType == F16 || kType == BF16)
OCTAVO_DEVICE void decode(const Run<kType>& run, Pair* weights) {
  put_floats(run, weights, std::make_integer_sequence<int, kType == F32 ? 8 : 4>());
}

// High nibbles stay where they are, and get a sixteenth (0x2c00) of the scale.
template <typename Pair>
OCTAVO_DEVICE void put_nibbles(Affine<Pair> affine, const Words<4>& paired, Pair* weights) {
  const Affine<Pair> high{affine.scale * Pair::of(twice(0x2c00)), affine.offset};
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const uint32_t word = paired.at[i / 2] >> i % 2 * 8;
    weights[i] = affine(word & twice(0x0f));
    weights[8 + i] = high(word & twice(0xf0));
  }
}

template <typename Pair>
OCTAVO_DEVICE void put_five_bits(Affine<Pair> affine, const Words<4>& low, uint32_t high, Pair* weights) {
  put_codes(affine, affine, weights, [&](int i) { return add_bits<4, 1>(four_bits(low, i), high, i); });
}

// Q4_1 and Q5_1. The scale is multiplied by 1 (0x3c00), and the offset by 2^-20 (0x0010).
template <typename Pair>
OCTAVO_DEVICE Affine<Pair> scale_and_minimum(Half2 scales) {
  return Affine<Pair>::of(Pair::of(scales) * Pair::of(0x00103c00));
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<Q4_0>& run, Pair* weights) {
  put_nibbles(Affine<Pair>::centred(Pair::of(twice(run.field<1>())), 8), run.field<0>(), weights);
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<Q4_1>& run, Pair* weights) {
  put_nibbles(scale_and_minimum<Pair>(run.field<1>()), run.field<0>(), weights);
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<Q5_0>& run, Pair* weights) {
  put_five_bits(Affine<Pair>::centred(Pair::of(twice(run.field<2>())), 16), run.field<0>(), run.field<1>(), weights);
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<Q5_1>& run, Pair* weights) {
  put_five_bits(scale_and_minimum<Pair>(run.field<2>()), run.field<0>(), run.field<1>(), weights);
}

template <typename Pair>
OCTAVO_DEVICE void decode(const Run<Q8_0>& run, Pair* weights) {
  const auto affine = Affine<Pair>::centred(Pair::of(twice(run.field<2>())), 128);
  const Words<4> codes[] = {run.field<0>(), run.field<1>()};
  put_codes(affine, affine, weights, [&](int i) { return codes[i / 4].at[i % 4]; });
}

#endif
}  // namespace formats
}  // namespace octavo::cuda
