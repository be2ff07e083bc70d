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

// A strip's run, whose steps are worked out as they are used, so that they stay in registers.

template <TensorType kType>
struct UnquantizedSteps {
  using Dot = UnquantizedDot;
  PanelBlock rows;
  Dot dot;

  OCTAVO_INLINE void set(PanelBlock block, size_t) { rows = block; }

  OCTAVO_INLINE Floats at(int col) const {
    if constexpr (kType == F32) return Floats(rows.word(4 * col));
    if constexpr (kType == F16) return rows.half(2 * col);
    return Floats(rows.narrow16(2 * col) << 16);
  }
};

template <TensorType kType, typename ItsDot>
struct CodeSteps {
  using Dot = ItsDot;
  Words codes[kRun / 4];
  Dot dot;

  OCTAVO_INLINE void set(PanelBlock rows, size_t run) {
    const RunOf<kType> decoded = decode<kType>(rows, run);
    // Word by word: GCC copies a whole struct through memory, in halves of a vector.
    OCTAVO_UNROLL for (int i = 0; i < kRun / 4; i++) codes[i] = decoded.codes[i];
    dot.scales.set(decoded);
  }

  OCTAVO_INLINE auto at(int step) const { return Dot::step_of(codes, step); }
};

// Either of those, worked out once for many inputs.
template <typename ItsDot>
struct StoredSteps {
  using Dot = ItsDot;
  typename Dot::Step steps[Dot::kSteps];
  Dot dot;

  OCTAVO_INLINE auto at(int step) const { return steps[step]; }
};

template <typename Steps>
struct WideInputs {
  using Dot = typename Steps::Dot;
  using Input = typename Dot::Input;
  using Held = Steps;
  using Stored = StoredSteps<Dot>;

  OCTAVO_INLINE static void decode_into(Held& strip, PanelBlock rows, size_t run) { strip.set(rows, run); }

  OCTAVO_INLINE static void decode_into(Stored& strip, PanelBlock rows, size_t run) {
    Steps steps;
    steps.set(rows, run);
    OCTAVO_UNROLL for (int step = 0; step < Dot::kSteps; step++) strip.steps[step] = steps.at(step);
    if constexpr (requires { steps.dot.scales; }) strip.dot.scales.set(steps.dot.scales);
  }
};

template <int kTile, int kCount, typename Steps, typename Dot = typename Steps::Dot>
OCTAVO_INLINE void add_tile(const Steps (&strips)[kCount], const typename Dot::Input* const (&inputs)[kTile],
                            Floats (*sums)[kCount]) {
  constexpr int kCells = kTile * kCount, kPartSteps = Dot::kSteps / Dot::kParts;
  OCTAVO_UNROLL for (int part = 0; part < Dot::kParts; part++) {
    typename Dot::Partial partial[kCells] = {};
    OCTAVO_UNROLL for (int step = part * kPartSteps; step < (part + 1) * kPartSteps; step++) {
      OCTAVO_UNROLL for (int n = 0; n < kCells; n++) {
        Dot::accumulate(partial[n], strips[n % kCount].at(step), *inputs[n / kCount], step);
      }
    }
    OCTAVO_UNROLL for (int n = 0; n < kCells; n++) {
      Floats& sum = sums[n / kCount][n % kCount];
      sum = strips[n % kCount].dot.add(sum, partial[n], *inputs[n / kCount], part);
    }
  }
}

template <TensorType kType>
using UnquantizedInputs = WideInputs<UnquantizedSteps<kType>>;
template <TensorType kType>
using FloatInputs = WideInputs<CodeSteps<kType, Float32Dot<RunOf<kType>::kParts>>>;
template <TensorType kType, bool kVnni>
using Int16Inputs = WideInputs<CodeSteps<kType, Int16Dot<kVnni, RunOf<kType>::kParts>>>;

}  // namespace octavo::cpu::OCTAVO_ISA
