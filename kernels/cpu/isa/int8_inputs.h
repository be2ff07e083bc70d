// Adds one run's dot products with int8 inputs. The codes stay in registers while the inputs pass by, and with VNNI an
// input costs 12 operations for each strip.
#pragma once

#include "kernels/cpu/isa/decoded_panel.h"

namespace octavo::cpu::OCTAVO_ISA {

template <bool kVnni>
struct Int8Inputs {
  template <TensorType kType>
  OCTAVO_INLINE static void add(const uint8_t* block, size_t run, size_t first_run, const MatmulArgs& args,
                                Sums& sums) {
    const DecodedPanel<kType> panel(block, run);
    for (int i = 0, count = args.count; i < count; i++) {
      add_input(panel.strips, static_cast<const Int8Run*>(args.inputs[i])[first_run + run], sums[i]);
    }
  }

  template <TensorType kType, int kCount>
  OCTAVO_INLINE static void add_in_registers(const uint8_t* block, size_t run, size_t first_run,
                                             const void* const (&inputs)[kCount], Floats (&sums)[kCount][kStrips]) {
    const DecodedPanel<kType> panel(block, run);
    OCTAVO_UNROLL for (int i = 0; i < kCount; i++) {
      add_input(panel.strips, (static_cast<const Int8Run*>(inputs[i]) + first_run)[run], sums[i]);
    }
  }

  template <typename Strip>
  OCTAVO_INLINE static void add_input(const Strip (&strips)[kStrips], const Int8Run& input, Floats* sums) {
    constexpr int kParts = Strip::kParts, kWords = Strip::kWords / kParts;
    Floats scaled[kStrips], totals[kStrips];
    OCTAVO_UNROLL for (int part = 0; part < kParts; part++) {
      const Words* codes[kStrips];
      OCTAVO_UNROLL for (int s = 0; s < kStrips; s++) codes[s] = strips[s].codes + part * kWords;
      Ints dots[kStrips] = {};
      add_dots<kVnni, Strip::kMaxCode, kWords>(codes, input.codes + 4 * part * kWords, dots);
      OCTAVO_UNROLL for (int s = 0; s < kStrips; s++) {
        const Floats term = to_floats(Words(dots[s])) * strips[s].scale[part];
        scaled[s] = part == 0 ? term : scaled[s] + term;
        totals[s] = (part == 0 ? sums[s] : totals[s]) - strips[s].offset[part] * part_sum<kParts>(input.sums, part);
      }
    }
    OCTAVO_UNROLL for (int s = 0; s < kStrips; s++) totals[s] += scaled[s] * input.scale;
    OCTAVO_UNROLL for (int s = 0; s < kStrips; s++) sums[s] = totals[s];
  }
};

}  // namespace octavo::cpu::OCTAVO_ISA
