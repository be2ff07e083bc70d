// What a type's decoder reads, and what it gives the kernels.
#pragma once

#include "kernels/cpu/isa/words.h"
#include "kernels/cpu/panels.h"
#include "kernels/quant/blocks.h"

// Where a member lies in the decoder's block.
#define OCTAVO_AT(member) offsetof(Block<kType>, member)

namespace octavo::cpu::OCTAVO_ISA {

// One block of each of a strip's rows. `at` is a byte of the GGUF block, and each lane of a result is one row's.
struct PanelBlock {
  const uint8_t* data;

  OCTAVO_INLINE Words word(size_t at) const { return load_as<Words>(data + at * kLanes); }

  OCTAVO_INLINE Floats half(size_t at) const {
    return load_halves(reinterpret_cast<const uint16_t*>(data + at * kLanes));
  }

  OCTAVO_INLINE Words narrow16(size_t at) const {
    return __builtin_convertvector(load_as<LaneShorts>(data + at * kLanes), Words);
  }

  OCTAVO_INLINE Words narrow8(size_t at) const {
    return __builtin_convertvector(__builtin_convertvector(load_as<LaneBytes>(data + at * kLanes), LaneShorts), Words);
  }

  // `count` bits from bit `first` of the words that start at `at`. They do not cross a word's edge.
  OCTAVO_INLINE Words bits(size_t at, unsigned first, int count) const {
    return shift_right(word(at + first / 32 * 4), first % 32) & ((1u << count) - 1);
  }

  // The entry of `table` that byte `index` of the words from `at` names.
  OCTAVO_INLINE Words look_up(const uint32_t (&table)[256], size_t at, unsigned index) const {
#if defined(__AVX2__) && !defined(__AVX512F__)
    // On a Zen 3 the gather instruction is microcode that nothing overlaps, and plain loads are faster.
    const uint8_t* bytes = data + (at + index / 4 * 4) * kLanes + index % 4;
    const auto pair = [&](int lane) __attribute__((always_inline)) {
      return _mm256_blend_epi32(Native(broadcast(table + bytes[4 * lane])),
                                Native(broadcast(table + bytes[4 * lane + 4])), 0xaa);
    };
    const Native low = _mm256_blend_epi32(pair(0), pair(2), 0xcc), high = _mm256_blend_epi32(pair(4), pair(6), 0xcc);
    Words entries = Words(_mm256_blend_epi32(low, high, 0xf0));
    pin(entries);
    return entries;
#else
    return gather(table, bits(at, 8 * index, 8));
#endif
  }

  // Values i to i + 3 of an array laid out as `field` in kernels/quant/blocks.h says, for i = 32 * run + 4 * index.
  // Each is given from bit `kAt` of its byte.
  template <int kBits, int kSpan, unsigned kAt = 0>
  OCTAVO_INLINE Words fields(size_t at, size_t run, unsigned index) const {
    constexpr unsigned kPerByte = 8 / kBits;
    // The run and the index are kept apart, so that an unrolled loop over the index shares one address and one shift.
    const size_t span = kRun * run / kSpan + 4 * index / kSpan;
    const Words bytes = word(at + span / kPerByte * kSpan + kRun * run % kSpan + 4 * index % kSpan);
    const unsigned from = span % kPerByte * kBits;
    constexpr uint32_t kMask = ((1u << kBits) - 1) * kEachByte;
    if (!__builtin_constant_p(from)) return (shift_right(bytes, from) & kMask) << kAt;
    return (from < kAt ? bytes << (kAt - from) : bytes >> (from - kAt)) & kMask << kAt;
  }
};

// 32 weights of each row, in one part or two equal ones: weight = scale * code - offset.
template <int kLargestCode, int kPartCount = 1>
struct Run {
  static constexpr int kMaxCode = kLargestCode;
  static constexpr int kParts = kPartCount;
  static constexpr int kWords = kRun / 4;

  Words codes[kWords];
  Floats scale[kParts], offset[kParts];

  // For a type whose weight is scale * (code - zero).
  OCTAVO_INLINE void set_scale(int part, Floats value, float zero) {
    scale[part] = value;
    offset[part] = value * zero;
  }
};

}  // namespace octavo::cpu::OCTAVO_ISA
