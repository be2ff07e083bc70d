// The types whose codes are entries of a grid. Each lane gathers its own row's entry, of eight values or four.
#pragma once

#include "kernels/cpu/isa/decoders.h"

namespace octavo::cpu::OCTAVO_ISA {

template <TensorType kType>
constexpr bool kReadsGrid = kType == IQ1_S || kType == IQ1_M || kType == IQ2_XXS || kType == IQ2_XS || kType == IQ2_S ||
                            kType == IQ3_XXS || kType == IQ3_S;

template <int kEntries>
struct Grid {
  uint32_t entries[kEntries] = {};

  // Eight indices of levels: the first four in the bytes' low nibbles, the others in the high.
  constexpr explicit Grid(const uint16_t (&points)[kEntries]) {
    for (int entry = 0; entry < kEntries; entry++) {
      for (int i = 0; i < 8; i++) entries[entry] |= (points[entry] >> 2 * i & 3u) << (i % 4 * 8 + i / 4 * 4);
    }
  }

  // Four levels, one in each byte.
  constexpr Grid(const uint16_t (&points)[kEntries], const int8_t (&levels)[8]) {
    for (int entry = 0; entry < kEntries; entry++) {
      for (int i = 0; i < 4; i++) entries[entry] |= levels[points[entry] >> 4 * i & 7] << 8 * i;
    }
  }

