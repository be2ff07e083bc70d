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

// A grid of 512 that one byte can index: a word has entry i in the low half of its fields, and i + 256 in the high.
template <int kHalfBits>
struct FoldedGrid {
  uint32_t entries[256] = {};

  constexpr explicit FoldedGrid(const Grid<512>& grid) {
    for (int i = 0; i < 256; i++) entries[i] = grid.entries[i] | grid.entries[i + 256] << kHalfBits;
  }

  // Bit `ninth` of `high` is the index's ninth.
  OCTAVO_INLINE Words at(PanelBlock b, size_t at, unsigned index, Words high, int ninth) const {
    constexpr int kLog = kHalfBits / 2;
    constexpr uint32_t kLowHalves = 0xffffffff / ((1 << kHalfBits) + 1);
    const Words shifts = (ninth < kLog ? high << (kLog - ninth) : high >> (ninth - kLog)) & kHalfBits;
    return b.look_up(entries, at, index) >> shifts & kLowHalves;
  }
};

inline constexpr Grid kIq1(kIq1Grid);
inline constexpr Grid kIq2Xxs(kIq2XxsGrid);
inline constexpr FoldedGrid<2> kIq2Xs(Grid{kIq2XsGrid});
inline constexpr Grid kIq2S(kIq2SGrid);
inline constexpr Grid kIq3Xxs(kIq3XxsGrid, kIq3XxsLevels);
inline constexpr FoldedGrid<4> kIq3S(Grid{kIq3SGrid, kIq3SLevels});

// Each byte has seven signs, and gets the eighth that makes the number of minus signs even.
OCTAVO_INLINE Words with_parity(Words signs) {
  constexpr int8_t kOdd[16] = {0, -128, -128, 0, -128, 0, 0, -128, -128, 0, 0, -128, 0, -128, -128, 0};
  static constexpr LevelTable kParity(kOdd, 0);
  return signs | kParity[(signs ^ signs >> 4) & 15 * kEachByte];
}

// A word's four fields of seven signs, in a byte each.
OCTAVO_INLINE Words unpack_signs(Words word) {
  const Words pairs = (word & 0x3fff) | (word << 2 & 0x3fff0000);
  return with_parity(pairs + (pairs & 0x3f803f80));
}

// `signs` has a bit for each of the run's codes.
template <uint8_t kZero>
OCTAVO_INLINE Words signed_codes(Words levels, Words signs, int word) {
  return Words(kZero + negate_bytes(Bytes(levels), flag_bytes(signs, word)));
}

// `zero` plus each level, and from index 8 on, minus it.
template <int kCount>
constexpr LevelTable signed_levels(const int8_t (&levels)[kCount], int zero) {
  int8_t both[16];
  for (int i = 0; i < 16; i++) both[i] = (i < 8 ? 1 : -1) * levels[i % 8 % kCount];
  return LevelTable(both, zero);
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
  constexpr uint8_t kZero = 43;
  static constexpr LevelTable kLevels = signed_levels(kIq2Levels, kZero);
  Run<2 * kZero, kType == IQ2_XXS ? 1 : 2> out;
  Words signs;
  if constexpr (kType == IQ2_XXS) {
    signs = unpack_signs(b.word(OCTAVO_AT(groups) + 8 * run + 4));
  } else if constexpr (kType == IQ2_XS) {
    // The four entries' signs, in the order 0, 2, 1, 3.
    const size_t at = OCTAVO_AT(qs) + 8 * run;
    signs = with_parity((b.word(at) >> 9 & 0x007f007f) | (b.word(at + 4) >> 1 & 0x7f007f00));
  } else {
    signs = b.word(OCTAVO_AT(signs) + 4 * run);
  }
  OCTAVO_UNROLL for (int i = 0; i < 4; i++) {
    Words point;
    if constexpr (kType == IQ2_XXS) {
      point = b.look_up(kIq2Xxs.entries, OCTAVO_AT(groups) + 8 * run, i);
    } else if constexpr (kType == IQ2_XS) {
      const size_t at = OCTAVO_AT(qs) + 8 * run;
      point = kIq2Xs.at(b, at, 2 * i, b.word(at + i / 2 * 4), i % 2 * 16 + 8);
    } else {
      point =
          kIq2S[b.bits(OCTAVO_AT(qs) + 4 * run, 8 * i, 8) | (b.bits(OCTAVO_AT(qh), 8 * run, 8) << (8 - 2 * i) & 0x300)];
    }
    // Each nibble keeps its own sign, which adding 7 carries to its top bit.
    const Words own = repeat_byte(signs, kType == IQ2_XS ? i % 2 * 2 + i / 2 : i) & 0x88442211;
    point |= (own + 0x77777777) & 0x88888888;
    out.codes[2 * i] = kLevels[point & 15 * kEachByte];
    out.codes[2 * i + 1] = kLevels[point >> 4 & 15 * kEachByte];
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
  const Words word = b.word(OCTAVO_AT(signs) + 4 * run), signs = unpack_signs(word);
  OCTAVO_UNROLL for (int i = 0; i < 8; i++) {
    const Words levels = b.look_up(kIq3Xxs.entries, OCTAVO_AT(qs) + 8 * run, i);
    out.codes[i] = signed_codes<kZero>(levels, signs, i);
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
    const Words levels = kIq3S.at(b, OCTAVO_AT(qs) + 8 * run, i, high, i);
    out.codes[i] = signed_codes<kZero>(levels, b.word(OCTAVO_AT(signs) + 4 * run), i);
  }
  out.set_scale(0, b.half(OCTAVO_AT(d)) * odd_scale(b.bits(OCTAVO_AT(scales), 4 * run, 4)), kZero);
  return out;
}

}  // namespace octavo::cpu::OCTAVO_ISA
