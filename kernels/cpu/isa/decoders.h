// The types whose codes are bit fields. `decode<type>(block, run)` is kernels/quant/blocks.h for a whole strip.
#pragma once

#include "kernels/cpu/isa/panel_block.h"

namespace octavo::cpu::OCTAVO_ISA {

using enum TensorType;

template <TensorType kType>
  requires(kType == Q4_0 || kType == Q4_1 || kType == Q5_0 || kType == Q5_1)
OCTAVO_INLINE auto decode(PanelBlock b, size_t) {
  constexpr bool kFiveBits = kType == Q5_0 || kType == Q5_1;
  Run<kFiveBits ? 31 : 15> out;
  OCTAVO_UNROLL for (int i = 0; i < 8; i++) {
    out.codes[i] = b.fields<4, 16>(OCTAVO_AT(qs), 0, i);
    if constexpr (kFiveBits) out.codes[i] |= ~Words(flag_bytes(b.word(OCTAVO_AT(qh)), i) == 0) & 16 * kEachByte;
  }
  out.set_scale(0, b.half(OCTAVO_AT(d)), kFiveBits ? 16 : 8);
  if constexpr (kType == Q4_1 || kType == Q5_1) out.offset[0] = -b.half(OCTAVO_AT(m));
  return out;
}

template <TensorType kType>
  requires(kType == Q8_0)
OCTAVO_INLINE auto decode(PanelBlock b, size_t) {
  Run<255> out;
  // Flipping a signed byte's top bit adds 128 to it.
  OCTAVO_UNROLL for (int i = 0; i < 8; i++) out.codes[i] = b.word(OCTAVO_AT(qs) + 4 * i) ^ 128 * kEachByte;
  out.set_scale(0, b.half(OCTAVO_AT(d)), 128);
  return out;
}

template <TensorType kType>
  requires(kType == Q2_K)
OCTAVO_INLINE auto decode(PanelBlock b, size_t run) {
  Run<3, 2> out;
  OCTAVO_UNROLL for (int i = 0; i < 8; i++) out.codes[i] = b.fields<2, 32>(OCTAVO_AT(qs), run, i);
  const Words scales = b.bits(OCTAVO_AT(scales), 16 * run, 16);
  OCTAVO_UNROLL for (int part = 0; part < 2; part++) {
    out.scale[part] = b.half(OCTAVO_AT(d)) * to_floats(scales >> 8 * part & 15);
    out.offset[part] = b.half(OCTAVO_AT(dmin)) * to_floats(scales >> (8 * part + 4) & 15);
  }
  return out;
}

template <TensorType kType>
  requires(kType == Q3_K)
OCTAVO_INLINE auto decode(PanelBlock b, size_t run) {
  Run<7, 2> out;
  OCTAVO_UNROLL for (int i = 0; i < 8; i++) {
    out.codes[i] = b.fields<2, 32>(OCTAVO_AT(qs), run, i) | b.fields<1, 32, 2>(OCTAVO_AT(qh), run, i);
  }
  // Two sub-blocks' 6-bit scales, a byte for each: their low 4 bits, and their high 2.
  const Words low = b.bits(OCTAVO_AT(scales), run % 4 * 16 + run / 4 * 4, 12) & 0x0f0f;
  const Words high = b.bits(OCTAVO_AT(scales) + 8, run % 2 * 16 + run / 2 * 2, 10) & 0x0303;
  OCTAVO_UNROLL for (int part = 0; part < 2; part++) {
    out.set_scale(part, b.half(OCTAVO_AT(d)) * to_floats(((low | high << 4) >> 8 * part & 63) - 32), 4);
  }
  return out;
}

template <TensorType kType>
  requires(kType == Q4_K || kType == Q5_K)
OCTAVO_INLINE auto decode(PanelBlock b, size_t run) {
  Run<kType == Q5_K ? 31 : 15> out;
  OCTAVO_UNROLL for (int i = 0; i < 8; i++) {
    out.codes[i] = b.fields<4, 32>(OCTAVO_AT(qs), run, i);
    if constexpr (kType == Q5_K) out.codes[i] |= b.fields<1, 32, 4>(OCTAVO_AT(qh), run, i);
  }
  Words scales = b.word(OCTAVO_AT(scales)), minimums = b.word(OCTAVO_AT(scales) + 4);
  if (run >= 4) {
    // The last four have their low nibbles in the third word, and bits 4 and 5 (48) on top of the first four.
    const Words low = b.word(OCTAVO_AT(scales) + 8);
    scales = (low & 15 * kEachByte) | (scales >> 2 & 48 * kEachByte);
    minimums = (low >> 4 & 15 * kEachByte) | (minimums >> 2 & 48 * kEachByte);
  }
  out.scale[0] = b.half(OCTAVO_AT(d)) * to_floats(shift_right(scales, run % 4 * 8) & 63);
  out.offset[0] = b.half(OCTAVO_AT(dmin)) * to_floats(shift_right(minimums, run % 4 * 8) & 63);
  return out;
}

template <TensorType kType>
  requires(kType == Q6_K)
OCTAVO_INLINE auto decode(PanelBlock b, size_t run) {
  Run<63, 2> out;
  OCTAVO_UNROLL for (int i = 0; i < 8; i++) {
    out.codes[i] = b.fields<4, 64>(OCTAVO_AT(qs), run, i) | b.fields<2, 32, 4>(OCTAVO_AT(qh), run, i);
  }
  const Words scales = b.bits(OCTAVO_AT(scales), 16 * run, 16);
  OCTAVO_UNROLL for (int part = 0; part < 2; part++) {
    // The two shifts extend a byte's sign.
    out.set_scale(part, b.half(OCTAVO_AT(d)) * to_floats(Words(Ints(scales << (24 - 8 * part)) >> 24)), 32);
  }
  return out;
}

template <TensorType kType>
  requires(kType == IQ4_NL || kType == IQ4_XS)
OCTAVO_INLINE auto decode(PanelBlock b, size_t run) {
  static constexpr LevelTable kLevels(kIq4Levels, 128);
  Run<255> out;
  OCTAVO_UNROLL for (int i = 0; i < 8; i++) out.codes[i] = kLevels[b.fields<4, 16>(OCTAVO_AT(qs) + 16 * run, 0, i)];
  Floats scale = b.half(OCTAVO_AT(d));
  if constexpr (kType == IQ4_XS) {
    const Words high = shift_right(b.narrow16(OCTAVO_AT(scales_high)), 2 * run) & 3;
    scale *= to_floats((b.bits(OCTAVO_AT(scales_low), 4 * run, 4) | high << 4) - 32);
  }
  out.set_scale(0, scale, 128);
  return out;
}

template <TensorType kType>
  requires(kType == MXFP4)
OCTAVO_INLINE auto decode(PanelBlock b, size_t) {
  static constexpr LevelTable kLevels(kMxfp4Levels, 12);
  Run<24> out;
  OCTAVO_UNROLL for (int i = 0; i < 8; i++) out.codes[i] = kLevels[b.fields<4, 16>(OCTAVO_AT(qs), 0, i)];
  // The float32 bits of 2^(exponent - 128). The two least are subnormal, with their one bit at 21 or 22.
  const Words exponent = b.narrow8(OCTAVO_AT(exponent));
  out.set_scale(0, Floats(Ints(exponent) < 2 ? (exponent + 1) << 21 : (exponent - 1) << 23), 12);
  return out;
}

template <TensorType kType>
  requires(kType == NVFP4)
OCTAVO_INLINE auto decode(PanelBlock b, size_t run) {
  static constexpr LevelTable kLevels(kMxfp4Levels, 12);
  Run<24, 2> out;
  OCTAVO_UNROLL for (int i = 0; i < 8; i++) out.codes[i] = kLevels[b.fields<4, 8>(OCTAVO_AT(qs) + 16 * run, 0, i)];
  const Words bytes = b.word(OCTAVO_AT(scales));
  const Words scales = shift_right(Words(Bytes(bytes) != 0x7f) & bytes & 0x7f * kEachByte, 16 * run);
  OCTAVO_UNROLL for (int part = 0; part < 2; part++) {
    // Half of an E4M3. Under 8 it is subnormal, in steps of 2^-9. Otherwise its exponent's bias goes from 7 to 127.
    const Words bits = scales >> 8 * part & 0x7f;
    out.set_scale(part, Ints(bits) < 8 ? to_floats(bits) * 0x1p-10f : Floats((bits << 20) + ((127 - 7 - 1) << 23)), 12);
  }
  return out;
}

}  // namespace octavo::cpu::OCTAVO_ISA