  OCTAVO_INLINE Words operator[](Words indices) const { return gather(entries, indices); }
};

inline constexpr Grid kIq1(kIq1Grid);
inline constexpr Grid kIq2Xxs(kIq2XxsGrid);
inline constexpr Grid kIq2Xs(kIq2XsGrid);
inline constexpr Grid kIq2S(kIq2SGrid);
inline constexpr Grid kIq3Xxs(kIq3XxsGrid, kIq3XxsLevels);
inline constexpr Grid kIq3S(kIq3SGrid, kIq3SLevels);

// Seven signs, and the eighth that makes the number of minus signs even. The shifts gather the parity in bit 7.
OCTAVO_INLINE Words with_parity(Words signs) {
  Words parity = signs ^ signs << 4;
  parity ^= parity << 2;
  parity ^= parity << 1;
  return signs | (parity & 128);
}

template <uint8_t kZero>
OCTAVO_INLINE Words signed_codes(Words levels, Words signs, int half) {
  return choose_bytes(signs, half, kZero - Bytes(levels), kZero + Bytes(levels));
}

OCTAVO_INLINE Floats odd_scale(Words scale) { return to_floats(scale + scale + 1); }

// A weight is -1, 0 or 1, shifted by an eighth: in eighths, and plus 9. That is 8 times its level's index (24 masks
// that), plus 2 unless it is shifted down.
OCTAVO_INLINE void iq1_codes(Words entry, Words shift_down, Words* codes) {
  const Words point = kIq1[entry];
  const Words shift = (shift_down - 1) & 2 * kEachByte;
  codes[0] = (point << 3 & 24 * kEachByte) | shift;
  codes[1] = (point >> 1 & 24 * kEachByte) | shift;
}

template <TensorType kType>
  requires(kType == IQ1_S)
OCTAVO_INLINE auto decode(PanelBlock b, size_t run) {
  Run<18> out;
  const Words high = b.bits(OCTAVO_AT(qh), 16 * run, 16);
  OCTAVO_UNROLL for (int i = 0; i < 4; i++) {
    iq1_codes(b.bits(OCTAVO_AT(qs) + 4 * run, 8 * i, 8) | (high >> 3 * i & 7) << 8, high >> 15, out.codes + 2 * i);
  }
  out.set_scale(0, b.half(OCTAVO_AT(d)) * 0.125f * odd_scale(high >> 12 & 7), 9);
  return out;
}

template <TensorType kType>
  requires(kType == IQ1_M)
OCTAVO_INLINE auto decode(PanelBlock b, size_t run) {
  Run<18, 2> out;
  const Words high = b.bits(OCTAVO_AT(qh), 16 * run, 16);
  OCTAVO_UNROLL for (int i = 0; i < 4; i++) {
    const Words entry = b.bits(OCTAVO_AT(qs) + 4 * run, 8 * i, 8) | (high >> 4 * i & 7) << 8;
    iq1_codes(entry, high >> (4 * i + 3) & 1, out.codes + 2 * i);
  }
  Words nibbles{};
  OCTAVO_UNROLL for (int i = 0; i < 4; i++) nibbles |= b.bits(OCTAVO_AT(scales), 16 * i + 12, 4) << 4 * i;
  uint16_t halves[kLanes];
  const LaneShorts narrowed = __builtin_convertvector(nibbles, LaneShorts);
  __builtin_memcpy(halves, &narrowed, sizeof halves);
  const Floats d = load_halves(halves) * 0.125f;
  const Words scales = b.bits(OCTAVO_AT(scales), run / 2 * 16 + run % 2 * 6, 6);
  OCTAVO_UNROLL for (int part = 0; part < 2; part++) out.set_scale(part, d * odd_scale(scales >> 3 * part & 7), 9);
  return out;
}

template <TensorType kType>
  requires(kType == IQ2_XXS || kType == IQ2_XS || kType == IQ2_S)
OCTAVO_INLINE auto decode(PanelBlock b, size_t run) {
  static constexpr LevelTable kLevels(kIq2Levels, 0);
  constexpr uint8_t kZero = 43;
  Run<2 * kZero, kType == IQ2_XXS ? 1 : 2> out;
  OCTAVO_UNROLL for (int i = 0; i < 4; i++) {
    Words point, signs;
    if constexpr (kType == IQ2_XXS) {
      point = kIq2Xxs[b.bits(OCTAVO_AT(groups) + 8 * run, 8 * i, 8)];
      signs = with_parity(b.bits(OCTAVO_AT(groups) + 8 * run + 4, 7 * i, 7));
    } else if constexpr (kType == IQ2_XS) {
      point = kIq2Xs[b.bits(OCTAVO_AT(qs) + 8 * run, 16 * i, 9)];
      signs = with_parity(b.bits(OCTAVO_AT(qs) + 8 * run, 16 * i + 9, 7));
    } else {
      point = kIq2S[b.bits(OCTAVO_AT(qs) + 4 * run, 8 * i, 8) | (b.bits(OCTAVO_AT(qh), 8 * run, 8) >> 2 * i & 3) << 8];
      signs = b.bits(OCTAVO_AT(signs) + 4 * run, 8 * i, 8);
    }
    out.codes[2 * i] = signed_codes<kZero>(kLevels[point & 15 * kEachByte], signs, 0);
    out.codes[2 * i + 1] = signed_codes<kZero>(kLevels[point >> 4 & 15 * kEachByte], signs, 1);
  }
  const Floats d = b.half(OCTAVO_AT(d)) * 0.125f;
  if constexpr (kType == IQ2_XXS) {
    out.set_scale(0, d * odd_scale(b.bits(OCTAVO_AT(groups) + 8 * run + 4, 28, 4)), kZero);
  } else {
    const Words scales = b.bits(OCTAVO_AT(scales), 8 * run, 8);
    out.set_scale(0, d * odd_scale(scales & 15), kZero);
    out.set_scale(1, d * odd_scale(scales >> 4), kZero);
  }
  return out;
}

template <TensorType kType>
  requires(kType == IQ3_XXS)
OCTAVO_INLINE auto decode(PanelBlock b, size_t run) {
  constexpr uint8_t kZero = 62;
  Run<2 * kZero> out;
  const Words word = b.word(OCTAVO_AT(signs) + 4 * run);
  OCTAVO_UNROLL for (int i = 0; i < 8; i++) {
    const Words levels = kIq3Xxs[b.bits(OCTAVO_AT(qs) + 8 * run, 8 * i, 8)];
    out.codes[i] = signed_codes<kZero>(levels, with_parity(word >> i / 2 * 7 & 127), i % 2);
  }
  out.set_scale(0, b.half(OCTAVO_AT(d)) * 0.25f * odd_scale(word >> 28), kZero);
  return out;
}

template <TensorType kType>
  requires(kType == IQ3_S)
OCTAVO_INLINE auto decode(PanelBlock b, size_t run) {
  constexpr uint8_t kZero = 15;
  Run<2 * kZero> out;
  const Words high = b.bits(OCTAVO_AT(qh), 8 * run, 8);
  OCTAVO_UNROLL for (int i = 0; i < 8; i++) {
    const Words levels = kIq3S[b.bits(OCTAVO_AT(qs) + 8 * run, 8 * i, 8) | (high << (8 - i) & 256)];
    out.codes[i] = signed_codes<kZero>(levels, b.bits(OCTAVO_AT(signs) + 4 * run, i / 2 * 8, 8), i % 2);
  }
  out.set_scale(0, b.half(OCTAVO_AT(d)) * odd_scale(b.bits(OCTAVO_AT(scales), 4 * run, 4)), kZero);
  return out;
}

}  // namespace octavo::cpu::OCTAVO_ISA
