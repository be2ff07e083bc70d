// Vectors of 32-bit words, each holding four byte-sized codes, and their dot products with int8 activations.
#pragma once

#include <cstddef>

#include "kernels/cpu/isa/floats.h"

#define OCTAVO_INLINE [[gnu::always_inline]] inline
#define OCTAVO_UNROLL _Pragma("GCC unroll 16")

#if defined(__AVX512F__)
#define OCTAVO_SIMD(name) _mm512_##name
#elif defined(__AVX2__)
#define OCTAVO_SIMD(name) _mm256_##name
#endif

namespace octavo::cpu::OCTAVO_ISA {

using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Shorts = int16_t __attribute__((vector_size(4 * kLanes)));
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
OCTAVO_INLINE Words choose_bytes(Words flags, int half, Bytes set, Bytes clear) {
  return Words(Bytes(flags * kEachByte & 0x08040201u << 4 * half) == 0 ? clear : set);
}

// In each lane, the dot product of `kWords` words of codes up to `kMaxCode` with activations in -127..127.
template <bool kVnni, int kMaxCode, int kWords>
OCTAVO_INLINE Ints dot(const Words* codes, const int8_t* activations) {
  Ints sum{};
#if defined(__AVX512F__)
  if constexpr (kVnni) {
    // Assembly, so that the compiler needs no licence to use VNNI in the code that other processors run too.
    OCTAVO_UNROLL for (int i = 0; i < kWords; i++) {
      asm("vpdpbusd %2%{1to16%}, %1, %0"
          : "+v"(sum)
          : "v"(codes[i]), "m"(*reinterpret_cast<const int8_t (*)[4]>(activations + 4 * i)));
    }
    return sum;
  }
#endif
#if defined(OCTAVO_SIMD)
  // How many words' pairs of products fit in 16 bits.
  constexpr int kFit = 32767 / (2 * 127 * kMaxCode);
  if constexpr (kFit == 0) {
    Words low[kWords], high[kWords];
    OCTAVO_UNROLL for (int i = 0; i < kWords; i++) {
      low[i] = codes[i] & 15 * kEachByte;
      high[i] = codes[i] >> 4 & 15 * kEachByte;
    }
    return dot<false, 15, kWords>(low, activations) + dot<false, 15, kWords>(high, activations) * 16;
  } else {
    Shorts pairs{};
    OCTAVO_UNROLL for (int i = 0; i < kWords; i++) {
      const Ints four = Ints{} + load_as<int32_t>(activations + 4 * i);
      pairs += Shorts(OCTAVO_SIMD(maddubs_epi16)(Native(codes[i]), Native(four)));
      if ((i + 1) % kFit == 0 || i + 1 == kWords) {
        sum += Ints(OCTAVO_SIMD(madd_epi16)(Native(pairs), Native(Shorts{} + 1)));
        pairs = Shorts{};
      }
    }
  }
#else
  // How many words' single products fit in 16 bits.
  constexpr int kFit = 32767 / (127 * kMaxCode);
  const auto widen = [](Shorts pairs) { return (Ints(Words(pairs) << 16) >> 16) + (Ints(pairs) >> 16); };
  Shorts even{}, odd{};
  OCTAVO_UNROLL for (int i = 0; i < kWords; i++) {
    const Words four = Words{} + load_as<uint32_t>(activations + 4 * i);
    even += Shorts(codes[i] & 0x00ff00ff) * (Shorts(four << 8) >> 8);
    odd += Shorts(codes[i] >> 8 & 0x00ff00ff) * (Shorts(four) >> 8);
    if ((i + 1) % kFit == 0 || i + 1 == kWords) {
      sum += widen(even) + widen(odd);
      even = odd = Shorts{};
    }
  }
#endif
  return sum;
}

}  // namespace octavo::cpu::OCTAVO_ISA
