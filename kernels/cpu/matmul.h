// Matmuls of packed weights with rows of activations, and the steps between two matmuls.
#pragma once

#include "kernels/cpu/panels.h"

namespace octavo::cpu {

// Quantized weights take their activations in runs of 32, with sums that the weights' offsets are multiplied by.
struct RunSums {
  float whole;
  float halves[2];
};

// Activations quantized to scale * codes. The sums are of the quantized values.
struct Int8Run {
  int8_t codes[kRun];
  float scale;
  RunSums sums;
};

// The same in 16 bits. Each four codes lie in the order 0, 2, 1, 3, to match a word's even bytes and then its odd ones.
struct Int16Run {
  int16_t codes[kRun];
  float scale;
  RunSums sums;
};

// Activations in float32, but each divided by what its weight's code is worth where it lies in a word. So the two
// middle codes of a word need only a mask, and no shift.
struct FloatRun {
  static constexpr int code_shift(int col) { return col % 4 == 3 ? 0 : col % 4 * 8; }

  float values[kRun];
  RunSums sums;
};

// outputs[i][r] = scale * weights[r] . inputs[i]. With `factors`, factors[i] times that is added to it instead.
// An output's bits depend on its own weights and input, and on nothing else.
struct MatmulArgs {
  static constexpr int kMaxInputs = 32;

  const uint8_t* panels;
  float scale;
  int rows;
  int cols;
  int count;
  const void* inputs[kMaxInputs];  // runs if the weights are quantized, and else floats
  float* outputs[kMaxInputs];
  const float* factors;
};

using MatmulFunction = void (*)(const MatmulArgs&);

// What activations are quantized to, for quantized weights.
enum class Operands { kFloat32, kInt16, kInt8 };

// Weights that are not quantized always use float32.
OCTAVO_PER_ISA(MatmulFunction matmul_for(TensorType type, Operands operands, bool vnni))

// Counts are multiples of 32. A value that is not finite makes the dot products of its run not finite.
OCTAVO_PER_ISA(void make_int8_runs(const float* values, int count, void* runs))
OCTAVO_PER_ISA(void make_int16_runs(const float* values, int count, void* runs))
OCTAVO_PER_ISA(void make_float_runs(const float* values, int count, void* runs))
// gate = silu(gate) * up
OCTAVO_PER_ISA(void swiglu(float* gate, const float* up, int count, float limit))

}  // namespace octavo::cpu
