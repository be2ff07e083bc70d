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
