// Dot products with int16 or float32 inputs, a column or a pair of columns at a step, in register tiles of inputs by
// strips. Every tile sums in the same order, so an input's result does not depend on the tile that it falls in.
#pragma once

#include "kernels/cpu/isa/decoded_panel.h"

namespace octavo::cpu::OCTAVO_ISA {

// Each `Dot` is a kind of dot product with an input, and holds the scales that follow the sum.

struct UnquantizedDot {
  struct Input {
    float values[kRun];
  };
  using Step = Floats;
  using Partial = Floats;
  static constexpr int kSteps = kRun, kParts = 1;

  OCTAVO_INLINE static void accumulate(Partial& partial, Step weights, const Input& input, int step) {
    partial += weights * input.values[step];
  }
  OCTAVO_INLINE Floats add(Floats sum, Partial partial, const Input&, int) const { return sum + partial; }
};

template <int kPartCount>
struct ScaledDot {
  static constexpr int kParts = kPartCount;
  Scales<kParts> scales;

  OCTAVO_INLINE Floats add_scaled(Floats sum, Floats dots, const RunSums& sums, int part) const {
    return (sum - scales.offset[part] * part_sum<kParts>(sums, part)) + dots * scales.scale[part];
  }
};

template <int kParts>
struct Float32Dot : ScaledDot<kParts> {
  using Input = FloatRun;
  using Step = Floats;
  using Partial = Floats;
  static constexpr int kSteps = kRun;

  // A code times the power of two that a FloatRun has divided its activation by.
  OCTAVO_INLINE static Step step_of(const Words* codes, int col) {
    return to_floats(col % 4 == 3 ? codes[col / 4] >> 24 : codes[col / 4] & 0xffu << FloatRun::code_shift(col));
  }
  OCTAVO_INLINE static void accumulate(Partial& partial, Step weights, const Input& input, int step) {
    partial += weights * input.values[step];
  }
  OCTAVO_INLINE Floats add(Floats sum, Partial partial, const Input& input, int part) const {
    return this->add_scaled(sum, partial, input.sums, part);
  }
};

template <bool kVnni, int kParts>
struct Int16Dot : ScaledDot<kParts> {
  using Input = Int16Run;
  using Step = Words;
  using Partial = Ints;
  static constexpr int kSteps = kRun / 2;

  // A word's even codes, then its odd ones, each widened to 16 bits.
  OCTAVO_INLINE static Step step_of(const Words* codes, int step) {
    return step % 2 == 0 ? codes[step / 2] & 0x00ff00ff : Words(HalfWords(codes[step / 2]) >> 8);
  }
  OCTAVO_INLINE static void accumulate(Partial& partial, Step weights, const Input& input, int step) {
    add_pair_dots<kVnni>(partial, weights, input.codes + 2 * step);
  }
  OCTAVO_INLINE Floats add(Floats sum, Partial partial, const Input& input, int part) const {
    return this->add_scaled(sum, to_floats(Words(partial)) * input.scale, input.sums, part);
  }
};

// A strip's run as the multipliers take it.
template <typename Dot>
struct WideStrip {
  typename Dot::Step steps[Dot::kSteps];
  Dot dot;
};

template <TensorType kType, typename Dot>
struct WideInputs {
  using Input = typename Dot::Input;
  using Strip = WideStrip<Dot>;
  static constexpr int kTile = kLanes == 16 ? 8 : 4;

  OCTAVO_INLINE static void decode_into(Strip& strip, const uint8_t* block, size_t run) {
    const PanelBlock rows{block};
    if constexpr (is_quantized(kType)) {
      const RunOf<kType> decoded = decode<kType>(rows, run);
      OCTAVO_UNROLL for (int step = 0; step < Dot::kSteps; step++) strip.steps[step] =
          Dot::step_of(decoded.codes, step);
      strip.dot.scales = Scales<Dot::kParts>::of(decoded);
    } else {
      OCTAVO_UNROLL for (int col = 0; col < kRun; col++) {
        strip.steps[col] = kType == F32   ? Floats(rows.word(4 * col))
                           : kType == F16 ? rows.half(2 * col)
                                          : Floats(rows.narrow16(2 * col) << 16);
      }
    }
  }
};

template <int kTile, int kCount, typename Dot>
OCTAVO_INLINE void add_tile(const WideStrip<Dot> (&strips)[kCount], const typename Dot::Input* const (&inputs)[kTile],
                            Floats (*sums)[kCount]) {
  constexpr int kCells = kTile * kCount, kPartSteps = Dot::kSteps / Dot::kParts;
  OCTAVO_UNROLL for (int part = 0; part < Dot::kParts; part++) {
    typename Dot::Partial partial[kCells] = {};
    OCTAVO_UNROLL for (int step = part * kPartSteps; step < (part + 1) * kPartSteps; step++) {
      OCTAVO_UNROLL for (int n = 0; n < kCells; n++) {
        Dot::accumulate(partial[n], strips[n % kCount].steps[step], *inputs[n / kCount], step);
      }
    }
    OCTAVO_UNROLL for (int n = 0; n < kCells; n++) {
      Floats& sum = sums[n / kCount][n % kCount];
      sum = strips[n % kCount].dot.add(sum, partial[n], *inputs[n / kCount], part);
    }
  }
}

template <TensorType kType>
using UnquantizedInputs = WideInputs<kType, UnquantizedDot>;
template <TensorType kType>
using FloatInputs = WideInputs<kType, Float32Dot<RunOf<kType>::kParts>>;
template <TensorType kType, bool kVnni>
using Int16Inputs = WideInputs<kType, Int16Dot<kVnni, RunOf<kType>::kParts>>;

}  // namespace octavo::cpu::OCTAVO_ISA
