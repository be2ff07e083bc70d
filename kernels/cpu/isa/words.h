// Vectors of 32-bit words, each holding four byte-sized codes, and their dot products with quantized activations.
#pragma once

#include <cstddef>

#include "kernels/cpu/isa/floats.h"

#define OCTAVO_INLINE [[gnu::always_inline]] inline
#define OCTAVO_UNROLL _Pragma("GCC unroll 64")

#if defined(__AVX512F__)
#define OCTAVO_SIMD(name) _mm512_##name
#elif defined(__AVX2__)
#define OCTAVO_SIMD(name) _mm256_##name
#endif

namespace octavo::cpu::OCTAVO_ISA {

using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Shorts = int16_t __attribute__((vector_size(4 * kLanes)));
using HalfWords = uint16_t __attribute__((vector_size(4 * kLanes)));
using Bytes = uint8_t __attribute__((vector_size(4 * kLanes)));
using Native = long long __attribute__((vector_size(4 * kLanes)));
using LaneShorts = uint16_t __attribute__((vector_size(2 * kLanes)));
using LaneBytes = uint8_t __attribute__((vector_size(kLanes)));

constexpr uint32_t kEachByte = 0x01010101;

template <typename T>
OCTAVO_INLINE T load_as(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

OCTAVO_INLINE Words broadcast(const void* word) { return Words{} + load_as<uint32_t>(word); }

OCTAVO_INLINE Floats to_floats(Words words) { return __builtin_convertvector(Ints(words), Floats); }

// On x86 a shift by a vector of counts is one operation, and a shift by one count in a register is two.
OCTAVO_INLINE Words shift_right(Words words, unsigned count) {
  if (__builtin_constant_p(count)) return words >> count;
#if defined(__AVX512F__)
  return Words(_mm512_maskz_srlv_epi32(0xffff, Native(words), Native(Words{} + count)));
#elif defined(__AVX2__)
  return Words(_mm256_srlv_epi32(Native(words), Native(Words{} + count)));
#else
  return words >> count;
#endif
}

OCTAVO_INLINE Words gather(const uint32_t* table, Words indices) {
#if defined(__AVX512F__)
  return Words(_mm512_mask_i32gather_epi32(Native{}, 0xffff, Native(indices), table, 4));
#elif defined(__AVX2__)
  return Words(_mm256_i32gather_epi32(reinterpret_cast<const int*>(table), Native(indices), 4));
#else
  return Words{table[indices[0]], table[indices[1]], table[indices[2]], table[indices[3]]};
#endif
}

// Up to 16 levels, each plus a bias, repeated for every 16 bytes of a vector.
struct LevelTable {
  uint8_t levels[4 * kLanes] = {};

  template <int kCount>
  constexpr LevelTable(const int8_t (&from)[kCount], int bias) {
    for (int i = 0; i < 4 * kLanes; i++) levels[i] = from[i % 16 % kCount] + bias;
  }

  // Replaces each byte, which is below 16, by its level.
  OCTAVO_INLINE Words operator[](Words indices) const {
#if defined(OCTAVO_SIMD)
    return Words(OCTAVO_SIMD(shuffle_epi8)(load_as<Native>(levels), Native(indices)));
#else
    Bytes bytes = Bytes(indices);
    for (int i = 0; i < 4 * kLanes; i++) bytes[i] = levels[bytes[i]];
    return Words(bytes);
#endif
  }
};

// Each lane's byte `index`, in all four of its bytes.
OCTAVO_INLINE Words repeat_byte(Words words, int index) {
#if defined(OCTAVO_SIMD)
  Words order;
  OCTAVO_UNROLL for (int lane = 0; lane < kLanes; lane++) order[lane] = (lane % 4 * 4 + index) * kEachByte;
  return Words(OCTAVO_SIMD(shuffle_epi8)(Native(words), Native(order)));
#else
  return (words >> 8 * index & 0xff) * kEachByte;
#endif
}

// Bit 4 * word + i of each lane, where it lies in its byte, as byte i: so a flag for each of a run's 32 codes.
OCTAVO_INLINE Bytes flag_bytes(Words flags, int word) {
  return Bytes(repeat_byte(flags, word / 2) & 0x08040201u << word % 2 * 4);
}

// Negates the bytes that have a flag.
OCTAVO_INLINE Bytes negate_bytes(Bytes values, Bytes flags) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  // Adding 127 sets the top bit if there is any other, and never gives 0.
  return Bytes(_mm256_sign_epi8(Native(values), Native(flags + 127)));
#else
  return flags == 0 ? values : -values;
#endif
}

// Has a value computed where the source says. Otherwise the compiler makes all of a sum's terms first, and spills them.
template <typename Vector>
OCTAVO_INLINE void pin([[maybe_unused]] Vector& value) {
#if defined(OCTAVO_SIMD)
  asm volatile("" : "+v"(value));
#endif
}

// Adds to each lane the dot product of its two signed 16-bit halves with those of `pair`.
template <bool kVnni>
OCTAVO_INLINE void add_pair_dots(Ints& sums, Words codes, const int16_t* pair) {
  const Words both = broadcast(pair);
#if defined(OCTAVO_SIMD)
  if constexpr (kVnni) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(both));
  } else {
    sums += Ints(OCTAVO_SIMD(madd_epi16)(Native(codes), Native(both)));
    pin(sums);
  }
#else
  sums += (Ints(codes << 16) >> 16) * (Ints(both << 16) >> 16) + (Ints(codes) >> 16) * (Ints(both) >> 16);
#endif
}

// How many words of codes up to `max_code` can be multiplied by activations in -127..127 before a sum leaves 16 bits.
// Without VNNI, x86 adds products in pairs. Other processors keep them apart.
constexpr int words_that_fit(int max_code) { return 32767 / ((kLanes > 4 ? 2 : 1) * 127 * max_code); }

// A sum in 16 bits of words of unsigned codes, each times four activations.
struct ByteProducts {
#if defined(OCTAVO_SIMD)
  Shorts pairs{};

  OCTAVO_INLINE void add(Words codes, Words four) {
    pairs += Shorts(OCTAVO_SIMD(maddubs_epi16)(Native(codes), Native(four)));
    pin(pairs);
  }

  OCTAVO_INLINE Ints times(int16_t factor) const {
    return Ints(OCTAVO_SIMD(madd_epi16)(Native(pairs), Native(Shorts{} + factor)));
  }
#else
  Shorts even{}, odd{};

  OCTAVO_INLINE void add(Words codes, Words four) {
    even += Shorts(codes & 0x00ff00ff) * (Shorts(four << 8) >> 8);
    odd += Shorts(codes >> 8 & 0x00ff00ff) * (Shorts(four) >> 8);
  }

  OCTAVO_INLINE Ints times(int16_t factor) const {
    const auto widen = [](Shorts pairs) { return (Ints(Words(pairs) << 16) >> 16) + (Ints(pairs) >> 16); };
    return (widen(even) + widen(odd)) * factor;
  }
#endif
};

}  // namespace octavo::cpu::OCTAVO_ISA
