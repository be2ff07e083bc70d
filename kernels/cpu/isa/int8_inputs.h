// Dot products with int8 inputs, in register tiles of inputs by strips. A run's integer sums are exact, and every tile
// scales them alike, so an input's result does not depend on the tile that it falls in.
#pragma once

#include "kernels/cpu/isa/decoded_panel.h"

namespace octavo::cpu::OCTAVO_ISA {

// A strip's run as the multipliers take it. Without VNNI, `kGroup` words at a time are summed in 16 bits, and codes too
// wide for that are split into two digits of 4 bits.
template <bool kVnni, int kDigits, int kGroup, int kParts>
struct Int8Strip {
  Words codes[kDigits][kRun / 4];
  Scales<kParts> scales;
};

template <TensorType kType, bool kVnni>
struct Int8Inputs {
  static constexpr int kMaxCode = RunOf<kType>::kMaxCode, kParts = RunOf<kType>::kParts, kWords = kRun / 4 / kParts;
  static constexpr int kDigits = kVnni || words_that_fit(kMaxCode) > 0 ? 1 : 2;
  static constexpr int kFit = kVnni ? kWords : words_that_fit(kDigits == 2 ? 15 : kMaxCode);
  static constexpr int kGroup = kFit >= kWords ? kWords : kFit >= 4 ? 4 : kFit >= 2 ? 2 : 1;

  using Input = Int8Run;
  using Held = Int8Strip<kVnni, kDigits, kGroup, kParts>;
  using Stored = Held;

  OCTAVO_INLINE static void decode_into(Held& strip, PanelBlock rows, size_t run) {
    const RunOf<kType> decoded = decode<kType>(rows, run);
    OCTAVO_UNROLL for (int n = 0; n < kDigits * kRun / 4; n++) {
      const Words word = decoded.codes[n / kDigits];
      strip.codes[n % kDigits][n / kDigits] = kDigits == 2 ? word >> n % kDigits * 4 & 15 * kEachByte : word;
    }
    strip.scales.set(decoded);
  }
};

template <int kParts>
OCTAVO_INLINE Floats add_scaled(Floats sum, const Ints (&dots)[kParts], const Scales<kParts>& scales,
                                const Int8Run& input) {
  Floats scaled;
  OCTAVO_UNROLL for (int part = 0; part < kParts; part++) {
    const Floats term = to_floats(Words(dots[part])) * scales.scale[part];
    scaled = part == 0 ? term : scaled + term;
    sum -= scales.offset[part] * part_sum<kParts>(input.sums, part);
  }
  return sum + scaled * input.scale;
}

template <int kTile, int kCount, bool kVnni, int kDigits, int kGroup, int kParts>
OCTAVO_INLINE void add_tile(const Int8Strip<kVnni, kDigits, kGroup, kParts> (&strips)[kCount],
                            const Int8Run* const (&inputs)[kTile], Floats (*__restrict sums)[kCount]) {
  constexpr int kCells = kTile * kCount;
  Ints dots[kCells][kParts] = {};
  OCTAVO_UNROLL for (int first = 0; first < kRun / 4; first += kGroup) {
    const int part = first * 4 * kParts / kRun;
    OCTAVO_UNROLL for (int digit = 0; digit < kDigits; digit++) {
      ByteProducts products[kCells];
      OCTAVO_UNROLL for (int word = first; word < first + kGroup; word++) {
        OCTAVO_UNROLL for (int n = 0; n < kCells; n++) {
          const Words codes = strips[n % kCount].codes[digit][word];
          const Words four = broadcast(inputs[n / kCount]->codes + 4 * word);
          if constexpr (kVnni) {
            // Assembly, so that the compiler needs no licence to use VNNI in the code that other processors run too.
            asm volatile("vpdpbusd %2, %1, %0" : "+v"(dots[n][part]) : "v"(codes), "v"(four));
          } else {
            products[n].add(codes, four);
          }
        }
      }
      if constexpr (!kVnni) {
        OCTAVO_UNROLL for (int n = 0; n < kCells; n++) {
          dots[n][part] += products[n].times(1 << 4 * digit);
          if (kGroup == 1) pin(dots[n][part]);
        }
      }
      // The second digit loads the activations again, which is cheaper than spilling them.
      if (kDigits > 1 && kCells > 2) asm volatile("" : : : "memory");
    }
  }
  OCTAVO_UNROLL for (int i = 0; i < kTile; i++) {
    Floats added[kCount];
    OCTAVO_UNROLL for (int s = 0; s < kCount; s++) {
      added[s] = add_scaled(sums[i][s], dots[i * kCount + s], strips[s].scales, *inputs[i]);
    }
    OCTAVO_UNROLL for (int s = 0; s < kCount; s++) sums[i][s] = added[s];
  }
}

}  // namespace octavo::cpu::OCTAVO_ISA
