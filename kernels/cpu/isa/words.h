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

// Each lane has 8 flags for 8 codes. Byte i is from `set` if flag 4 * half + i is set, and else from `clear`.
// The multiplication copies the flags to every byte, and 0x08040201 keeps bit i of byte i.
OCTAVO_INLINE Words choose_bytes(Words flags, int half, Bytes set, Bytes clear) {
  return Words(Bytes(flags * kEachByte & 0x08040201u << 4 * half) == 0 ? clear : set);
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
    // Or the compiler reorders the additions, and spills their terms.
    asm("" : "+v"(sums));
  }
#else
  sums += (Ints(codes << 16) >> 16) * (Ints(both << 16) >> 16) + (Ints(codes) >> 16) * (Ints(both) >> 16);
#endif
}

// Adds to each lane of `sums[s]` the dot product of `kWords` words of `codes[s]`, which are at most `kMaxCode`, with
// activations in -127..127. The strips share each load of the activations.
template <bool kVnni, int kMaxCode, int kWords, int kStrips>
OCTAVO_INLINE void add_dots(const Words* const (&codes)[kStrips], const int8_t* activations, Ints (&sums)[kStrips]) {
  const auto each_word = [&](const auto& visit) __attribute__((always_inline)) {
    OCTAVO_UNROLL for (int i = 0; i < kWords; i++) {
      const Words four = broadcast(activations + 4 * i);
      OCTAVO_UNROLL for (int s = 0; s < kStrips; s++) visit(i, s, four);
    }
  };
#if defined(OCTAVO_SIMD)
  if constexpr (kVnni) {
    // Assembly, so that the compiler needs no licence to use VNNI in the code that other processors run too.
    each_word([&](int i, int s, Words four) {
      asm("vpdpbusd %2, %1, %0" : "+v"(sums[s]) : "v"(codes[s][i]), "v"(four));
    });
  } else {
    // Pairs of products are summed in 16 bits for as long as they fit. Codes too wide for that are split in two
    // nibbles.
    constexpr bool kSplit = kMaxCode > 128;
    constexpr int kFit = 32767 / (2 * 127 * (kSplit ? 15 : kMaxCode));
    Shorts pairs[kStrips][2] = {};
    each_word([&](int i, int s, Words four) __attribute__((always_inline)) {
      OCTAVO_UNROLL for (int high = 0; high <= kSplit; high++) {
        const Words digits = kSplit ? codes[s][i] >> 4 * high & 15 * kEachByte : codes[s][i];
        pairs[s][high] += Shorts(OCTAVO_SIMD(maddubs_epi16)(Native(digits), Native(four)));
        if ((i + 1) % kFit != 0 && i + 1 != kWords) continue;
        sums[s] +=
            Ints(OCTAVO_SIMD(madd_epi16)(Native(pairs[s][high]), Native(OCTAVO_SIMD(set1_epi16)(high ? 16 : 1))));
        pairs[s][high] = Shorts{};
      }
    });
  }
#else
  // Single products are summed in 16 bits for as long as they fit.
  constexpr int kFit = 32767 / (127 * kMaxCode);
  const auto widen = [](Shorts pairs) { return (Ints(Words(pairs) << 16) >> 16) + (Ints(pairs) >> 16); };
  Shorts even[kStrips] = {}, odd[kStrips] = {};
  each_word([&](int i, int s, Words four) __attribute__((always_inline)) {
    even[s] += Shorts(codes[s][i] & 0x00ff00ff) * (Shorts(four << 8) >> 8);
    odd[s] += Shorts(codes[s][i] >> 8 & 0x00ff00ff) * (Shorts(four) >> 8);
    if ((i + 1) % kFit != 0 && i + 1 != kWords) return;
    sums[s] += widen(even[s]) + widen(odd[s]);
    even[s] = odd[s] = Shorts{};
  });
#endif
}

}  // namespace octavo::cpu::OCTAVO_ISA
