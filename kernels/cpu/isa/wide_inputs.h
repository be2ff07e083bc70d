// Adds one run's dot products with int16 or float32 inputs, a column or a pair of columns at a step. In a GEMV, each
// step's weights stay in a register. In a GEMM the steps are stored in the L1 cache, and multiplied in register tiles
// of up to 8 inputs.
#pragma once

#include "kernels/cpu/isa/decoded_panel.h"

namespace octavo::cpu::OCTAVO_ISA {

// Each kind of steps has a `Dot`, its dot product with an input, which also holds the scales that follow the sum.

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
  OCTAVO_INLINE Floats add(Floats sum, Partial partial, const Input&, int, int) const { return sum + partial; }
};

template <int kPartCount>
struct Scales {
  static constexpr int kParts = kPartCount;
  Floats scale[kStrips][kParts], offset[kStrips][kParts];

  template <typename Strip>
  OCTAVO_INLINE explicit Scales(const Strip (&strips)[kStrips]) {
    OCTAVO_UNROLL for (int n = 0; n < kStrips * kParts; n++) {
      scale[n / kParts][n % kParts] = strips[n / kParts].scale[n % kParts];
      offset[n / kParts][n % kParts] = strips[n / kParts].offset[n % kParts];
    }
  }

  OCTAVO_INLINE Floats add_scaled(Floats sum, Floats dots, const RunSums& sums, int strip, int part) const {
    return (sum - offset[strip][part] * part_sum<kParts>(sums, part)) + dots * scale[strip][part];
  }
};

template <int kParts>
struct Float32Dot : Scales<kParts> {
  using Scales<kParts>::Scales;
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
  OCTAVO_INLINE Floats add(Floats sum, Partial partial, const Input& input, int strip, int part) const {
    return this->add_scaled(sum, partial, input.sums, strip, part);
  }
};

template <bool kVnni, int kParts>
struct Int16Dot : Scales<kParts> {
  using Scales<kParts>::Scales;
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
  OCTAVO_INLINE Floats add(Floats sum, Partial partial, const Input& input, int strip, int part) const {
    return this->add_scaled(sum, to_floats(Words(partial)) * input.scale, input.sums, strip, part);
  }
};

template <TensorType kType>
struct UnquantizedSteps {
  using Dot = UnquantizedDot;
  const uint8_t* block;

  OCTAVO_INLINE UnquantizedSteps(const uint8_t* block, size_t) : block(block) {}
  OCTAVO_INLINE Dot dot() const { return {}; }

  OCTAVO_INLINE Floats at(int col, int strip) const {
    const PanelBlock rows{block + strip * kStripBlockBytes<kType>};
    if constexpr (kType == F32) return Floats(rows.word(4 * col));
    if constexpr (kType == F16) return rows.half(2 * col);
    return Floats(rows.narrow16(2 * col) << 16);
  }
};

template <TensorType kType, typename ItsDot>
struct CodeSteps : DecodedPanel<kType> {
  using DecodedPanel<kType>::DecodedPanel;
  using Dot = ItsDot;

  OCTAVO_INLINE Dot dot() const { return Dot(this->strips); }
  OCTAVO_INLINE auto at(int step, int strip) const { return Dot::step_of(this->strips[strip].codes, step); }
};

// Either of those, worked out once for many inputs.
template <typename Dot>
struct StoredSteps {
  typename Dot::Step values[Dot::kSteps][kStrips];

  template <typename Steps>
  OCTAVO_INLINE explicit StoredSteps(const Steps& steps) {
    OCTAVO_UNROLL for (int n = 0; n < Dot::kSteps * kStrips; n++) {
      values[n / kStrips][n % kStrips] = steps.at(n / kStrips, n % kStrips);
    }
  }

  OCTAVO_INLINE auto at(int step, int strip) const { return values[step][strip]; }
};

// Every tile sums in the same order, so an input's result does not depend on the tile that it falls in.
template <int kTile, int kUnroll, typename Steps, typename Dot>
OCTAVO_INLINE void add_tile(const Steps& steps, const Dot& dot, size_t run, const void* const* rows,
                            Floats (*sums)[kStrips]) {
  using Input = typename Dot::Input;
  constexpr int kPartSteps = Dot::kSteps / Dot::kParts, kAtOnce = kUnroll < kPartSteps ? kUnroll : kPartSteps;
  const Input* inputs[kTile];
  OCTAVO_UNROLL for (int i = 0; i < kTile; i++) inputs[i] = static_cast<const Input*>(rows[i]) + run;
  OCTAVO_UNROLL for (int part = 0; part < Dot::kParts; part++) {
    typename Dot::Partial partial[kTile * kStrips] = {};
    for (int first = part * kPartSteps; first < (part + 1) * kPartSteps; first += kAtOnce) {
      OCTAVO_UNROLL for (int c = 0; c < kAtOnce; c++) {
        OCTAVO_UNROLL for (int n = 0; n < kTile * kStrips; n++) {
          Dot::accumulate(partial[n], steps.at(first + c, n % kStrips), *inputs[n / kStrips], first + c);
        }
      }
    }
    OCTAVO_UNROLL for (int n = 0; n < kTile * kStrips; n++) {
      Floats& sum = sums[n / kStrips][n % kStrips];
      sum = dot.add(sum, partial[n], *inputs[n / kStrips], n % kStrips, part);
    }
  }
}

template <typename Dot>
[[gnu::noinline]] void add_tiles(const StoredSteps<Dot>& steps, const Dot& dot, size_t run, const MatmulArgs& args,
                                 Sums& sums) {
  int i = 0;
  for (; i + 8 <= args.count; i += 8) add_tile<8, 4>(steps, dot, run, args.inputs + i, sums + i);
  for (; i + 4 <= args.count; i += 4) add_tile<4, 4>(steps, dot, run, args.inputs + i, sums + i);
  for (; i + 2 <= args.count; i += 2) add_tile<2, 4>(steps, dot, run, args.inputs + i, sums + i);
  if (i < args.count) add_tile<1, 4>(steps, dot, run, args.inputs + i, sums + i);
}

template <typename Steps>
struct WideInputs {
  template <TensorType>
  OCTAVO_INLINE static void add(const uint8_t* block, size_t run, size_t first_run, const MatmulArgs& args,
                                Sums& sums) {
    const Steps steps(block, run);
    add_tiles(StoredSteps<typename Steps::Dot>(steps), steps.dot(), first_run + run, args, sums);
  }

  template <TensorType, int kCount>
  OCTAVO_INLINE static void add_in_registers(const uint8_t* block, size_t run, size_t first_run,
                                             const void* const (&inputs)[kCount], Floats (&sums)[kCount][kStrips]) {
    const Steps steps(block, run);
    add_tile<kCount, kRun>(steps, steps.dot(), first_run + run, inputs, sums);
  }
};

template <TensorType kType>
using UnquantizedInputs = WideInputs<UnquantizedSteps<kType>>;
template <TensorType kType>
using FloatInputs = WideInputs<CodeSteps<kType, Float32Dot<DecodedPanel<kType>::Strip::kParts>>>;
template <TensorType kType, bool kVnni>
using Int16Inputs = WideInputs<CodeSteps<kType, Int16Dot<kVnni, DecodedPanel<kType>::Strip::kParts>>>;

}  // namespace octavo::cpu::OCTAVO_ISA
