// Products of packed weights with rows of activations, and the steps between two products.
#pragma once

#include "kernels/cpu/panels.h"

namespace octavo::cpu {

// 32 activations as scale * codes. The sums are of those rounded values, and meet the weights' offsets.
struct RoundedRun {
  int8_t codes[kRun];
  float scale;
  float sum;
  float half_sums[2];
};

// outputs[i][r] = weights[r] . inputs[i], or with `factors`, outputs[i][r] += factors[i] * weights[r] . inputs[i].
// An output's bits depend on its own weights and input, and on nothing else.
struct Product {
  static constexpr int kMaxInputs = 32;

  const uint8_t* panels;
  int rows;
  int cols;
  int count;
  const void* inputs[kMaxInputs];  // RoundedRun[cols / 32] or float[cols], whichever the kernel takes
  float* outputs[kMaxInputs];
  const float* factors;
};

using Multiply = void (*)(const Product&);

OCTAVO_PER_ISA(Multiply float_multiply(TensorType type))
// Null for a type that is not quantized.
OCTAVO_PER_ISA(Multiply int8_multiply(TensorType type, bool vnni))

// Counts are multiples of 32. A value that is not finite makes its run's scale not finite.
OCTAVO_PER_ISA(void round_runs(const float* values, int count, RoundedRun* runs))
// gate = silu(gate) * up
OCTAVO_PER_ISA(void apply_gate(float* gate, const float* up, int count))

}  // namespace octavo::cpu
